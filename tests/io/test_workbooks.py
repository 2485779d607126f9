"""Workbooks as people and programs save them."""

import datetime
import re
import zipfile

import numpy as np
import pytest

from gpuclust.io import xlsx
from gpuclust.io.errors import DataError, UsageError
from gpuclust.io.options import ReadOptions
from gpuclust.io.readers import read_source

pytest.importorskip("python_calamine")
openpyxl = pytest.importorskip("openpyxl")

COLUMNS = {"a": [index + 0.5 for index in range(30)], "b": [index % 7 for index in range(30)]}


@pytest.fixture
def workbook():
    workbook = openpyxl.Workbook()
    for row in [list(COLUMNS), *zip(*COLUMNS.values(), strict=True)]:
        workbook.active.append(row)
    return workbook


@pytest.fixture
def read_workbook(workbook, tmp_path):
    """Saves `workbook`, applies `edit` to each member of the archive, and reads the result."""

    def read_file(edit=lambda content: content, **options):
        workbook.save(tmp_path / "saved.xlsx")
        with (
            zipfile.ZipFile(tmp_path / "saved.xlsx") as saved,
            zipfile.ZipFile(tmp_path / "input.xlsx", "w") as edited,
        ):
            for name in saved.namelist():
                edited.writestr(name, edit(saved.read(name)))
        return read_source(str(tmp_path / "input.xlsx"), ReadOptions(**options))

    return read_file


def test_chart_notes_and_hidden_sheets_are_skipped(workbook, read_workbook):
    chart = openpyxl.chart.BarChart()
    chart.add_data(openpyxl.chart.Reference(workbook.active, 1, 1, 2, 9))
    workbook.create_sheet("lists").append(["north", "south"])
    workbook["lists"].sheet_state = "hidden"
    workbook.create_sheet("notes").append(["Exported from the registry"])
    workbook.create_chartsheet("chart", 0).add_chart(chart)
    assert read_workbook().rows.to_pydict() == COLUMNS
    with pytest.raises(UsageError, match="no worksheet is named 'chart'"):
        read_workbook(sheet="chart")


def test_title_and_margins_are_skipped(workbook, read_workbook):
    workbook.active.move_range("A1:B31", rows=4, cols=2)
    workbook.active["A2"], workbook.active["A3"] = "Results", "=TODAY()"
    assert read_workbook().rows.to_pydict() == COLUMNS
    assert read_workbook(skip_rows=4, header=True).rows.to_pydict() == COLUMNS


@pytest.mark.parametrize("block_bytes", [7, xlsx.BLOCK_BYTES])
@pytest.mark.parametrize("value", [b"<v/>", b"<v></v>", b"", b"<v>0</v>"])
def test_uncached_formula_is_rejected(workbook, read_workbook, monkeypatch, value, block_bytes):
    monkeypatch.setattr(xlsx, "BLOCK_BYTES", block_bytes)
    workbook.active["B9"] = workbook.active["B20"] = "=A9*2"
    with pytest.raises(DataError, match=r"cell B9, column 'b', is a formula .*\(2 in all\)"):
        read_workbook(lambda content: re.sub(rb"<v ?/>|<v></v>", value, content))


def test_cached_formulas_are_read(workbook, read_workbook):
    workbook.active["B2"], workbook.active["B3"], workbook.active["B4"] = "=1-1", "=2*4", "=T(1)"

    def cache_values(content):
        content = re.sub(rb"(1-1</f>)<v[^c]*", rb"\1<v>0</v></", content)
        content = re.sub(rb"(2\*4</f>)<v[^c]*", rb"\1<v>8</v></", content)
        return content.replace(b'r="B4"', b'r="B4" t="str"')

    assert read_workbook(cache_values).rows["b"].to_pylist()[:4] == [0, 8, None, 3]


@pytest.mark.parametrize(("column", "row"), [("XFD", 1048576), ("AF", 1000000), ("XFD", 2000)])
def test_distant_cell_is_rejected_before_loading(workbook, read_workbook, column, row):
    workbook.active[f"{column}{row}"] = "x"
    with pytest.raises(DataError, match=f"row {row} and column {column}, but has only 63 cells"):
        read_workbook()


def test_distant_empty_formatted_cell_is_ignored(workbook, read_workbook):
    workbook.active["XFD1048576"].number_format = "0.00"
    assert read_workbook().rows.to_pydict() == COLUMNS


def test_totals_row_and_note_are_masked(workbook, read_workbook):
    workbook.active.append([sum(values) for values in COLUMNS.values()])
    workbook.active["A50"] = "checked"
    with pytest.warns(UserWarning, match="2 of the rows, first row 31"):
        values = read_workbook().values
    assert values["b"].to_pylist() == COLUMNS["b"] + [None] * 19
    assert values["a"].null_count == 19


def test_times_keep_their_milliseconds(workbook, read_workbook):
    expected = {
        "at": datetime.datetime(2024, 1, 2, 3, 4, 5, 678000),
        "clock": datetime.time(3, 4, 5, 678000),
        "lap": datetime.timedelta(seconds=5, milliseconds=678),
    }
    workbook.active.delete_rows(1, 31)
    workbook.active.append(list(expected))
    workbook.active.append(list(expected.values()))
    assert read_workbook().rows.to_pylist() == [expected]


def test_serial_dates_are_dates(workbook, read_workbook):
    workbook.active["C1"], workbook.active["C2"] = "Start date", 45292
    source = read_workbook()
    assert source.values["Start date"].to_pylist()[:2] == ["2024-01-01", None]
    assert source.rows["Start date"][0].as_py() == 45292


@pytest.mark.parametrize(
    ("old", "new"),
    [(b"<sheet ", b"<other "), (b"rId1", b"\xff"), (b"</sheetData>", b"<"), (b'"A2"', b'"A0"')],
)
def test_corrupt_workbook_is_rejected(read_workbook, old, new):
    with pytest.raises(DataError, match="workbook"):
        read_workbook(lambda content: content.replace(old, new))


def test_mutated_xml_is_read_or_rejected(read_workbook):
    rng, rejected_count = np.random.default_rng(0), 0

    def mutate_bytes(content):
        index = rng.integers(8 * len(content))
        return content[:index] + content[index + 3 :]

    for _ in range(60):
        try:
            read_workbook(mutate_bytes)
        except DataError:
            rejected_count += 1
    assert 0 < rejected_count < 60
