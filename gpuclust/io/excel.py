"""Workbook input, through calamine."""

import zipfile
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from gpuclust.io import header
from gpuclust.io.errors import DataError, UsageError, join_names, quote_cell, wrap_read_errors
from gpuclust.io.frames import build_table, format_cell, generate_names
from gpuclust.io.options import ReadOptions
from gpuclust.io.xlsx import format_column, scan_sheet

# A sheet is held as a dense grid of about 50 bytes a cell. Beyond this area, at least one cell in
# MAX_AREA_PER_CELL must be filled, so that memory is linear in the file's content.
MAX_SPARSE_AREA = 1_000_000
MAX_AREA_PER_CELL = 100

Cells = list[tuple[int, int]]


def read_excel(file: Path | BinaryIO, options: ReadOptions) -> pa.Table:
    """Return the table on the selected sheet. An error cell such as #DIV/0! is read as text."""
    import python_calamine

    with wrap_read_errors("a workbook"), python_calamine.load_workbook(file) as workbook:
        sheet, uncached = _select_sheet(workbook, file, options.sheet)
        sheet_rows = sheet.to_python(preserve_errors=True, empty_as_none=True)
    first_row, first_column = sheet.start or (0, 0)
    skipped_rows = max(0, options.skip_rows - first_row)

    grid = np.array(sheet_rows[skipped_rows:], dtype=object, ndmin=2)
    grid[grid == ""] = None
    row_indices = first_row + skipped_rows + np.arange(grid.shape[0])
    column_indices = first_column + np.arange(grid.shape[1])
    has_header = options.header
    if has_header is None and (title_rows := header.count_title_rows(_get_probe_rows(grid))):
        grid, row_indices, has_header = grid[title_rows:], row_indices[title_rows:], True

    is_filled = np.not_equal(grid, np.array(None))
    is_filled_row, is_filled_column = is_filled.any(axis=1), is_filled.any(axis=0)
    header_index = int(is_filled_row.argmax()) if is_filled.any() else 0
    titles = dict(zip(column_indices.tolist(), grid[header_index], strict=True))
    first_read_row = row_indices[0] if has_header and options.header is None else options.skip_rows
    _reject_uncached_formulas([cell for cell in uncached if cell[0] >= first_read_row], titles)
    if not is_filled.any():
        raise DataError(f"the input is empty: the sheet {sheet.name!r} has no cells")
    grid = grid[header_index:, is_filled_column]  # without its margins

    names = generate_names(grid.shape[1])
    if header.starts_with_header(_get_probe_rows(grid)) if has_header is None else has_header:
        names, grid = list(map(format_cell, grid[0])), grid[1:]
    table = build_table(names, grid.T)
    return pa.table([_cast_integers(column) for column in table.columns], names=names)


def _select_sheet(workbook: Any, file: Path | BinaryIO, name: str | None) -> tuple[Any, Cells]:
    """Load the named sheet, or the only one with a table. A visible sheet precedes a hidden one."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    sheets = [each for each in workbook.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in sheets]
    if name is not None:
        if name not in names:
            raise UsageError(f"no worksheet is named {name!r}; there are {join_names(names)}")
        return _load_sheet(workbook, file, name)
    for is_visible in (True, False):
        selected = (s.name for s in sheets if (s.visible == SheetVisibleEnum.Visible) == is_visible)
        loaded = (_load_sheet(workbook, file, each) for each in selected)
        filled = [(sheet, uncached) for sheet, uncached in loaded if sheet.height or uncached]
        filled = [each for each in filled if not _is_notes_sheet(each[0])] or filled
        if len(filled) > 1:
            choices = join_names([sheet.name for sheet, _ in filled])
            raise DataError(f"several sheets have a table: pass --sheet with one of {choices}")
        if filled:
            return filled[0]
    raise DataError("the input is empty: the workbook has no worksheet with cells")


def _is_notes_sheet(sheet: Any) -> bool:
    return sheet.width == 1 and all(isinstance(row[-1], str) for row in sheet.to_python())


def _load_sheet(workbook: Any, file: Path | BinaryIO, name: str) -> tuple[Any, Cells]:
    """Return the sheet, and the cells of its formulas that have no cached value."""
    if zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as archive:
            if "xl/workbook.xml" in archive.namelist():
                scan = scan_sheet(archive, name)
                _reject_sparse_sheet(name, scan.rows, scan.columns, scan.cell_count)
                sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
                return sheet, scan.uncached_formulas
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
    if sheet.height * sheet.width > MAX_SPARSE_AREA:
        rows, columns = (range(a, b + 1) for a, b in zip(sheet.start, sheet.end, strict=True))
        cell_count = sum(len(row) - row.count("") for row in sheet.iter_rows())
        _reject_sparse_sheet(name, rows, columns, cell_count)
    return sheet, []


def _reject_sparse_sheet(name: str, rows: range, columns: range, cell_count: int) -> None:
    if len(rows) * len(columns) > max(MAX_SPARSE_AREA, MAX_AREA_PER_CELL * cell_count):
        raise DataError(
            f"the sheet {name!r} extends to row {rows.stop} and column "
            f"{format_column(columns[-1])}, but has only {cell_count:,} cells: delete the "
            "cells outside the table"
        )


def _reject_uncached_formulas(cells: Cells, titles: dict[int, Any]) -> None:
    if cells:
        row, column = min(cells)
        title = "" if titles.get(column) is None else f", column {quote_cell(titles[column])},"
        raise DataError(
            f"cell {format_column(column)}{row + 1}{title} is a formula without a cached value "
            f"({len(cells):,} in all): recalculate and save the workbook in a spreadsheet program"
        )


def _get_probe_rows(grid: np.ndarray) -> header.Rows:
    top = grid[: header.PROBE_ROWS + 1, : header.PROBE_COLUMNS]
    return [list(map(format_cell, row)) for row in top]


def _cast_integers(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Cast floats to int64 if that is exact: a workbook stores all numbers as floats."""
    try:
        return column.cast(pa.int64()) if pa.types.is_floating(column.type) else column
    except pa.ArrowInvalid:
        return column
