"""Every type round-trips through every pair of formats, or an error names its column.

Outputs are read with the formats' own libraries, so that a reader cannot mask a writer's bug.
"""

import datetime
import decimal
import itertools
import json
import os
import re
import sqlite3
import uuid
from argparse import Namespace
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from gpuclust.cli.outputs import Outputs
from gpuclust.io.errors import DataError
from gpuclust.io.options import ReadOptions
from gpuclust.io.readers import read_source
from tests.support.tables import make_two_blobs, read_rows, write_rows

FORMATS = ["csv", "tsv", "parquet", "arrow", "npy", "npz", "sqlite", "postgresql"]
EPOCH = datetime.datetime(1970, 1, 1)
INT64 = st.integers(-(2**63) + 1, 2**63 - 1)
SECONDS = st.integers(-(2**32), 2**32)
FLOATS = st.floats(allow_nan=False)
FINITE_FLOATS = st.floats(allow_nan=False, allow_infinity=False, width=32)


def parse_clock(text):
    """Return the nanoseconds of `[D days[,] ]H:MM:SS[.fraction]`."""
    pattern = r"(?:(-?\d+) days?,? \+?)?(\d+):(\d\d):(\d\d(?:\.\d+)?)"
    days, hours, minutes, seconds = map(decimal.Decimal, re.fullmatch(pattern, text).groups("0"))
    return int((((days * 24 + hours) * 60 + minutes) * 60 + seconds) * 10**9)


def parse_duration(value):
    if isinstance(value, np.timedelta64):
        return int(value.astype("m8[ns]").astype(np.int64))
    return parse_clock(str(value))


def parse_timestamp(value):
    """Return the nanoseconds since 1970, and whether `value` has a time zone."""
    fraction = re.search(r"\.(\d+)", str(value))
    instant = datetime.datetime.fromisoformat(re.sub(r"\.\d+", "", str(value)))
    elapsed = instant.replace(tzinfo=None) - (instant.utcoffset() or datetime.timedelta()) - EPOCH
    nanoseconds = int(fraction[1].ljust(9, "0")) if fraction else 0
    return elapsed // datetime.timedelta(seconds=1), nanoseconds, instant.tzinfo is not None


def parse_integer(value):
    return decimal.Decimal(value.item() if isinstance(value, np.generic) else value)


def parse_bytes(value):
    return value if isinstance(value, bytes) else bytes.fromhex(str(value))


def parse_json(value):
    return json.loads(value) if isinstance(value, str) else value


def generate_decimals(precision, scale):
    digits = st.integers(-(10**precision) + 1, 10**precision - 1)
    return digits.map(lambda number: decimal.Decimal(f"{number}e-{scale}"))


# Type -> (values, a value that naive conversions change, the parser of any output's cell).
TYPES = {
    pa.bool_(): (st.booleans(), False, lambda v: str(v).lower() in ("true", "1", "1.0")),
    pa.int8(): (st.integers(-128, 127), -128, parse_integer),
    pa.int64(): (INT64, 2**60 + 1, parse_integer),
    pa.uint64(): (st.integers(0, 2**64 - 1), 2**64 - 1, parse_integer),
    pa.float32(): (FINITE_FLOATS, 0.1, np.float32),
    pa.float64(): (FLOATS, 0.1 + 0.2, float),
    pa.decimal128(10, 2): (
        generate_decimals(10, 2),
        decimal.Decimal("1.10"),
        lambda v: decimal.Decimal(str(v)),
    ),
    pa.decimal128(38, 9): (
        generate_decimals(38, 9),
        decimal.Decimal("12345678901234567.89"),
        lambda v: decimal.Decimal(str(v)),
    ),
    pa.string(): (st.text(st.characters(codec="utf-8", min_codepoint=1), min_size=1), "1.10", str),
    pa.dictionary(pa.int8(), pa.string()): (st.sampled_from(["007", "NA", "a,\n"]), "007", str),
    pa.binary(): (st.binary(min_size=1), b"\xff\0", parse_bytes),
    pa.uuid(): (st.uuids().map(lambda u: u.bytes), b"a" * 16, lambda v: uuid.UUID(str(v))),
    pa.date32(): (st.dates(), datetime.date.min, str),
    pa.time64("us"): (st.times(), datetime.time(1, 2, 3, 4), lambda v: parse_clock(str(v))),
    pa.timestamp("ms"): (SECONDS, 1, parse_timestamp),
    pa.timestamp("ns"): (INT64, 1, parse_timestamp),
    # 01:30 in the hour that repeats when daylight saving time ends.
    pa.timestamp("s", "America/New_York"): (SECONDS, 1730615400, parse_timestamp),
    pa.duration("ms"): (SECONDS, -1, parse_duration),
    pa.duration("ns"): (st.integers(-(2**62), 2**62), 1, parse_duration),
    pa.list_(pa.int64()): (st.lists(st.none() | INT64), [2**60 + 1, None], parse_json),
    pa.list_(pa.float32(), 2): (
        st.lists(FINITE_FLOATS, min_size=2, max_size=2),
        [0.1, 2],
        parse_json,
    ),
    pa.struct({"k": pa.string()}): (st.builds(dict, k=st.text("a'\"é")), {"k": "'"}, parse_json),
}
# PostgreSQL has microseconds. No other combination may be rejected.
REJECTED_BY_POSTGRESQL = {pa.timestamp("ns"), pa.duration("ns")}


@st.composite
def generate_tables(draw):
    columns = {}
    for index, (kind, (values, hard_value, _)) in enumerate(TYPES.items()):
        cells = [hard_value, draw(values), draw(st.none() | values)]
        columns[f"c{index}"] = pa.array(cells, kind)
    return pa.table(columns)


def write_output(source, location, table_name):
    """Write `source` as the command does, without the fit."""
    is_url = "://" in location
    arguments = Namespace(
        command="fit",
        model=None,
        report=None,
        input=os.devnull,
        output=location,
        output_table=table_name if is_url else None,
        overwrite=True,
        json=False,
        escape_formulas=False,
    )
    with ExitStack() as stack:
        Outputs(stack, arguments).write_rows(source, {}, [])


def read_input(location, table_name):
    is_text = location.endswith(("csv", "tsv"))
    options = ReadOptions(table=table_name if "://" in location else None, header=is_text or None)
    return read_source(location, options)


def read_columns(location, table_name):
    """Return the columns of an output by name, without gpuclust's readers."""
    if location.endswith((".parquet", ".arrow")):
        is_arrow = location.endswith(".arrow")
        table = pa.ipc.open_file(location).read_all() if is_arrow else parquet.read_table(location)
        return table.to_pydict()
    if location.endswith(".npy"):
        array = np.load(location)
        return {name: array[name] for name in array.dtype.names}
    if location.endswith(".npz"):
        with np.load(location) as archive:
            return dict(archive)
    if "://" in location:
        connect = (
            sqlite3.connect if "sqlite" in location else pytest.importorskip("psycopg").connect
        )
        with closing(connect(location.removeprefix("sqlite:///"))) as connection:
            cursor = connection.execute(f"SELECT * FROM {table_name}")
            rows = [[column[0] for column in cursor.description], *cursor]
    else:
        rows = read_rows(location, "," if location.endswith("csv") else "\t")
    return {name: cells for name, *cells in zip(*rows, strict=True)}


def normalize_cells(cells, kind):
    """Return comparable values. Text and NumPy have no null, and write "", NaN or NaT."""
    return [
        None if cell is None or str(cell) in ("", "nan", "NaT") else TYPES[kind][2](cell)
        for cell in cells
    ]


@pytest.mark.parametrize(("first", "second"), list(itertools.product(FORMATS, repeat=2)))
@settings(max_examples=3, phases=[Phase.generate])
@given(table=generate_tables())
def test_values_survive_every_pair_of_formats(request, command, first, second, table):
    pytest.importorskip("pandas")  # for Python values with nanoseconds
    pytest.importorskip("sqlalchemy")
    with pa.ipc.new_file("original.arrow", table.schema) as writer:
        writer.write_table(table)
    source = read_input("original.arrow", None)
    for name, kind in (("first", first), ("second", second)):
        location = {"sqlite": f"sqlite:///{name}.db"}.get(kind, f"{name}.{kind}")
        if kind == "postgresql":
            location = request.getfixturevalue("postgres")
        while True:
            try:
                write_output(source, location, name)
                break
            except DataError as error:
                rejected = re.match(r"column '(\w+)'", str(error))[1]
                assert kind == "postgresql" and table[rejected].type in REJECTED_BY_POSTGRESQL
                table = table.drop_columns(rejected)
                source = replace(
                    source,
                    rows=source.rows.drop_columns(rejected),
                    values=source.values.drop_columns(rejected),
                )
        actual = read_columns(location, name)
        for field in table.schema:
            expected = normalize_cells(table[field.name].to_pylist(), field.type)
            assert normalize_cells(actual[field.name], field.type) == expected, field
        source = read_input(location, name)


@pytest.mark.parametrize(
    ("cells", "expected_type"),
    [
        (["1.1", "1.10", "1.9"], str),
        (["12345678901234567.89", "1.5"], str),
        (["0.10000000000000000001", "1.5"], str),
        (["1e-400", "1.5"], str),
        (["1.50", "1.25", "3"], float),
        (["1.0", "0.0", "0.30000000000000004", repr(1e-5 / 3)], float),
        (["1.000000000000000056e-01", "2.500000000000000000e+00"], float),
        (["9007199254740993", "-4"], int),
    ],
)
def test_a_number_column_in_text_is_typed_only_without_loss(command, cells, expected_type):
    cells = (cells * 100)[:200]
    write_rows("in.csv", [["x", "value"], *zip(make_two_blobs()[0][:, 0], cells, strict=True)])
    assert command("fit", "in.csv", "-o", "out.parquet", "--role", "value=number").code == 0
    assert parquet.read_table("out.parquet")["value"].to_pylist() == list(map(expected_type, cells))


@pytest.mark.parametrize(
    ("value", "kind", "output", "expected"),
    [
        ((1, 2, 3), pa.month_day_nano_interval(), "out.csv", "P1M2DT0.000000003S"),
        ([1], pa.list_(pa.time64("ns")), "out.csv", '["00:00:00.000000001"]'),
        (
            [("k", 1)],
            pa.map_(pa.string(), pa.timestamp("s")),
            "out.csv",
            '[["k", "1970-01-01 00:00:01"]]',
        ),
        ('{"n": 1.10}', pa.json_(), "out.csv", '{"n": 1.10}'),
        ((1, 2, 3), pa.month_day_nano_interval(), "out.parquet", DataError),
        ("a\0", pa.string(), "out.npz", DataError),
        (2**62, pa.duration("s"), "out.csv", DataError),
    ],
)
def test_rare_values_are_exact_or_rejected_by_name(command, value, kind, output, expected):
    table = pa.table({"x": [1.5, 2.5], "rare": pa.array([value] * 2, kind)})
    with pa.ipc.new_file("in.arrow", table.schema) as writer:
        writer.write_table(table)
    result = command("fit", "in.arrow", "-o", output, "--ignore", "rare")
    if expected is DataError:
        assert (result.code, "column 'rare'" in result.err) == (3, True)
        assert not Path(output).exists()
    else:
        assert read_rows(output)[1][1] == expected


@pytest.mark.parametrize("output", ["out.parquet", "out.arrow"])
@pytest.mark.parametrize("kind", [pa.list_(pa.float32()), pa.list_(pa.float64(), 2)])
def test_vectors_keep_their_type(command, kind, output):
    X, _ = make_two_blobs()
    vectors = pa.array(X.tolist(), kind)
    parquet.write_table(pa.table({"x": X[:, 0], "embedding": vectors}), "in.parquet")
    assert command("fit", "in.parquet", "-o", output, "--report", "r.html").code == 0
    assert read_input(output, None).rows["embedding"].combine_chunks().equals(vectors)
