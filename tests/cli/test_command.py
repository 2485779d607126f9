"""The command's JSON record, exit codes and atomic outputs."""

import errno
import io
import json
import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuclust
from gpuclust.cli.console import Console
from gpuclust.cli.doctor import DeviceReport
from gpuclust.tables.students import student_table
from tests.support.fixtures import parse_manual_commands
from tests.support.tables import (
    get_rows,
    make_categories,
    make_two_blobs,
    read_rows,
    write_rows,
)


def start_python(*args, **options):
    """Start a Python subprocess with this process's import path."""
    path = os.pathsep.join(map(os.path.abspath, sys.path))
    return subprocess.Popen(
        [sys.executable, *args],
        env=os.environ | {"PYTHONPATH": path},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def test_fit_writes_rows_model_report_and_record(command, students):
    write_rows("s.csv", get_rows(students))
    outputs = "-o", "out.csv", "--model", "s.model", "--report", "s.html", "--json", "--trust"
    result = command("fit", "s.csv", *outputs)
    assert result.code == 0
    assert sorted(os.listdir()) == ["out.csv", "s.csv", "s.html", "s.model"]
    labels = [int(row[-1]) for row in read_rows("out.csv")[1:]]
    record = json.loads(result.out)
    assert record["sizes"] == np.bincount(labels).tolist()
    assert (record["k"], record["device"], record["method"]) == (4, "cpu", "natural")
    assert (record["roles"]["name"], record["trust"]["rating"]) == ("id", "stable")
    assert record["versions"]["gpuclust"] == gpuclust.__version__
    assert record["score"] > 0
    assert {"reading", "column roles", "neighbours", "writing"} <= record["seconds"].keys()
    assert "id: 'student_id', 'name'" in result.err
    assert "\x1b" not in result.err and "\r" not in result.err

    next_term, groups = student_table(200, seed=9)
    write_rows("next.csv", [row[::-1] for row in get_rows(next_term)])
    assert command("predict", "s.model", "next.csv", "-o", "next_out.csv").code == 0
    rows = read_rows("next_out.csv")
    assert [row[:-1] for row in rows] == read_rows("next.csv")
    assert np.mean([int(row[-1]) for row in rows[1:]] == groups) > 0.95  # both are ordered by size


@pytest.mark.parametrize("variant", ["refined", "published"])
@pytest.mark.parametrize("method", ["natural", "peaks"])
def test_fit_matches_the_estimator(get_fit_labels, points, method, variant):
    estimator_class = {"natural": gpuclust.NaturalClustering, "peaks": gpuclust.GridDensityPeaks}[
        method
    ]
    args = points, "--method", method, "--variant", variant
    X, _ = make_two_blobs()
    assert_array_equal(get_fit_labels(*args), estimator_class(variant=variant).fit_predict(X))
    assert_array_equal(
        get_fit_labels(*args, "-k", 3, "--device", "numpy"),
        estimator_class(3, variant=variant).fit_predict(X),
    )


@pytest.mark.parametrize("variant", ["refined", "published"])
def test_modes_method_recovers_the_clusters(get_fit_labels, variant):
    columns, true_labels = make_categories()
    write_rows("f.csv", [list(columns), *zip(*columns.values(), strict=True)])
    labels = get_fit_labels("f.csv", "--method", "modes", "--variant", variant, "-k", 3)
    assert sum(np.bincount(true_labels[labels == c]).max() for c in range(3)) > 0.95 * len(
        true_labels
    )


def test_metric_and_neighbors_are_passed_to_the_method(command):
    rng = np.random.default_rng(0)
    true_labels = np.arange(400) % 2
    rays = np.eye(20)[true_labels] + rng.normal(0, 0.02, (400, 20))
    np.save("rays.npy", rays * rng.lognormal(0, 3, (400, 1)))
    args = "--metric", "cosine", "--neighbors", "approximate", "--json"
    record = json.loads(command("fit", "rays.npy", *args).out)
    assert (record["sizes"], record["scaled"]) == ([200, 200], False)
    assert record["neighbor_recall"] > 0.9


def test_weight_column_is_applied_and_is_not_a_feature(get_fit_labels, get_fit_error):
    X, true_labels = make_two_blobs()
    rows = [["x", "y", "w"], *np.column_stack([X, 1 + 2 * true_labels]).tolist()]
    assert_array_equal(get_fit_labels(write_rows("f.csv", rows), "--weight", "w"), 1 - true_labels)
    rows[3][2] = -1
    assert "row 3 (line 4), column 'w'" in get_fit_error(write_rows("f.csv", rows), "--weight", "w")


def test_predict_reports_out_of_range_rows_and_missing_columns(command, points):
    command("fit", points, "--model", "m")
    write_rows("new.csv", [["y", "x"], [0.1, 0.2], [1e6, 0.1], [9.9, 10.1]])
    result = command("predict", "m", "new.csv", "-o", "-", "--flag-column", "why")
    assert [line.split(",")[2:] for line in result.out.splitlines()[1:]] == [
        ["0", ""],
        ["-1", "y is far out of range"],
        ["1", ""],
    ]
    assert "warning: y is far out of range: 1 of the rows, first row 2" in result.err
    result = command("predict", "m", write_rows("new.csv", [["x"], [1.5]]), "-o", "out.csv")
    assert (result.code, "lacks: 'y'" in result.err, Path("out.csv").exists()) == (3, True, False)


def test_predict_takes_a_model_saved_from_python(command, points):
    X, true_labels = make_two_blobs()
    gpuclust.NaturalClustering().fit(X).save("m")
    assert command("predict", "m", points, "-o", "out.csv").code == 0
    assert_array_equal([int(row[-1]) for row in read_rows("out.csv")[1:]], true_labels)


@pytest.mark.parametrize("variant", ["refined", "published"])
def test_score_matches_natural_score(command, variant):
    X, true_labels = make_two_blobs()
    noisy = np.where(np.arange(len(X)) % 9, np.arange(len(X)) // 2 % 3, -1)
    text_labels = np.array(["left", "right"])[true_labels]
    write_rows(
        "f.csv",
        [["x", "good", "y", "bad"], *zip(X[:, 0], text_labels, X[:, 1], noisy, strict=True)],
    )
    result = command("score", "f.csv", "--labels", "good", "bad", "--variant", variant)
    scores = {line.split()[0]: float(line.split()[1]) for line in result.out.splitlines()}
    for name, labels in (("good", true_labels), ("bad", noisy)):
        expected = gpuclust.natural_score(X, labels, variant=variant)
        assert scores[name] == pytest.approx(expected, abs=1e-6)
    assert scores["good"] > scores["bad"]
    assert command("score", "f.csv", "--labels", "absent").code == 2


def test_documented_commands_succeed(command):
    with_files, _ = parse_manual_commands()  # the other block is run against the databases
    assert [command(*args).code for args in with_files] == [0] * 5


def test_demo_finds_the_generated_clusters(command):
    result = command("demo", "-o", "students.csv")
    assert (result.code, result.out.count("4 clusters")) == (0, 2)
    assert len(read_rows("students.csv")) == 2001


def test_doctor_reports_agreement_and_exit_code(command, monkeypatch):
    result = command("doctor")
    assert (result.code, "cpu: works; agrees with the reference" in result.out) == (0, True)

    report = DeviceReport("cpu", True, "a detail", "a hint", agrees_with_reference=False)
    monkeypatch.setattr("gpuclust.cli.doctor.check_devices", lambda: [report])
    result = command("doctor", "--json")
    assert (result.code, json.loads(result.out)[0]["remedy"]) == (4, "a hint")


@pytest.mark.parametrize(
    ("args", "code"),
    [
        ([], 2),
        (["fit", "points.csv"], 2),
        (["fit", "points.csv", "-o", "a.csv", "-k", "0"], 2),
        (["fit", "points.csv", "-o", "a.csv", "--method", "kmeans"], 2),
        (["fit", "points.csv", "-o", "a.csv", "--role", "z=id"], 2),
        (["fit", "points.csv", "-o", "a.docx"], 2),
        (["fit", "points.csv", "-o", "-", "--json"], 2),
        (["fit", "points.csv", "-o", "a.csv", "--model", "./a.csv"], 2),
        (["predict", "points.csv", "points.csv", "-o", "a.csv"], 3),
        (["fit", "absent.csv", "-o", "a.csv"], 4),
    ],
)
def test_error_type_determines_the_exit_code(command, points, args, code):
    result = command(*args)
    assert (result.code, result.out, result.err.count("\n")) == (code, "", 1)
    assert os.listdir() == [points]


@pytest.mark.parametrize("option", ["-o", "--model", "--report"])
@pytest.mark.parametrize("path", ["absent/out.csv", "directory.csv"])
def test_unwritable_path_fails_before_the_fit(command, points, monkeypatch, option, path):
    os.mkdir("directory.csv")
    monkeypatch.setattr(gpuclust.TableClustering, "fit", None)
    result = command("fit", points, option, path)
    assert (result.code, path in result.err) == (4, True)


def test_replacing_the_input_requires_overwrite(command, points):
    before = Path(points).read_bytes()
    os.symlink(points, "alias.csv")
    os.link(points, "hard-link.csv")
    command("fit", points, "--model", "m.npz")
    for args in (
        ["fit", points, "-o", "./" + points],
        ["fit", points, "-o", "alias.csv"],
        ["fit", points, "--report", "hard-link.csv"],
        ["fit", ".", "-o", "part.parquet"],
        ["predict", "m.npz", points, "-o", "m.npz"],
    ):
        result = command(*args)
        assert (result.code, "--overwrite" in result.err) == (2, True), args
    assert Path(points).read_bytes() == before
    assert command("fit", points, "-o", points, "--overwrite").code == 0
    assert read_rows(points)[0] == ["x", "y", "cluster"]


def test_existing_cluster_column_is_protected_and_is_not_a_feature(command, get_fit_error):
    X, true_labels = make_two_blobs()
    earlier = np.random.default_rng(0).integers(50, size=len(X)) * 100
    write_rows("f.csv", [["cluster", "x", "y"], *zip(earlier, *X.T, strict=True)])
    assert "--column" in get_fit_error("f.csv", code=2)
    for args, header in (
        (["--column", "group"], ["cluster", "x", "y", "group"]),
        (["--overwrite"], ["x", "y", "cluster"]),
    ):
        command("fit", "f.csv", "-o", "out.csv", *args)
        rows = read_rows("out.csv")
        assert (rows[0], [int(row[-1]) for row in rows[1:]]) == (header, true_labels.tolist())


def test_full_disk_preserves_existing_files(command, points, monkeypatch):
    def raise_disk_full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    Path("out.csv").write_text("old")
    monkeypatch.setattr(np.lib.format, "write_array", raise_disk_full)  # after the rows are written
    result = command("fit", points, "-o", "out.csv", "--model", "m", "-q")
    assert (result.code, "No space left" in result.err) == (4, True)
    assert (sorted(os.listdir()), Path("out.csv").read_text()) == (["out.csv", points], "old")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGXCPU])
def test_signal_removes_temporary_files(tmp_path, number):
    os.mkfifo(tmp_path / "in.csv")
    # A shell's background job inherits an ignored SIGINT, which Python would respect.
    start = "import signal, sys, gpuclust.cli as c; signal.signal(2, signal.default_int_handler)"
    start += "; signal.signal(signal.SIGHUP, signal.SIG_DFL)"  # the same under nohup
    args = "fit", "in.csv", "-o", "out.csv", "--model", "m"
    process = start_python("-c", f"{start}; sys.exit(c.main())", *args, cwd=tmp_path)
    with open(tmp_path / "in.csv", "w"):  # returns once the command is reading
        assert len(os.listdir(tmp_path)) == 3
        process.send_signal(number)
    _, error = process.communicate(timeout=60)
    assert (process.returncode, error) == (130, "gpuclust: interrupted\n")
    assert os.listdir(tmp_path) == ["in.csv"]


def test_output_preserves_symlinks_modes_and_pipes(command, points):
    Path("private.csv").touch(mode=0o600)
    os.symlink("private.csv", "link.csv")
    os.mkfifo("pipe.csv")
    reader = os.open("pipe.csv", os.O_RDONLY | os.O_NONBLOCK)
    assert command("fit", points, "-o", "link.csv").code == 0
    assert command("fit", points, "-o", "pipe.csv").code == 0
    assert os.read(reader, 65536) == Path("private.csv").read_bytes() != b""
    os.close(reader)
    assert Path("link.csv").is_symlink() and Path("pipe.csv").is_fifo()
    assert stat.S_IMODE(os.stat("private.csv").st_mode) == 0o600


def test_help_does_not_import_numeric_libraries():
    out, imports = start_python("-X", "importtime", "-m", "gpuclust", "fit", "--help").communicate()
    assert "--method" in out
    assert not {"numpy", "pyarrow", "sklearn"} & {line.split()[-1] for line in imports.splitlines()}


def test_console_overwrites_progress_and_replaces_control_characters():
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    terminal = Terminal()
    for line in ("merging ...", "merging: 1 s", "\x1b[2Jcell"):
        print(line, file=Console(terminal))
    assert terminal.getvalue().split("\r\x1b[K")[1:] == [
        "merging ...",
        "merging: 1 s\n",
        "\ufffd[2Jcell\n",
    ]
