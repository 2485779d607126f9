"""AutoKModes gives identical results on Dask workers and in one process."""

import gc
import os
from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuclust
from bench.planted import generate_planted_table
from gpuclust import AutoKModes
from tests.modes.data import SETTINGS, assert_same_model, make_irregular_frame

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
pytestmark = pytest.mark.usefixtures("client")

FRAME = make_irregular_frame()
CODES = generate_planted_table(len(FRAME), 4, 10, signal=0.4)[0]
LENGTHS = {
    1: (4000,),
    4: (1000, 1000, 1000, 1000),
    17: (0, 1, 2, 3000, 0, *[80] * 10, 197, 0),
}


def partition_frame(frame, lengths):
    parts = [dask.delayed(frame[a:b]) for a, b in pairwise(np.cumsum([0, *lengths]))]
    return dd.from_delayed(parts, meta=frame[:0])


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize(("n_partitions", "settings"), [*zip((17, 4, 1), SETTINGS, strict=True)])
def test_dask_frame_matches_local_fit(n_partitions, settings, shuffled):
    frame = FRAME.sample(frac=1, random_state=0) if shuffled else FRAME
    model = AutoKModes(**settings).fit(partition_frame(frame, LENGTHS[n_partitions]))
    assert isinstance(model.labels_, da.Array)
    assert model.labels_.npartitions == n_partitions
    assert_same_model(model, AutoKModes(**settings).fit(frame))


@pytest.mark.parametrize("n_partitions", LENGTHS)
def test_weighted_dask_array_gives_lazy_results_with_input_chunks(n_partitions):
    X = da.from_array(CODES, chunks=(LENGTHS[n_partitions], 4))
    weights = np.random.default_rng(0).integers(3, size=len(CODES))
    expected = AutoKModes(4, sample_size=700).fit(CODES, sample_weight=weights)
    model = AutoKModes(4, sample_size=700).fit(X, sample_weight=da.from_array(weights, 999))
    assert model.labels_.chunks == (LENGTHS[n_partitions],)
    assert_same_model(model, expected)
    assert_array_equal(expected.predict(X).compute(), expected.labels_)
    assert_array_equal(model.predict_proba(X).compute(), expected.predict_proba(CODES))


def test_predict_aligns_columns_and_validates_eagerly():
    model, parts = AutoKModes(3).fit(FRAME), partition_frame(FRAME, LENGTHS[4])
    assert_array_equal(model.predict(parts[list(FRAME)[::-1]]).compute(), model.labels_)
    with pytest.raises(ValueError, match=r"lacks.*'wide'"):
        model.predict(parts.drop(columns="wide"))
    with pytest.raises(ValueError, match="10 features"):
        model.predict(da.from_array(CODES))
    with pytest.raises(ValueError, match="at least one row"):
        AutoKModes().fit(partition_frame(FRAME, (0, 0)))


def test_lazy_labels_outlive_the_model_and_its_persisted_input():
    labels = AutoKModes(4).fit_predict(da.from_array(CODES, 1500).persist())
    gc.collect()
    assert_array_equal(labels.compute(), AutoKModes(4).fit_predict(CODES))


def test_model_with_lazy_labels_is_saved(tmp_path):
    AutoKModes(4).fit(da.from_array(CODES, 1500)).save(tmp_path / "model")
    assert_same_model(gpuclust.load(tmp_path / "model"), AutoKModes(4).fit(CODES))


def test_worker_failure_during_fit_does_not_change_the_model(tmp_path):
    reads = tmp_path / "reads"

    def exit_on_tenth_read(block):
        with reads.open("a") as log:
            log.write("x")
            log.flush()
            if log.tell() == 10:
                os._exit(1)
        return block

    X = da.from_array(CODES, (1000, -1)).map_blocks(exit_on_tenth_read, meta=CODES[:0])
    model = AutoKModes(4).fit(X)
    assert len(reads.read_text()) > 10
    assert_same_model(model, AutoKModes(4).fit(CODES))
