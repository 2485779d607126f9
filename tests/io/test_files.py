"""Every input and output format, and the dialects in which users save files."""

import bz2
import datetime
import gzip
import io
import lzma
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from pyarrow import feather, parquet

from gpuclust import TableClustering
from gpuclust.io.options import ReadOptions
from gpuclust.io.readers import read_source
from tests.support.tables import get_rows, make_two_blobs, read_rows, write_rows


@pytest.fixture(scope="module")
def expected(students):
    return TableClustering().fit_predict(students)


def save_workbook(path, **sheets):
    pytest.importorskip("python_calamine")
    workbook = pytest.importorskip("openpyxl").Workbook()
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


def save_stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table)


def create_compressed_saver(compress):
    return lambda table, path: Path(path).write_bytes(
        compress(Path(write_rows("plain.csv", get_rows(table))).read_bytes())
    )


SAVERS = {
    "s.csv": lambda table, path: write_rows(path, get_rows(table)),
    "s.tsv": lambda table, path: write_rows(path, get_rows(table), delimiter="\t"),
    "s.csv.gz": create_compressed_saver(gzip.compress),
    "s.csv.bz2": create_compressed_saver(bz2.compress),
    "s.csv.xz": create_compressed_saver(lzma.compress),
    "s.csv.zst": create_compressed_saver(
        lambda content: pa.compress(content, "zstd", asbytes=True)
    ),
    "s.parquet": parquet.write_table,
    "s.feather": feather.write_feather,
    "s.arrows": save_stream,
    "s.xlsx": lambda table, path: save_workbook(path, marks=get_rows(table)),
}


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize("dropped", [[], ["student_id", "name"]])
def test_every_input_format_gives_the_same_labels(
    get_fit_labels, students, expected, name, dropped
):
    SAVERS[name](students.drop_columns(dropped), name)
    assert_array_equal(get_fit_labels(name), expected)


def test_standard_input_is_labeled_to_standard_output(command, monkeypatch, students, expected):
    content = Path(write_rows("s.csv", get_rows(students), lineterminator="\n")).read_bytes()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    lines = zip(content.decode().splitlines(), ["cluster", *expected], strict=True)
    assert command("fit", "-", "-o", "-").out == "".join(f"{a},{b}\n" for a, b in lines)


def test_numpy_files_round_trip(command):
    X, true_labels = make_two_blobs()
    np.save("points.npy", np.asfortranarray(X).astype(">f8"))
    np.savez("points.npz", at=X, tag=np.array([f"t{row}" for row in range(len(X))]))
    assert command("fit", "points.npy", "-o", "out.npy").code == 0
    assert_array_equal(np.load("out.npy"), np.column_stack([X, true_labels]))
    assert command("fit", "points.npz", "-o", "out.npz").code == 0
    assert list(np.load("out.npz")) == ["at0", "at1", "tag", "cluster"]
    assert command("fit", "points.npz", "-o", "records.npy").code == 0
    assert np.load("records.npy")[1].tolist() == (*X[1], "t1", 1)


def test_a_pickled_array_is_not_loaded(get_fit_error):
    np.save("objects.npy", np.array([{}, {}]), allow_pickle=True)
    assert "cannot be read as npy" in get_fit_error("objects.npy")


@pytest.mark.parametrize("name", ["o.csv.gz", "o.tsv.xz", "o.parquet", "o.arrow"])
def test_outputs_are_valid_inputs(command, get_fit_labels, students, expected, name):
    parquet.write_table(students, "s.parquet")
    assert command("fit", "s.parquet", "-o", name).code == 0
    rows = read_source(name, ReadOptions()).rows
    assert rows["student_id"].to_pylist() == students["student_id"].to_pylist()
    assert_array_equal(rows["cluster"].cast(pa.int32()), expected)
    assert_array_equal(get_fit_labels(name, "--column", "again"), expected)


def test_pass_through_columns_are_unchanged(command):
    X, true_labels = make_two_blobs()
    special_cells = [
        "007",
        'say "hi"',
        "a,b",
        "two\nlines",
        " padded ",
        "=1+1",
        "1.50",
        "NA",
        "",
        "é",
    ]
    rows = [["note", "x", "y"]] + [
        [special_cells[row % 10], f"{x:.3f}", f"{y:+.2e}"] for row, (x, y) in enumerate(X)
    ]
    command(
        "fit",
        write_rows("in.csv", rows),
        "-o",
        "out.csv",
        "--ignore",
        "note",
        "--no-escape-formulas",
    )
    assert [row[:-1] for row in read_rows("out.csv")] == rows
    assert [int(row[-1]) for row in read_rows("out.csv")[1:]] == true_labels.tolist()


def test_rare_types_pass_through_to_text(command):
    X, _ = make_two_blobs()
    rare = {"raw": b"\xff\x00", "list": [1, 2], "span": datetime.timedelta(hours=1), "none": None}
    columns = {"x": X[:, 0]} | {name: [cell] * len(X) for name, cell in rare.items()}
    parquet.write_table(pa.table(columns), "f.parquet")
    assert command("fit", "f.parquet", "-o", "out.csv").code == 0
    assert read_rows("out.csv")[1][1:] == ["ff00", "[1, 2]", "1:00:00", "", "0"]


def test_text_to_parquet_types_the_numbers_but_not_the_ids(command, students):
    command("fit", write_rows("s.csv", get_rows(students)), "-o", "out.parquet")
    written = parquet.read_table("out.parquet")
    for name in ("student_id", "name", "maths", "study_hours", "region"):
        assert written[name].to_pylist() == students[name].to_pylist()


def format_cells(rows, cell_type, format_cell):
    return [
        [format_cell(cell) if type(cell) is cell_type else cell for cell in row] for row in rows
    ]


def use_decimal_commas(rows):
    return format_cells(rows, float, lambda number: str(number).replace(".", ","))


DIALECT_WRITERS = {
    "semicolons and decimal commas": lambda r: write_rows(
        "f.csv", use_decimal_commas(r), delimiter=";"
    ),
    "quoted decimal commas": lambda rows: write_rows("f.csv", use_decimal_commas(rows)),
    "byte-order mark": lambda rows: write_rows("f.csv", rows, "utf-8-sig"),
    "all quoted": lambda rows: write_rows("f.csv", rows, quoting=1),
    "bars": lambda rows: write_rows("f.csv", rows, delimiter="|"),
    "old Mac line ends": lambda rows: write_rows("f.csv", rows, lineterminator="\r"),
    "blank lines": lambda rows: write_rows("f.csv", [[], *rows[:9], [], ["  "], *rows[9:], []]),
    "no header": lambda rows: write_rows("f.csv", rows[1:]),
    "padding": lambda rows: write_rows("f.csv", format_cells(rows, int, " {} ".format)),
    "percent signs": lambda rows: write_rows("f.csv", format_cells(rows, int, "{}%".format)),
    "NA": lambda rows: write_rows(
        "f.csv", [["NA" if cell is None else cell for cell in row] for row in rows]
    ),
    "day first": lambda rows: write_rows(
        "f.csv", format_cells(rows, datetime.date, "{:%d/%m/%Y}".format)
    ),
}


@pytest.mark.parametrize("dialect", DIALECT_WRITERS)
def test_every_dialect_gives_the_same_labels(command, students, expected, dialect):
    values = read_source(DIALECT_WRITERS[dialect](get_rows(students)), ReadOptions()).values
    model, clean = TableClustering().fit(values), TableClustering().fit(students)
    assert_array_equal(model.labels_, expected)
    for column, expected_column in zip(model.columns_, clean.columns_, strict=True):
        assert column.role == expected_column.role
        assert_array_equal(column.quantiles, expected_column.quantiles)


def test_empty_rows_are_kept_and_change_no_label(get_fit_labels, students, expected):
    rows = get_rows(students)
    labels = get_fit_labels(write_rows("f.csv", [*rows[:6], [""] * 9, *rows[6:]]))
    assert_array_equal(labels, np.insert(expected, 5, -1))


@pytest.mark.parametrize("title", [[["Marks"]], [["Marks"] + [""] * 8], [["a", "b"], []]])
@pytest.mark.parametrize("delimiter", ",;")
def test_title_is_skipped(get_fit_labels, students, expected, title, delimiter):
    write_rows("f.csv", title + get_rows(students), delimiter=delimiter)
    assert_array_equal(get_fit_labels("f.csv"), expected)
    assert_array_equal(get_fit_labels("f.csv", "--skip-rows", len(title)), expected)


def test_workbook_with_several_tables_requires_sheet(
    get_fit_error, get_fit_labels, students, expected
):
    save_workbook("f.xlsx", notes=[["draft", 1]], marks=[["Marks"], [], *get_rows(students)])
    assert "--sheet with one of 'notes', 'marks'" in get_fit_error("f.xlsx")
    assert_array_equal(get_fit_labels("f.xlsx", "--sheet", "marks"), expected)
    assert_array_equal(get_fit_labels("f.xlsx", "--sheet", "marks", "--skip-rows", 1), expected)


def test_a_workbooks_mixed_columns_keep_their_values(tmp_path):
    midnight, noon = datetime.date(2024, 1, 2), datetime.datetime(2024, 1, 3, 12)
    rows = [["at", "code", "x"], [midnight, "007", 0.1], [noon, 8, "#DIV/0!"]]
    assert read_source(
        str(save_workbook(tmp_path / "f.xlsx", a=rows)), ReadOptions()
    ).rows.to_pydict() == {
        "at": ["2024-01-02", "2024-01-03 12:00:00"],
        "code": ["007", "8"],
        "x": ["0.1", "#DIV/0!"],
    }


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_non_utf8_input_requires_encoding(get_fit_error, get_fit_labels, encoding):
    X, true_labels = make_two_blobs()
    write_rows("f.csv", [["größe", "y"], *X.tolist()], encoding)
    assert "--encoding" in get_fit_error("f.csv")
    assert_array_equal(get_fit_labels("f.csv", "--encoding", encoding), true_labels)
    assert read_rows("labeled.tsv", "\t")[0][0] == "größe"


def test_spaces_separate_numbers(get_fit_labels):
    X, true_labels = make_two_blobs()
    np.savetxt("f.txt", X)
    assert_array_equal(get_fit_labels("f.txt"), true_labels)
    assert_array_equal(get_fit_labels("f.txt", "--delimiter", "space"), true_labels)


@pytest.mark.parametrize(
    ("content", "options", "columns"),
    [
        ("a;b\n1.234,5;1.000\n2,25;7\n", {}, {"a": ["1234.5", "2.25"], "b": ["1000", "7"]}),
        ('a,b\n"1,234.5",1\n"2,000",7\n', {}, {"a": ["1234.5", "2000"], "b": ["1", "7"]}),
        ("a;b\n1,234;1\n2,500;7\n", {"decimal": ","}, {"a": ["1.234", "2.500"], "b": ["1", "7"]}),
        ("a;b\n1,234;1\n2,500;7\n", {"decimal": "."}, {"a": ["1234", "2500"], "b": ["1", "7"]}),
        ("1,5;2,5\n3,5;4,5\n", {}, {"x0": ["1.5", "3.5"], "x1": ["2.5", "4.5"]}),
        ("0,1\n0.5,2\n1.5,3\n", {}, {"0": ["0.5", "1.5"], "1": ["2", "3"]}),
        ("who,2020\nme,5\n", {"header": True}, {"who": ["me"], "2020": ["5"]}),
        (",x\n0,1.5\n1,2.5\n", {}, {"unnamed0": ["0", "1"], "x": ["1.5", "2.5"]}),
    ],
)
def test_decimal_marks_and_headers_are_inferred(tmp_path, content, options, columns):
    (tmp_path / "f.csv").write_text(content)
    source = read_source(str(tmp_path / "f.csv"), ReadOptions(**options))
    assert source.values.to_pydict() == columns


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("\n \n", "empty"),
        ("x,y\n", "empty"),
        ("x,y\n1,2\n3,NaN\n5,6\n", "row 2 (line 3), column 'y': NaN"),
        ("x,y\n1,2\n-inf,4\n5,6\n", "row 2 (line 3), column 'x': -inf"),
        ("x,y\n1,2\n3,1e999\n5,6\n", "row 2 (line 3), column 'y': inf"),
        ("x,y\n1,2\n3,4\n5,abc\n", "row 3 (line 4), column 'y': 'abc' is not a number"),
        ("x,y\n1,2.5 kg\n3,4.1 kg\n", "'2.5 kg' is not a number"),
        ("x,y\n1,2\n3\n5,6\n", "line 3 has 1 cells where line 1 has 2"),
        ("x,y\n1,2,3\n4,5,6\n7,8,9\n", "line 2 has 3 cells"),
        ('x,note\n1,a\n2,"b\n3,c\n4,d\n', "line 3 has a quote"),
        ('x,note\n1,"a\n2,b\n3,"c\n4,d\n', "line 2 has a quote"),
        ("x,x\n1,2\n3,4\n", "several columns are named 'x'"),
        ("a;b\n1,234;1\n2,500;7\n", "--decimal"),
        ("a;b\n1,25;1.5\n2,5;7\n", "'1.5' has a decimal point"),
        ("2019,2020,2021\n5,6,7\n8,9,9\n", "--header or --no-header"),
        ("a,u\nb,v\na,v\nb,u\n", "--header or --no-header"),
        ("x,day\n1.5,01/02/2024\n2.5,03/04/2024\n", "--date-format"),
        ("x,day\n1.5,2024-02-01\n2.5,2024-02-30\n3.5,2024-03-01\n", "row 2 (line 3), column 'day'"),
        ("name\nab\ncd\n", "no column can be clustered"),
    ],
)
def test_invalid_file_error_names_the_location(get_fit_error, content, message):
    Path("f.csv").write_text(content)
    assert message in get_fit_error("f.csv")


@pytest.mark.parametrize("name", ["f.parquet", "f.arrow", "f.npy", "f.npz", "f.csv.gz", "f.csv.xz"])
def test_corrupt_file_error_is_one_line(get_fit_error, name):
    Path(name).write_bytes(b"PK\x03\x04 not what its name says")
    assert "cannot be read as" in get_fit_error(name)


@pytest.mark.parametrize("marker", ["NaN", "inf", "absent", "-999"])
def test_missing_option_accepts_a_marker(get_fit_labels, marker):
    X, true_labels = make_two_blobs()
    rows = [["x", "y"], *X.tolist()]
    rows[8][1] = marker
    assert_array_equal(
        get_fit_labels(write_rows("f.csv", rows), f"--missing={marker}"), true_labels
    )


def test_nan_error_names_the_row_and_column(get_fit_error):
    X, _ = make_two_blobs()
    X[41, 1] = np.nan
    np.save("f.npy", X)
    assert "row 42, column 'x1': NaN" in get_fit_error("f.npy")


def test_invalid_cell_late_in_a_file_is_reported(get_fit_error):
    numbers = np.random.default_rng(0).random(100_000).astype(str)
    numbers[77_777] = "oops"
    Path("f.csv").write_text("\n".join(["x", *numbers]))
    assert "row 77778 (line 77779), column 'x': 'oops'" in get_fit_error("f.csv")
