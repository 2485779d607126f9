"""Cells that are easy to misread, and tables that are very wide or very long."""

import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuclust
from gpuclust import TableClustering
from tests.support.tables import make_two_blobs, read_rows, write_rows

POINTS, TRUTH = make_two_blobs()
MILLISECONDS = 100 + 700 * TRUTH + np.random.default_rng(0).integers(60, size=200)
TIMES = np.datetime64("2024-03-25T12:00:00") + MILLISECONDS.astype("m8[ms]")
TIME_COLUMNS = {
    "timestamp[ms]": TIMES,
    "timestamp[ns]": TIMES.astype("M8[ns]"),
    "ISO text": TIMES.astype(str),
    "ISO text with a zone": np.char.add(TIMES.astype(str), "+00:00"),
    "day-first text": [f"25/03/2024 12:00:00.{count}" for count in MILLISECONDS],
    "duration": MILLISECONDS.astype("m8[ms]"),
}


@pytest.mark.parametrize("form", TIME_COLUMNS)
def test_time_below_a_second_is_kept(form):
    table = {"t": TIME_COLUMNS[form]}
    model = TableClustering(2, scale=False).fit(table)
    assert_allclose(model.encode(table)[:, 0] % 1, MILLISECONDS / 1000, atol=1e-6)
    assert_array_equal(model.labels_ == model.labels_[0], TRUTH == 0)
    assert len({cluster.traits[0].value for cluster in model.explain().clusters}) == 2


def test_predict_keeps_a_decimal_comma(command):
    amounts = [
        f"{2 + 4 * group}.{count:03}"
        for group, count in zip(TRUTH, MILLISECONDS % 700, strict=True)
    ]
    weights = [f"{value:.2f}".replace(".", ",") for value in POINTS[:, 0]]
    write_rows("in.csv", [("amount", "weight"), *zip(amounts, weights, strict=True)], delimiter=";")
    assert command("fit", "in.csv", "-o", "fit.parquet", "--model", "model").code == 0
    assert b"decimal_mark" not in Path("fit.parquet").read_bytes()
    model = gpuclust.load("model")
    expected = model.labels_[:2].tolist()

    # No cell of the first shows the mark, and 0,125 must not be converted twice.
    for weight in ("0", "0,125"):
        rows = {"amount": amounts[:2], "weight": [weight, "10"]}
        write_rows("new.csv", [list(rows), *zip(*rows.values(), strict=True)], delimiter=";")
        assert command("predict", "model", "new.csv", "-o", "out.csv").code == 0
        assert [int(row[-1]) for row in read_rows("out.csv", ";")[1:]] == expected
        assert model.predict("new.csv").tolist() == model.predict(rows).tolist() == expected


def test_predict_keeps_a_decimal_point(command):
    write_rows("in.csv", [("a", "b"), *POINTS.round(2)])
    assert command("fit", "in.csv", "--model", "model").code == 0
    write_rows("new.csv", [("a", "b"), ("0.125", "0,5")], delimiter=";")
    outcome = command("predict", "model", "new.csv", "-o", "out.csv")
    assert outcome.code == 3
    assert "pass --decimal ','" in outcome.err
    write_rows("new.csv", [("a", "b"), ("0,125", "0,5")], delimiter=";")
    assert command("predict", "model", "new.csv", "-o", "out.csv", "--decimal", ",").code == 0
    assert int(read_rows("out.csv", ";")[1][-1]) == gpuclust.load("model").labels_[0]


def test_date_format_may_have_a_fraction():
    table = {"t": [f"01/02/2024 12:00:00.{count}" for count in MILLISECONDS]}
    model = TableClustering(date_format="%d/%m/%Y %H:%M:%S.%f", scale=False).fit(table)
    assert_allclose(model.encode(table)[:, 0], 1706788800 + MILLISECONDS / 1000, rtol=0, atol=1e-6)


def test_predict_keeps_the_date_order_of_the_fit():
    dates = [f"{day:02}/{month:02}/2024" for day in range(1, 28) for month in (1, 7)]
    model = TableClustering(scale=False).fit({"t": dates})
    assert_array_equal(model.encode({"t": ["01/07/2024"]}), model.encode({"t": ["2024-07-01"]}))


@pytest.mark.parametrize(
    ("keys", "role"),
    [
        ([str(4100000000 + 977 * i) if i % 5 < 3 else f"QX{i:05}-B" for i in range(200)], "id"),
        ([str(1000 + i) if i != 150 else "A17" for i in range(200)], "id"),
        ([f"{85100 + i % 20}{'A' * (i % 20 < 4)}" for i in range(200)], "category"),
    ],
)
def test_keys_that_are_partly_digits_are_not_numbers(keys, role):
    assert TableClustering().fit({"item": keys, "a": POINTS[:, 0]}).roles_["item"] == role


@pytest.mark.parametrize("typos", [["12O"], ["5kg", "6kg", "7kg"], ["48K", "50K", "61K"], ["none"]])
def test_mistyped_integers_are_still_an_error(typos):
    cells = [*MILLISECONDS.astype(str), *typos]
    with pytest.raises(ValueError, match=r"row 201, column 'a': .* is not a number"):
        TableClustering().fit({"a": cells})


def test_a_cudf_frame_keeps_its_names_and_types():
    table = pa.table({"height": POINTS[:, 0], "group": np.array(["a", "b"])[TRUTH]})

    class FakeFrame(SimpleNamespace):
        def to_cupy(self):
            raise TypeError("cuDF cannot convert a string column")

    frame = FakeFrame(columns=table.column_names, shape=table.shape, to_arrow=lambda: table)
    model = TableClustering().fit(frame)
    assert model.roles_ == {"height": "number", "group": "category"}
    assert_array_equal(model.predict(frame), model.labels_)


def test_the_row_limit_is_checked_before_any_conversion():
    with pytest.raises(ValueError, match="the limit is 2,147,483,647"):
        TableClustering().fit(np.broadcast_to(np.zeros(2, np.float32), (2**31, 2)))


def test_predict_lists_the_column_names_a_constant_number_of_times(monkeypatch):
    """Each listing takes time in proportion to the number of columns."""
    table = pa.table({f"c{index}": POINTS[:50, 0] + index for index in range(100)})
    model, accesses = TableClustering().fit(table), []

    class CountingTable:
        def __getitem__(self, name):
            return table[name][:1]

        @property
        def column_names(self):
            accesses.append(1)
            return table.column_names

    monkeypatch.setattr(
        sys.modules[type(model).__module__], "convert_to_table", lambda _: CountingTable()
    )
    assert model.predict(table[:1]).tolist() == [model.labels_[0]]
    assert 0 < len(accesses) < 5
