"""A scan of an .xlsx sheet's XML for what calamine does not report.

Calamine allocates the bounding box of all cells before it returns, and reads a formula without a
cached value as an empty cell.
"""

import re
import zipfile
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree import ElementTree

BLOCK_BYTES = 1 << 20
# A cell has at most 32,767 characters.
MAX_CELL_BYTES = 16 << 20
CELL_START = rb'<(?:\w+:)?c [^<>]*?\br="([A-Z]+)(\d+)"'
FILLED_CELL = re.compile(CELL_START + rb"[^<>]*(?<!/)>(?!</)")
FORMULA_TAG = re.compile(rb"[<:]f[ >/]")
FORMULA_CELL = re.compile(
    CELL_START
    + rb"([^<>]*)>\s*<(?:\w+:)?f\b[^<>]*(?:/>|>[^<]*</[\w:]+>)\s*(?:<(?:\w+:)?v>([^<]*))?"
)


class SheetScan(NamedTuple):
    """Rows and columns are zero-based indices on the sheet."""

    cell_count: int
    rows: range
    columns: range
    uncached_formulas: list[tuple[int, int]]


def scan_sheet(archive: zipfile.ZipFile, sheet_name: str) -> SheetScan:
    workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    cell_count, has_cached_value = 0, False
    rows: list[int] = []
    letters: set[bytes] = set()
    uncached: list[tuple[int, int]] = []
    zeros: list[tuple[int, int]] = []
    for block in _read_blocks(archive, _find_sheet_path(archive, workbook, sheet_name)):
        if cells := FILLED_CELL.findall(block):
            block_letters, block_rows = zip(*cells, strict=True)
            indices = [int(row) - 1 for row in set(block_rows)]
            rows += min(indices), max(indices)
            letters.update(block_letters)
            cell_count += len(cells)
        formulas = FORMULA_CELL.findall(block) if FORMULA_TAG.search(block) else []
        for column, row, attributes, value in formulas:
            if value == b"0":
                zeros.append((int(row) - 1, _parse_column(column)))
            elif value or b't="str"' in attributes:  # which may have computed ""
                has_cached_value = True
            else:
                uncached.append((int(row) - 1, _parse_column(column)))
    # XlsxWriter caches 0 for every formula, and requests a recalculation.
    if not has_cached_value and workbook.find("{*}calcPr[@fullCalcOnLoad='1']") is not None:
        uncached += zeros
    return SheetScan(
        cell_count, _get_range(rows), _get_range(list(map(_parse_column, letters))), uncached
    )


def format_column(index: int) -> str:
    """Return the letters of a column: A for 0, AA for 26."""
    return (format_column(index // 26 - 1) if index >= 26 else "") + chr(ord("A") + index % 26)


def _parse_column(letters: bytes) -> int:
    return sum((code - ord("A") + 1) * 26**power for power, code in enumerate(letters[::-1])) - 1


def _get_range(indices: list[int]) -> range:
    return range(min(indices, default=0), max(indices, default=-1) + 1)


def _find_sheet_path(archive: zipfile.ZipFile, workbook: ElementTree.Element, name: str) -> str:
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {element.get("Id"): element.get("Target", "") for element in relationships}
    sheets = {element.get("name"): element for element in workbook.iterfind(".//{*}sheet")}
    ids = [value for key, value in sheets[name].attrib.items() if key.endswith("}id")]
    path = "xl/" + targets[ids[0]].removeprefix("/").removeprefix("xl/")
    return {member.lower(): member for member in archive.namelist()}[path.lower()]


def _read_blocks(archive: zipfile.ZipFile, path: str) -> Iterator[bytes]:
    """Yield the XML in blocks that do not split a cell."""
    with archive.open(path) as stream:
        rest = b""
        while block := stream.read(BLOCK_BYTES):
            block = rest + block
            end = max(0, block.rfind(b"<c "), block.rfind(b"<", 0, max(0, block.rfind(b":c "))))
            if len(block) - end > MAX_CELL_BYTES:
                end = len(block)  # markup after the last cell
            yield block[:end]
            rest = block[end:]
        yield rest
