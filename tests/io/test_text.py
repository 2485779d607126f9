"""Text files as spreadsheets, R, NumPy and pandas write them."""

import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pyarrow import parquet

from gpuclust import TableClustering
from gpuclust.cli import main
from gpuclust.io.dialect import normalize_decimal_marks
from gpuclust.io.errors import DataError

X = np.random.default_rng(0).normal(size=(80, 3)).round(3) * [1, 10, 100]
FRAME = pd.DataFrame(X.round(3), columns=["a", "b", "c"])
CSV = FRAME.to_csv(index=False)
NAMES, NUMBERED, INDEXED = ["a", "b", "c"], ["x0", "x1", "x2"], ["unnamed0", "a", "b", "c"]


def format_numpy(**options):
    np.savetxt(stream := io.StringIO(), X, **options)
    return stream.getvalue()


def format_r(delimiter, corner, decimal="."):
    rows = [[*corner, '"a"', '"b"', '"c"']]
    for number, row in enumerate(FRAME.to_numpy(), 1):
        rows.append([f'"{number}"', *(str(value).replace(".", decimal) for value in row)])
    return "".join(delimiter.join(row) + "\n" for row in rows)


FILES = {
    "savetxt": (format_numpy(), NUMBERED),
    "savetxt aligned": (format_numpy(fmt="%10.3f"), NUMBERED),
    "savetxt left-aligned": (format_numpy(fmt="%-10.3f"), NUMBERED),
    "savetxt header": (format_numpy(header="a b c"), NAMES),
    "savetxt commas": (format_numpy(header="a,b,c", delimiter=","), NAMES),
    "savetxt commas in the header only": (format_numpy(header="a, b, c"), NAMES),
    "savetxt comments": (format_numpy(header="run 7\na b c", footer="end of run 7"), NAMES),
    "savetxt title": (format_numpy(header="run 7"), NUMBERED),
    "savetxt bare header": (format_numpy(header="a b c", comments=""), NAMES),
    "write.csv": (format_r(",", ['""']), INDEXED),
    "write.csv2": (format_r(";", ['""'], ","), INDEXED),
    "write.table": (format_r(" ", []), INDEXED),
    "write.table commas": (format_r(",", []), INDEXED),
    "write.table unquoted tabs": (format_r("\t", []).replace('"', ""), INDEXED),
    "to_csv": (FRAME.to_csv(), INDEXED),
    "to_csv spaces": (FRAME.to_csv(sep=" "), INDEXED),
    "to_csv no names": (pd.DataFrame(X).to_csv(), ["unnamed0", "0", "1", "2"]),
    "to_string": (FRAME.to_string(), INDEXED),
    "to_string no index": (FRAME.to_string(index=False), NAMES),
    "sep line": ("sep=;\r\n" + CSV.replace(",", ";"), NAMES),
    "sep line of another character": ("\ufeffsep=^\n" + CSV.replace(",", "^"), NAMES),
    "sep line and title": ("sep=,\nResults\n" + CSV, NAMES),
    "title": ("Results\n" + CSV, NAMES),
    "padded titles": ("Results,,\nExported,today,\n,,\n" + CSV, NAMES),
    "title with a comma": ("Results, 2024\n" + CSV.replace(",", ";"), NAMES),
    "title above aligned text": ("Results of the run\n\n" + FRAME.to_string(index=False), NAMES),
    "footnote": (CSV + "\nSource: the registry\n", NAMES),
}


@pytest.mark.parametrize("form", FILES)
def test_file_gives_the_clean_table(read_text, form):
    content, expected_names = FILES[form]
    values = read_text(content).values
    assert values.column_names == expected_names
    actual = np.column_stack([column.cast(pa.float64()) for column in values.columns[-3:]])
    assert_allclose(actual, X, atol=1e-9)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (
            '"n" "x"\n"1" "Ann \\"A\\"  Lee" 1.5\n"2" NA 2\n',
            {"": ["1", "2"], "n": ['Ann "A"  Lee', "NA"], "x": ["1.5", "2"]},
        ),
        ('"x"\n"1" 1.5\n"2" 2.5\n', {"": ["1", "2"], "x": ["1.5", "2.5"]}),
        ("a b c\n1  3\n4 5 6\n7 8 9\n", {"a": list("147"), "b": ["", "5", "8"], "c": list("369")}),
        (
            "     name    x\n  Ann Lee  1.5\n      Bob  2.5\n",
            {"name": ["Ann Lee", "Bob"], "x": ["1.5", "2.5"]},
        ),
        (
            "  full name  x\n0   Ann Lee 10\n1        Bo  7\n",
            {"": ["0", "1"], "full name": ["Ann Lee", "Bo"], "x": ["10", "7"]},
        ),
        ("1,5 2,5\n3,5 4,25\n", {"x0": ["1,5", "3,5"], "x1": ["2,5", "4,25"]}),
        ("full name\nAnn Lee\nBo Li\n", {"full name": ["Ann Lee", "Bo Li"]}),
        ("# of items,x\n1,2.5\n2,3.5\n", {"# of items": ["1", "2"], "x": ["2.5", "3.5"]}),
        ("x,y\n1,2\n\n3,4\n", {"x": ["1", "3"], "y": ["2", "4"]}),
        ("a,b\n1.10,12345678901234567.89\n", {"a": ["1.10"], "b": ["12345678901234567.89"]}),
    ],
)
def test_cells_keep_their_text(read_text, content, expected):
    assert read_text(content).rows.to_pydict() == expected


def test_line_numbers_count_the_skipped_lines(read_text):
    assert read_text("sep=,\nResults\n\n" + CSV).first_line == 5
    assert read_text(format_numpy(header="run 7\na b c")).first_line == 3
    with pytest.raises(DataError, match="line 83 has 2 cells where line 2 has 3"):
        read_text("Results\n" + CSV + "1,2\n")
    with pytest.raises(DataError, match="line 81 has 2 cells where line 1 has 3"):
        read_text(format_numpy(fmt="%10.3f") + "  1   2\n")


def test_trailing_delimiter_does_not_shift_the_names(read_text):
    with pytest.raises(DataError, match="line 2 has 3 cells"):
        read_text("a\tb\nAnn Lee\t2\t\nBo Li\t3\t\n")


def test_times_keep_their_fractional_seconds(read_text):
    rows = (f"2024-01-01 00:00:00.{index:03d},{index % 7}.5\n" for index in range(200))
    model = TableClustering().fit(read_text("at,x\n" + "".join(rows)).values)
    assert np.ptp(model.columns_[0].quantiles) == pytest.approx(0.199, abs=1e-5)


def test_decimal_commas_rebuild_no_table_per_column():
    class CountingTable:
        """Counts the attribute accesses, each of which costs time linear in the columns."""

        access_count = 0

        def __init__(self, column_count):
            self.table = pa.table({f"c{index}": ["1,5"] for index in range(column_count)})

        def __getattr__(self, name):
            self.access_count += 1
            return getattr(self.table, name)

    narrow, wide = CountingTable(2), CountingTable(50)
    for table in (narrow, wide):
        assert normalize_decimal_marks(table, None)["c1"].to_pylist() == ["1.5"]
    assert wide.access_count == narrow.access_count


def test_title_above_no_header_is_rejected(read_text):
    with pytest.raises(DataError, match="--skip-rows"):
        read_text("Results,,\n" + format_numpy(delimiter=","))


def format_samples(names, values):
    frame = pd.DataFrame(values, columns=names)
    frame.insert(0, "sample", [f"s{index}" for index in range(len(frame))])
    return frame.to_csv(index=False)


def test_integers_above_fractions_are_a_header(read_text):
    source = read_text(format_samples([1, 2, 10], X + 0.0001))
    assert source.values.column_names == ["sample", "1", "2", "10"]


@pytest.mark.parametrize(
    "content",
    [
        format_samples([1, 2, 10], abs(X[:, [0, 0, 0]] * 10 + X % 7).astype(int)),
        format_samples([0.5, 1.5, 4.5], X / [1, 10, 100]),
        "400.5,401.2,402.9\n" + FRAME.div([1, 10, 100]).to_csv(index=False, header=False),
        "101,57,300\n" + format_numpy(delimiter=","),
    ],
)
def test_ambiguous_numeric_header_is_rejected(read_text, content):
    with pytest.raises(DataError, match="--header or --no-header"):
        read_text(content)
    assert len(read_text(content, header=True).rows) == len(X)


@pytest.mark.parametrize("column_count", [2, 3, 5])
def test_first_row_of_random_numbers_is_data(read_text, column_count):
    for seed in range(30):
        frame = pd.DataFrame(np.random.default_rng(seed).normal(size=(30, column_count)))
        assert len(read_text(frame.to_csv(index=False, header=False)).rows) == 30


def format_row(label, values, digits=3):
    return ",".join([label, *(f"{value:.{digits}f}" for value in values)]) + "\n"


AMOUNTS = abs(X).round(3)
HEADER, *LINES = format_samples(NAMES, AMOUNTS).splitlines(keepends=True)
TOTAL = format_row("Total", AMOUNTS.sum(axis=0))
SUBTOTALS = [format_row("Subtotal", half.sum(axis=0)) for half in np.split(AMOUNTS, 2)]


@pytest.mark.parametrize(
    ("lines", "expected_rows"),
    [
        ([*LINES, TOTAL], [80]),
        ([TOTAL, *LINES], [0]),
        (["-,kg,cm,%\n", *LINES], [0]),
        ([*LINES, format_row("", AMOUNTS.sum(axis=0), 1)], [80]),
        ([*LINES, f"Grand Total,,,{AMOUNTS[:, 2].sum():.0f}\n"], [80]),
        ([*LINES, TOTAL, format_row("Average", AMOUNTS.mean(axis=0), 1)], [80, 81]),
        ([*LINES[:40], SUBTOTALS[0], *LINES[40:], SUBTOTALS[1], TOTAL], [40, 81, 82]),
        ([*LINES, ",,,\n", TOTAL, ",,,\n", "Source: registry,,,\n"], [81, 83]),
    ],
)
def test_summary_rows_are_masked(read_text, lines, expected_rows):
    with pytest.warns(UserWarning, match=f"first row {expected_rows[0] + 1}"):
        source = read_text("".join([HEADER, *lines]))
    assert np.flatnonzero(source.values["c"].is_null()).tolist() == expected_rows
    assert source.rows["sample"].to_pylist() == [line.split(",")[0] for line in lines]


@pytest.mark.parametrize("last_line", ["Total,0.3,3,30\n", "s80,999,9999,99999\n", "Max,1,7,9\n"])
def test_data_row_is_not_masked(read_text, last_line):
    assert read_text("".join([HEADER, *LINES, last_line])).values["c"].null_count == 0


def test_stale_total_is_rejected(read_text):
    with pytest.raises(DataError, match="row 61, 'Total', looks like a totals row"):
        read_text("".join([HEADER, *LINES[:60], TOTAL]))


@pytest.mark.filterwarnings("default:totals, units")
def test_totals_row_passes_through_and_changes_no_label(tmp_path):
    tables = []
    for lines in (LINES, [*LINES, TOTAL]):
        (tmp_path / "in.csv").write_text("".join([HEADER, *lines]))
        assert main(["fit", str(tmp_path / "in.csv"), "-o", str(tmp_path / "out.parquet")]) == 0
        tables.append(parquet.read_table(tmp_path / "out.parquet"))
    assert_array_equal(tables[1]["cluster"], [*tables[0]["cluster"].to_pylist(), -1])
    assert float(tables[1]["c"][-1].as_py()) == pytest.approx(AMOUNTS[:, 2].sum())


def test_serial_dates_are_dates(read_text):
    source = read_text(
        "OrderDate,created_at,salary,sales to date\n"
        "45292,45292.5,45292,45292\nNA,45293,45293,45293\n"
    )
    assert source.values.to_pydict() == {
        "OrderDate": ["2024-01-01", "NA"],
        "created_at": ["2024-01-01 12:00:00.000", "2024-01-02 00:00:00.000"],
        "salary": ["45292", "45293"],
        "sales to date": ["45292", "45293"],
    }
    assert source.rows["OrderDate"].to_pylist() == ["45292", "NA"]
