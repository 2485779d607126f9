"""Fixtures for tables, the command and PostgreSQL. `tests/conftest.py` loads them."""

import os
import re
import shlex
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from gpuclust.cli import main
from gpuclust.tables.students import student_table
from tests.support.tables import make_two_blobs, read_rows, write_rows

PASSWORD = "tr0ub4dor-3"


class CommandResult(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def command(capfd, tmp_path, monkeypatch):
    """Return a function that runs the command in this process, in an empty directory."""
    monkeypatch.chdir(tmp_path)

    def run_command(*args):
        capfd.readouterr()
        return CommandResult(main(list(map(str, args))), *capfd.readouterr())

    return run_command


@pytest.fixture
def get_fit_labels(command):
    """Return a function that runs `fit` with the given arguments and returns the labels."""

    def run_fit(*args):
        result = command("fit", *args, "-o", "labeled.tsv", "-q")
        assert (result.code, result.err) == (0, "")
        return np.array([int(row[-1]) for row in read_rows("labeled.tsv", "\t")[1:]])

    return run_fit


@pytest.fixture
def get_fit_error(command, tmp_path):
    """Return a function that asserts that `fit` fails with one line and writes no file."""

    def run_fit(*args, code=3):
        before = set(tmp_path.iterdir())
        result = command("fit", *args, "-o", "rejected.csv")
        assert (result.code, result.out, result.err.count("\n")) == (code, "", 1), result
        assert set(tmp_path.iterdir()) == before
        return result.err

    return run_fit


@pytest.fixture(scope="session")
def students():
    return student_table(600)[0]


@pytest.fixture(scope="session")
def groups():
    return student_table(600)[1]


@pytest.fixture
def points(command):
    return write_rows("points.csv", [["x", "y"], *make_two_blobs()[0].tolist()])


@pytest.fixture(scope="session")
def postgres():
    """The URL of a new server, which accepts only a password and listens only on loopback."""
    pytest.importorskip("psycopg")
    on_path = filter(None, [shutil.which("initdb")])
    candidates = [*map(Path, on_path), *Path("/usr/lib/postgresql").glob("*/bin/initdb")]
    if not candidates:
        pytest.skip("needs PostgreSQL's initdb and pg_ctl (apt-get install postgresql)")
    programs = candidates[0].resolve().parent
    user = "nobody" if os.geteuid() == 0 else None  # the server does not run as root
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "password").write_text(PASSWORD)
        if user:
            for path in (directory, Path(directory, "password")):
                shutil.chown(path, user)

        def run_program(program, *args):
            args = [programs / program, "-D", f"{directory}/data", *args]
            subprocess.run(args, check=True, user=user, cwd=directory, stdout=subprocess.DEVNULL)

        login = "-U", "teacher", "--pwfile=password", "-A", "scram-sha-256"
        run_program("initdb", *login, "-N", "-E", "UTF8")
        options = f"-h 127.0.0.1 -p {port} -k {directory} -F"
        run_program("pg_ctl", "-w", "-l", f"{directory}/log", "-o", options, "start")
        try:
            yield f"postgresql://teacher:{PASSWORD}@127.0.0.1:{port}/postgres"
        finally:
            run_program("pg_ctl", "-m", "immediate", "stop")


def parse_manual_commands():
    """Return the arguments of each command, for each shell block of docs/command.md."""
    page = (Path(__file__).parents[2] / "docs" / "command.md").read_text(encoding="utf-8")
    blocks = re.findall(r"^```sh\n(.*?)^```", page.replace("\\\n", ""), re.S | re.M)
    return [[shlex.split(line, comments=True)[1:] for line in b.splitlines()] for b in blocks]
