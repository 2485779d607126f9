"""Input formats, cluster centers and prediction."""

import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

from bench.planted import generate_planted_table
from gpuclust import AutoKModes, hamming_matrix

CODES, CLASSES = generate_planted_table(300, 3, 6, levels=(5, 5), signal=0.88, seed=1)
WORDS = np.array(["ash", "birch", "", "ölbaum", "NaN"])[CODES]
NAMES = list("abcdef")
IS_MISSING = np.random.default_rng(0).random(CODES.shape) < 0.05


def make_frame(values=WORDS):
    return pd.DataFrame(values, columns=NAMES)


def make_arrow_table(convert=lambda column: column):
    return pa.table({name: convert(pa.array(c)) for name, c in zip(NAMES, WORDS.T, strict=True)})


def make_polars_frame(values, dtype=None):
    pl = pytest.importorskip("polars")
    columns = zip(NAMES, values.T, strict=True)
    return pl.DataFrame(
        [pl.Series(n, c.tolist(), dtype and getattr(pl, dtype)) for n, c in columns]
    )


def make_read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


FORMATS = {
    "strings": lambda: WORDS,
    "bytes": lambda: np.char.encode(WORDS),
    "objects": lambda: WORDS.astype(object),
    "lists": lambda: WORDS.tolist(),
    "mixed objects": lambda: np.array([1, "1", 2.5, b"1", datetime.date(2020, 1, 1)], object)[
        CODES
    ],
    "negative": lambda: -3 - CODES.astype(np.int16),
    "far apart": lambda: np.array([-(2**63), -1, 2**53, 2**53 + 1, 2**63 - 1])[CODES],
    "huge unsigned": lambda: np.uint64(2**64 - 9) + CODES,
    "big-endian": lambda: CODES.astype(">i4"),
    "floats": lambda: np.array([0.0, 0.5, np.inf, -np.inf, 1e-30], np.float32)[CODES],
    "signed zeros": lambda: CODES * np.where(IS_MISSING & (CODES == 0), -1.0, 1.0),
    "dates": lambda: CODES.astype("datetime64[D]"),
    "column order": lambda: np.asfortranarray(CODES),
    "strided": lambda: np.repeat(CODES, 2, axis=1)[:, ::2],
    "read-only": lambda: make_read_only(CODES),
    "pandas": make_frame,
    "pandas categories": lambda: make_frame().astype(
        pd.CategoricalDtype(["unused", *np.unique(WORDS)])
    ),
    "pandas intervals": lambda: make_frame(CODES).apply(pd.cut, bins=np.arange(-1, 5)),
    "pandas nullable": lambda: make_frame(CODES).astype("Int64"),
    "arrow": make_arrow_table,
    "arrow views": lambda: make_arrow_table(lambda column: column.cast(pa.string_view())),
    "arrow batch": lambda: make_arrow_table().to_batches()[0],
    "arrow dictionaries": lambda: make_arrow_table(
        lambda c: pa.chunked_array([c[:7].dictionary_encode(), c[7:].dictionary_encode()])
    ),
    "polars": lambda: make_polars_frame(WORDS),
    "polars categories": lambda: make_polars_frame(WORDS, "Categorical"),
    "polars objects": lambda: make_polars_frame(WORDS, "Object"),
}


@pytest.mark.parametrize("form", FORMATS)
def test_all_input_formats_give_equal_labels(form):
    X = FORMATS[form]()
    model = AutoKModes().fit(X)
    assert adjusted_rand_score(CLASSES, model.labels_) > 0.95
    assert_array_equal(model.labels_, AutoKModes().fit_predict(CODES))
    assert_array_equal(model.predict(X), model.labels_)
    assert_array_equal(hamming_matrix(X), (CODES[:, None] != CODES).sum(axis=2))


MISSING_MARKERS = np.resize(
    np.array([None, np.nan, pd.NA, pd.NaT, np.float32("nan")], object), CODES.shape
)
WITH_MISSING = {
    "any marker": lambda: np.where(IS_MISSING, MISSING_MARKERS, WORDS),
    "lists": lambda: np.where(IS_MISSING, np.nan, WORDS.astype(object)).tolist(),
    "floats": lambda: np.where(IS_MISSING, np.nan, CODES),
    "masked": lambda: np.ma.array(CODES, mask=IS_MISSING),
    "pandas": lambda: make_frame(np.where(IS_MISSING, MISSING_MARKERS, WORDS)),
    "pandas categories": lambda: make_frame().mask(IS_MISSING).astype("category"),
    "pandas nullable": lambda: make_frame(CODES).astype("Int64").mask(IS_MISSING),
    "arrow": lambda: pa.table(make_frame().mask(IS_MISSING).astype("category")),
    "polars": lambda: make_polars_frame(np.where(IS_MISSING, None, WORDS)),
}


@pytest.mark.parametrize("form", WITH_MISSING)
def test_missing_values_form_one_level(form):
    coded = np.where(IS_MISSING, 9, CODES)
    assert_array_equal(
        AutoKModes().fit_predict(WITH_MISSING[form]()), AutoKModes().fit_predict(coded)
    )
    assert_array_equal(hamming_matrix(WITH_MISSING[form]()), hamming_matrix(coded))


def test_booleans_are_levels():
    X, classes = generate_planted_table(300, 2, 24, levels=(2, 2), signal=0.8)
    model = AutoKModes().fit(X.astype(bool))
    assert adjusted_rand_score(classes, model.labels_) > 0.95
    assert model.cluster_centers_.dtype == bool


@pytest.mark.parametrize("variant", ["refined", "published"])
def test_centers_are_modes_in_original_values(variant):
    many = np.arange(300) // 2  # high cardinality: every level occurs twice
    table = make_frame().assign(
        flag=CLASSES == 1,
        number=-7 * CLASSES,
        day=np.datetime64("2020-01-01", "ns") + CLASSES.astype("timedelta64[D]"),
        gap=np.where(CLASSES == 0, None, "x"),
        constant="same",
        id=np.arange(300),
        rare=np.where(np.arange(300) < 30, 1000 + CLASSES, np.arange(300)),
        pairs=many,
    )
    model = AutoKModes(3, variant=variant).fit(table)
    for label, center in enumerate(model.cluster_centers_):
        for name, value in zip(table, center, strict=True):
            cells = table[name][model.labels_ == label]
            matches = cells.isna() if value is None else cells == value
            assert matches.sum() == cells.value_counts(dropna=False).max(), name
    assert [type(value) for value in model.cluster_centers_[0, 5:8]] == [str, bool, int]


def test_numeric_centers_keep_their_dtype():
    X = FORMATS["far apart"]()
    centers = AutoKModes().fit(X).cluster_centers_
    assert centers.dtype == np.int64
    assert np.isin(centers, X).all()


def test_predict_aligns_columns_by_name_across_libraries():
    model = AutoKModes().fit(make_frame())
    assert_array_equal(model.predict(make_frame()[NAMES[::-1]].assign(other=1)), model.labels_)
    assert_array_equal(model.predict(make_arrow_table().select(NAMES[::-1])), model.labels_)
    with pytest.raises(ValueError, match=r"lacks.*'c'"):
        model.predict(make_frame().drop(columns="c"))


def test_predict_matches_integer_levels_given_as_floats():
    model = AutoKModes().fit(CODES)
    assert_array_equal(model.predict(CODES.astype(float)), model.labels_)


def test_unseen_level_does_not_affect_probabilities():
    model = AutoKModes().fit(WORDS)
    one_value = np.full((7, 6), "new", object)
    one_value[np.arange(6), np.arange(6)] = WORDS[0]
    *cells, prior = np.log(model.predict_proba(one_value))
    assert_allclose(np.exp(prior), np.bincount(model.labels_) / 300, atol=0.01)
    # Each seen value adds its own log likelihood to the prior; unseen values add 0.
    joint = np.exp(prior + (cells - prior).sum(axis=0))
    assert_allclose(model.predict_proba(WORDS[:1])[0], joint / joint.sum(), rtol=1e-4)


def test_only_rows_with_all_values_unseen_get_the_noise_label():
    model = AutoKModes().fit(make_frame().assign(id=np.arange(300)))
    rows = pd.DataFrame([["new"] * 6, [None] * 6, ["new"] * 6], columns=NAMES).assign(
        id=[-1, -1, 5]
    )
    assert_array_equal(model.predict(rows), [-1, -1, 0])


def test_hamming_matrix_aligns_frames_and_handles_unseen_levels():
    other = make_frame()[:4].assign(a=["p", "q", None, "ash"])
    expected = (make_frame().to_numpy()[:, None] != other.to_numpy()).sum(axis=2)
    assert_array_equal(hamming_matrix(make_frame(), other[NAMES[::-1]]), expected)


@pytest.mark.parametrize(
    ("X", "error", "message"),
    [
        (np.zeros((0, 3)), ValueError, "0 sample"),
        (make_frame()[:0], ValueError, "at least one row"),
        (np.arange(5), ValueError, "2D"),
        (np.zeros((1, 20_001), np.uint8), ValueError, "limit is 20,000"),
        (np.broadcast_to(np.uint8(0), (2**31, 1)), ValueError, "limit is 2,147,483,647"),
        (scipy.sparse.eye(3), TypeError, "[Ss]parse"),
        (pd.DataFrame({"tags": [[1], [2]]}), TypeError, "'tags'"),
        (pa.table({"tags": [[1], [2]]}), TypeError, "'tags'"),
    ],
)
def test_invalid_tables_are_rejected(X, error, message):
    with pytest.raises(error, match=message):
        AutoKModes().fit(X)


def test_matrix_too_large_for_memory_is_rejected():
    with pytest.raises(MemoryError, match="batches"):
        hamming_matrix(np.zeros((3_000_000, 1), np.uint8))


@pytest.mark.parametrize("form", ["negative", "far apart", "floats", "column order"])
def test_device_arrays_give_device_results(cupy, form):
    X = cupy.asarray(FORMATS[form]())
    model = AutoKModes().fit(X)
    assert model.device_ == "cuda"
    for labels in (model.labels_, model.predict(X), model.predict_proba(X).argmax(axis=1)):
        assert_array_equal(labels.get(), AutoKModes().fit_predict(CODES))
    assert_array_equal(hamming_matrix(X).get(), hamming_matrix(CODES))


def test_device_transfers_do_not_grow_with_row_count(fake_cupy):
    traffic = []
    for n in (20_000, 400_000):
        fake_cupy.traffic.clear()
        AutoKModes(3, sample_size=512).fit(
            fake_cupy.asarray(generate_planted_table(n, 3, 12, signal=0.7)[0])
        )
        traffic.append(fake_cupy.traffic.copy())
    for cost in ("bytes to host", "syncs", "launches"):
        assert traffic[1][cost] < 1.5 * traffic[0][cost]
    assert traffic[1]["syncs"] < 300
