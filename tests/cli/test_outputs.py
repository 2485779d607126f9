"""Outputs never destroy, expose or inflate their inputs."""

import io
import json
import os
import signal
import stat
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from gpuclust.cli import main
from gpuclust.io.atomic import AtomicWriter
from gpuclust.io.delimited_writer import DelimitedWriter
from gpuclust.io.permissions import InputAccess
from tests.support.tables import make_two_blobs, read_rows, write_rows

DATABASE_OUTPUT = "-o", "sqlite:///out.db", "--output-table", "t"
FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "\r=1", "  =1", "-cmd|' /C x'!A0", '="a,b"']
FORMULAS += ["-E1", "+1 (555) 010-0000+A1", "-1e5+A1"]
PLAIN_CELLS = ["-5", "+5", "-1.5e-07", "-1,5", "-$1,200.50", "-12 %", "-inf", "-", "--", "a=b", ""]
PLAIN_CELLS += ["+44 (0)20 7946-0958", "+1.555.010.0000 ext. 12", "a@example.org", " x", "'=1"]


@pytest.fixture(autouse=True)
def default_umask():
    previous = os.umask(0o022)
    yield
    os.umask(previous)


def get_mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def read_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_an_open_descriptor_is_appended_to(command, points):
    Path("log").write_text("earlier\n")
    with open("log", "a") as log:
        os.symlink(f"/dev/fd/{log.fileno()}", "link.csv")
        for name in (f"/dev/fd/{log.fileno()}", "link.csv"):
            assert command("fit", points, "-o", name).code == 0
        assert command("fit", points, "-o", "link.csv", "--model", "log").code == 2
    lines = Path("log").read_text().splitlines()
    assert (lines[0], lines.count("x,y,cluster"), len(lines)) == ("earlier", 2, 403)


def test_dev_stdout_is_equivalent_to_a_dash(command, points):
    expected = command("fit", points, "-o", "-").out  # captured in a regular file, as by >>
    assert command("fit", points, "-o", "/dev/stdout").out == expected != ""
    assert command("fit", points, "-o", "/dev/stdout", "--json").code == 2


@pytest.mark.parametrize(
    "args",
    [
        "fit points.csv -o sqlite:///out.db --output-table u --model out.db",
        "fit points.csv -o sqlite:///out.db --output-table u --report hard-link",
        "fit points.csv -o sqlite:///out.db --output-table u --report out.db-journal",
        "fit points.csv -o sqlite:///file:out.db?uri=true --output-table u --model ./out.db",
        "fit points.csv -o sqlite:///new.db --output-table u --model new.db",
        "fit points.csv -o sqlite:// --output-table u",
        "fit points.csv --model new --report ./new",
        "fit points.csv --model points.csv --overwrite",
        "fit points.csv --report points.csv --overwrite",
        "fit sqlite:///out.db --table t --model out.db --overwrite",
        "fit sqlite:///out.db --table t -o hard-link --overwrite",
        "fit parts --model parts/0.parquet --overwrite",
        "predict model points.csv -o model --overwrite",
    ],
)
def test_colliding_paths_are_rejected(command, points, args):
    pytest.importorskip("sqlalchemy")
    os.mkdir("parts")
    assert command("fit", points, *DATABASE_OUTPUT, "--model", "model").code == 0
    parquet.write_table(pa.table({"x": [1.5, 2.5]}), "parts/0.parquet")
    os.link("out.db", "hard-link")
    before = read_files()
    assert command(*args.split()).code == 2
    assert read_files() == before


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o644])
def test_no_output_is_more_readable_than_the_input(command, points, mode):
    pytest.importorskip("sqlalchemy")
    os.chmod(points, mode)
    Path("existing.csv").touch()
    assert command("fit", points, *DATABASE_OUTPUT, "--model", "m", "--report", "r").code == 0
    assert command("fit", "sqlite:///out.db", "--table", "t", "--model", "from-db").code == 0
    assert command("predict", "m", points, "-o", "existing.csv").code == 0
    assert {get_mode(name) for name in os.listdir()} == {mode}


def test_readable_database_is_rejected_for_a_private_input(command, points):
    pytest.importorskip("sqlalchemy")
    Path("out.db").touch()
    os.chmod(points, 0o600)
    result = command("fit", points, *DATABASE_OUTPUT)
    assert (result.code, "chmod" in result.err, os.path.getsize("out.db")) == (2, True, 0)


def test_a_private_part_or_directory_makes_the_output_private(command):
    os.mkdir("parts")
    parquet.write_table(pa.table({"x": make_two_blobs()[0][:, 0]}), "parts/0.parquet")
    for directory_mode, file_mode, expected in ((0o700, 0o644, 0o600), (0o755, 0o640, 0o640)):
        os.chmod("parts", directory_mode)
        os.chmod("parts/0.parquet", file_mode)
        assert command("fit", "parts", "-o", f"{expected}.csv").code == 0
        assert get_mode(f"{expected}.csv") == expected


def test_another_group_gets_no_access(points):
    other_groups = {12345} if os.geteuid() == 0 else set(os.getgroups()) - {os.getegid()}
    if not other_groups:
        pytest.skip("needs a second group")
    os.chown(points, -1, other_groups.pop())
    os.chmod(points, 0o640)
    with AtomicWriter(InputAccess([Path(points)])) as files:
        assert get_mode(files.create_temp_file("out")) == 0o600


@pytest.mark.parametrize("name", ["out.npy", "out.npz"])
def test_one_long_cell_does_not_inflate_numpy_output(command, name):
    notes = ["x " * 5000] + [f"n{index}" for index in range(199)]
    parquet.write_table(pa.table({"x": make_two_blobs()[0][:, 0], "note": notes}), "in.parquet")
    result = command("fit", "in.parquet", "-o", name)
    assert (result.code, "column 'note' has a cell of 10,000" in result.err) == (3, True)
    assert os.listdir() == ["in.parquet"]


def test_main_runs_in_another_thread(points):
    with ThreadPoolExecutor() as pool:
        assert pool.submit(main, ["fit", points, "-o", "out.csv"]).result() == 0
    assert len(read_rows("out.csv")) == 201


def test_an_ignored_signal_stays_ignored_and_handlers_are_restored(command, points, monkeypatch):
    def send_hangup(model, path):
        signal.raise_signal(signal.SIGHUP)

    monkeypatch.setattr("gpuclust.cli.fit.write_model", send_hangup)
    expected = signal.getsignal(signal.SIGTERM), sys.stderr
    previous = signal.signal(signal.SIGHUP, signal.SIG_IGN)  # as under nohup
    try:
        assert command("fit", points, "--model", "m").code == 0
    finally:
        signal.signal(signal.SIGHUP, previous)
    assert (signal.getsignal(signal.SIGTERM), sys.stderr) == expected


@pytest.mark.parametrize(("name", "delimiter"), [("out.csv", ","), ("out.tsv", "\t")])
def test_formulas_are_escaped_and_counted(command, name, delimiter):
    cells = FORMULAS + PLAIN_CELLS
    values = list(map(str, make_two_blobs(len(cells))[0][:, 0]))
    write_rows("in.csv", [["=note", "x"], *zip(cells, values, strict=True)])
    fit = "fit", "in.csv", "--ignore", "=note", "--model", "m"
    for args in (fit, ("predict", "m", "in.csv")):
        result = command(*args, "-o", name, "--json", "-q")
        notes, numbers, _ = map(list, zip(*read_rows(name, delimiter), strict=True))
        assert notes == ["'=note", *(f"'{cell}" for cell in FORMULAS), *PLAIN_CELLS]
        assert numbers[1:] == values
        assert json.loads(result.out)["escaped_formulas"] == len(FORMULAS) + 1
        assert f"warning: {len(FORMULAS) + 1} cells" in result.err

        assert "apostrophe" not in command(*args, "-o", name, "--no-escape-formulas").err
        assert [row[0] for row in read_rows(name, delimiter)] == ["=note", *cells]


@pytest.mark.parametrize("filler", ["-1.5", "", "word"])
@pytest.mark.parametrize("dtype", [pa.string(), pa.string_view(), "dictionary"])
def test_a_single_formula_is_found_among_other_cells(filler, dtype):
    cells = ["=skipped", *[filler] * 50, None, "=1", "", "-1e-5", *[filler] * 50, "@A", None]
    column = (
        pa.array(cells).dictionary_encode() if dtype == "dictionary" else pa.array(cells, dtype)
    )
    sink = io.BytesIO()
    DelimitedWriter(sink, ["a"], ",", escape_formulas=True).write_table(pa.table({"a": column})[1:])
    expected = [{"=1": "'=1", "@A": "'@A", None: ""}.get(cell, cell) for cell in cells[1:]]
    assert sink.getvalue().decode().splitlines() == ["a", *expected]


def test_report_and_console_disclose_only_shown_columns(command):
    X, true_labels = make_two_blobs()
    columns = {
        "ref_id": [f"REF-{index}" for index in range(len(X))],
        "name": [f"Person {index}" for index in range(len(X))],
        "teacher_name": np.array(["Teacher A", "Teacher B"])[true_labels],
        "contact": np.array(["a@example.org", "b@example.org"])[true_labels],
        "region": np.array(["north", "south"])[true_labels],
    }
    parquet.write_table(pa.table(columns | {"x": X[:, 0], "y": X[:, 1]}), "in.parquet")

    def find_disclosed(*args):
        result = command("fit", "in.parquet", "--report", "r.html", *args)
        assert result.code == 0
        texts = Path("r.html").read_text(), result.out + result.err
        marks = "REF-", "Person ", "Teacher ", "@example", "north"
        return [{mark for mark in marks if mark in text} for text in texts]

    assert find_disclosed("--json") == [{"north"}, set()]
    assert find_disclosed("--explain") == [{"north"}] * 2
    shown = find_disclosed("--explain", "--show", "name", "--show", "contact")
    assert shown == [{"north", "Person ", "@example"}] * 2
    assert command("fit", "in.parquet", "--report", "r.html", "--show", "absent").code == 2
    assert command("fit", "in.parquet", "--json", "--show", "name").code == 2
