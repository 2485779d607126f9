"""SQLite, and a real PostgreSQL that these tests start on loopback."""

import json
import os
import re
import sqlite3
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal

from gpuclust import TableClustering
from tests.support.fixtures import PASSWORD, parse_manual_commands
from tests.support.tables import make_two_blobs, read_rows, write_rows

sa = pytest.importorskip("sqlalchemy")

CREATE_STUDENTS = """CREATE TABLE students (student_id TEXT, name VARCHAR(40), maths INTEGER,
    physics SMALLINT, literature BIGINT, study_hours NUMERIC(4, 1), region TEXT, enrolled DATE,
    scholarship BOOLEAN)"""


def execute_sql(url, statement, rows=None):
    engine = sa.create_engine(
        url.replace("postgresql:", "postgresql+psycopg:"), poolclass=sa.NullPool
    )
    with engine.begin() as connection:
        result = connection.execute(sa.text(statement), rows)
        return [tuple(row) for row in result] if result.returns_rows else None


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, tmp_path, students):
    """Return the URL of a database that contains only the table `students`."""
    url = f"sqlite:///{tmp_path}/school.db"
    if request.param == "postgres":
        url = request.getfixturevalue("postgres")
        execute_sql(url, "DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    execute_sql(url, CREATE_STUDENTS)
    rows = [
        row | {"enrolled": row["enrolled"] and str(row["enrolled"])} for row in students.to_pylist()
    ]
    execute_sql(url, f"INSERT INTO students VALUES (:{', :'.join(students.column_names)})", rows)
    return url


@pytest.mark.parametrize("method", ["auto", "modes"])
def test_database_input_matches_the_estimator(get_fit_labels, url, students, method):
    expected = TableClustering(method=method).fit_predict(students)
    assert_array_equal(get_fit_labels(url, "--table", "students", "--method", method), expected)
    assert read_rows("labeled.tsv", "\t")[7][0] == "007"
    names = ", ".join(students.column_names[2:])
    query = f"SELECT {names} FROM students WHERE name LIKE 'S%' OR name = ':x'"
    assert_array_equal(get_fit_labels(url, "--query", query, "--method", method), expected)


def test_output_table_preserves_rows_and_types(command, url, students):
    args = "fit", url, "--table", "students", "-o", url, "--output-table", "labeled"
    assert command(*args).code == 0
    labeled = execute_sql(url, "SELECT * FROM labeled")
    assert [row[:-1] for row in labeled] == execute_sql(url, "SELECT * FROM students")
    assert_array_equal([row[-1] for row in labeled], TableClustering().fit_predict(students))

    repeated = command(*args)
    assert (repeated.code, "--overwrite" in repeated.err) == (2, True)
    assert command(*args, "--overwrite", "-k", 10_000).code == 3
    assert execute_sql(url, "SELECT * FROM labeled") == labeled
    assert command(*args, "--overwrite", "-k", 1).code == 0
    assert execute_sql(url, "SELECT DISTINCT cluster FROM labeled") == [(0,)]


def test_documented_commands_succeed(command, url):
    for args in parse_manual_commands()[1]:
        assert command(*(word.replace("$SCHOOL", url) for word in args)).code == 0
    assert execute_sql(url, "SELECT count(DISTINCT cluster) FROM student_groups") == [(4,)]


def test_a_failure_while_inserting_keeps_the_old_table(command, url, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    before = execute_sql(url, "SELECT * FROM students")
    monkeypatch.setattr(sa.Table, "insert", raise_interrupt)
    args = "--table", "students", "-o", url, "--output-table", "students", "--overwrite"
    assert command("fit", url, *args).code == 130
    assert execute_sql(url, "SELECT * FROM students") == before


def test_names_and_cells_are_not_interpreted_as_sql(command, url):
    table, column, cell = 'a "b"; select 1 --', 'x" TEXT); -- 5% (:y)', "O'Neil'); --"
    rows = [[column, "y", "note"], *([*row, cell] for row in make_two_blobs()[0].tolist())]
    assert command("fit", write_rows("f.csv", rows), "-o", url, "--output-table", table).code == 0
    assert command("fit", url, "--table", table, "-o", "back.csv", "--overwrite").code == 0
    assert [row[:-1] for row in read_rows("back.csv")] == [list(map(str, row)) for row in rows]


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM students RETURNING *",
        "SELECT * FROM students; COMMIT; DELETE FROM students",
        "COMMIT; DELETE FROM students RETURNING *",
        "WITH gone AS (DELETE FROM students RETURNING *) SELECT * FROM gone",
        "SELECT * FROM students; SELECT 1",
        "VACUUM INTO 'copy.db'",
        "ATTACH 'new.db' AS other",
    ],
)
def test_a_query_cannot_change_the_database(get_fit_error, url, students, query):
    assert "database error" in get_fit_error(url, "--query", query)
    assert execute_sql(url, "SELECT count(*) FROM students") == [(len(students),)]


def test_one_statement_may_contain_semicolons(get_fit_labels, url, students):
    query = "SELECT * FROM students /* ; */ WHERE name <> 'a;b' ORDER BY student_id; -- all"
    assert len(get_fit_labels(url, "--query", query)) == len(students)


def test_errors_show_no_literal_of_the_query(get_fit_error, url):
    assert "tokn" in get_fit_error(url, "--query", "SELECT * FROM students WHERE tokn = 'SECRET'")
    for args in (
        ["--query", "SELECT * FROM students WHERE tokn = 'SECRET'"],
        ["--query", "SELECT * FROM students WHERE name = 'a' 'SECRET'"],
        ["--query", "SELECT * FROM students WHERE name = 'SECRET"],
        ["--query", "SELECT * FROM students WHERE name = 1 987654"],
        ["--query", "SELECT json_extract('{}', 'SECRET'), CAST('SECRET' AS integer)"],
        ["--query", "SELECT CAST('SECRET' AS integer) FROM students WHERE 1 = 0"],
        ["--table", "SELECT * FROM students WHERE name = 'SECRET'"],
    ):
        assert not re.search("SECRET|987654|SELECT \\*", get_fit_error(url, *args)), args
    for args in (["--qeury", "SELECT 'SECRET'"], ["--query", "SELECT", "'SECRET'"]):
        assert "SECRET" not in get_fit_error(url, *args, code=2)


def test_a_full_disk_under_sqlite_is_a_system_error(command, points):
    def limit_size(connection, _):
        connection.execute("PRAGMA max_page_count = 2")  # fails like a full disk: SQLITE_FULL

    sa.event.listen(sa.Engine, "connect", limit_size)
    try:
        result = command("fit", points, "-o", "sqlite:///f.db", "--output-table", "t")
    finally:
        sa.event.remove(sa.Engine, "connect", limit_size)
    assert (result.code, "disk is full" in result.err, os.listdir()) == (4, True, [points])


def test_database_errors_are_one_line(get_fit_error, url):
    assert "pupils" in get_fit_error(url, "--table", "pupils")
    assert "empty" in get_fit_error(url, "--query", "SELECT * FROM students WHERE 1 = 0")
    assert "--query" in get_fit_error(url, code=2)


def test_an_sqlite_input_is_not_overwritten(command):
    execute_sql("sqlite:///f.db", "CREATE TABLE t (x)")
    result = command("fit", "sqlite:///f.db", "--table", "t", "--model", "f.db")
    assert (result.code, "--overwrite" in result.err) == (2, True)


def test_a_missing_sqlite_file_is_not_created(get_fit_error, command):
    assert "unable to open" in get_fit_error("sqlite:///absent.db", "--table", "students")
    Path("empty.csv").touch()
    assert command("fit", "empty.csv", "-o", "sqlite:///new.db", "--output-table", "t").code == 3
    assert not Path("new.db").exists()


def test_sqlite_columns_of_mixed_types_keep_every_digit(get_fit_labels):
    X, true_labels = make_two_blobs(3000)
    rows = [*X.tolist()[:-1], [X[-1, 0], ""]]
    execute_sql("sqlite:///f.db", "CREATE TABLE t (x, y)")
    with sqlite3.connect("f.db") as connection:
        connection.executemany("INSERT INTO t VALUES (?, ?)", rows)
    connection.close()
    assert (get_fit_labels("sqlite:///f.db", "--table", "t") == true_labels).mean() > 0.99
    assert [float(row[1]) for row in read_rows("labeled.tsv", "\t")[1:-1]] == X[:-1, 1].tolist()


def test_postgres_specific_types_pass_through(command, postgres):
    query = """SELECT md5(i::text)::uuid AS ref, i % 2 * 50 + sin(i) AS x, ARRAY[i, 2] AS pair,
        json_build_object('k', i) AS doc, i * interval '1 hour' AS span, '10.0.0.0/8'::cidr AS net,
        timestamptz '2024-01-01 10:00+02' AS at, 12345678901234567890.5 + i AS big
        FROM generate_series(1, 100) AS i"""
    assert command("fit", postgres, "--query", query, "-o", "out.csv").code == 0
    first = dict(zip(*read_rows("out.csv")[:2], strict=True))
    assert first["ref"] == "c4ca4238-a0b9-2382-0dcc-509a6f75849b"
    assert (json.loads(first["doc"]), first["pair"]) == ({"k": 1}, "[1, 2]")
    assert (first["big"], first["net"]) == ("12345678901234567891.5", "10.0.0.0/8")
    args = "--query", query, "-o", postgres, "--output-table", "public.copied", "--overwrite"
    assert command("fit", postgres, *args).code == 0
    assert execute_sql(postgres, "SELECT count(*) FROM copied WHERE span < '90 minutes'") == [(1,)]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("interval '1 year 1 month 2 days 0.000001 s'", "P1Y1M2DT0.000001S"),
        ("interval '1 day -0.25 s'", "23:59:59.750000"),
        ("""'{"n": 12345678901234567.890}'::jsonb""", '{"n": 12345678901234567.890}'),
        ("ARRAY['1.10'::jsonb, NULL]", "[1.10, null]"),
        ("'1.10'::json", "1.10"),
        ("""'"text"'::json""", '"text"'),
        ("timetz '10:00+02'", "10:00:00+02"),
        ("'Infinity'::numeric", "Infinity"),
        ("ARRAY[0.10000000000000000001]", '["0.10000000000000000001"]'),
    ],
)
def test_postgres_values_are_read_unchanged(command, postgres, expression, expected):
    query = f"SELECT {expression} AS value, sin(i) AS x FROM generate_series(1, 9) AS i"
    assert command("fit", postgres, "--query", query, "--ignore", "value", "-o", "o.csv").code == 0
    assert read_rows("o.csv")[1][0] == expected
    assert os.stat("o.csv").st_mode & 0o077 == 0  # the rows came from a server


def test_password_is_redacted_in_all_outputs(command, postgres):
    query = "SELECT i % 2 * 50 + sin(i) AS x FROM generate_series(1, 100) AS i"
    as_parameter = postgres.replace(f":{PASSWORD}", "") + f"?password={PASSWORD}"
    for url in (postgres, as_parameter):
        result = command(
            "fit", url, "--query", query, "--json", "--model", "m", "--report", "r.html"
        )
        assert json.loads(result.out)["input"] == postgres.replace(f"teacher:{PASSWORD}@", "")
        assert PASSWORD not in result.out + result.err
        assert PASSWORD.encode() not in Path("m").read_bytes() + Path("r.html").read_bytes()
    for args in (
        [postgres, "--query", "SELEC"],
        [postgres.replace(PASSWORD, PASSWORD + "x"), "--table", "t"],
        [postgres.replace(PASSWORD, "x@" + PASSWORD), "--table", "t"],
        [postgres.replace(PASSWORD, PASSWORD + "?x"), "--table", "t"],
        [postgres.replace("postgresql", "postgress"), "--table", "t"],
        [postgres.replace("://", ":/"), "--table", "t"],
        [postgres.replace("://", "//"), "--table", "t"],
        [postgres.replace("://", "//")],
        [postgres.replace("://", ":/")],
        [postgres.replace("://", ":")],
        [postgres.partition("://")[2]],
        [postgres.replace("@", ":"), "--table", "t"],
        [postgres.replace("teacher:", "teacher;"), "--table", "t"],
        ["f.csv", "--model=" + postgres.replace("://", ":/")],
        [f"host=127.0.0.1 password={PASSWORD}"],
        ["f.csv", postgres],
        ["f.csv", "--method", postgres],
        ["f.csv", "--model", postgres],
    ):
        result = command("fit", *args, "--json")
        assert result.code != 0
        assert PASSWORD not in result.out + result.err, args


def test_http_url_is_rejected(get_fit_error):
    assert "nothing is downloaded" in get_fit_error("https://example.invalid/a.csv", code=2)
