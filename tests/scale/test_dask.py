"""The numeric methods on a cluster of worker processes."""

import gc
import os
import pickle
import signal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import gpuclust
from gpuclust import GridDensityPeaks, NaturalClustering
from gpuclust.backend import is_dask
from gpuclust.partitioned.executor import ArrayHandle, list_leaves
from tests.scale.cases import assert_same_fit, make_noisy_blobs

da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
DaskExecutor = pytest.importorskip("gpuclust.partitioned.dask.executor").DaskExecutor

N = 6000
SORTED = make_noisy_blobs(N).round(2)  # by cluster, and with a few repeated rows
SHUFFLED = np.random.default_rng(0).permutation(SORTED)
UNEVEN = (0, 1, 4000, 0, 2, 3, *[10] * 9, 1904, 0)


def make_dask_array(X, lengths=(N // 4,) * 4):
    return da.from_array(X, chunks=(lengths, *X.shape[1:]))


def compute_attributes(model):
    vars(model).update(da.compute({k: v for k, v in vars(model).items() if is_dask(v)})[0])
    return model


@pytest.mark.parametrize(
    ("X", "lengths", "max_memory"),
    [(SORTED, (N,), None), (SORTED, (0, 5000, 1, 999), "2MB"), (SHUFFLED, UNEVEN, None)],
    ids=["1 sorted", "4 sorted, in more partitions", "17 shuffled"],
)
def test_dask_fit_equals_local_fit(client, method, X, lengths, max_memory):
    model = method(max_memory=max_memory).fit(make_dask_array(X, lengths))
    assert model.labels_.chunks == (lengths,) and model.points_.npartitions > 1
    assert_same_fit(compute_attributes(model), method().fit(X))


@pytest.mark.parametrize("predicts", [False, True], ids=["labels_", "predict"])
def test_assigned_labels_outlive_the_model(client, predicts):
    frame = dd.from_pandas(pd.DataFrame(SORTED, columns=["a", "b"]), npartitions=3)
    model = NaturalClustering().fit(frame)
    labeled = frame.assign(cluster=model.predict(frame) if predicts else model.labels_)
    del model
    gc.collect()
    client.submit(int, pure=False).result()  # the scheduler has now seen every release
    assert_array_equal(labeled.compute()["cluster"], NaturalClustering().fit(SORTED).labels_)


def test_gpu_workers_match_local_fit(gpu, client, method):
    model = method(device="cuda").fit(make_dask_array(SHUFFLED))
    expected = method(device="cuda").fit(SHUFFLED).labels_
    assert_array_equal(model.labels_.compute(), expected)
    assert_array_equal(model.predict(make_dask_array(SHUFFLED)).compute(), expected)


def test_weighted_frame_is_labeled_by_partition(client, tmp_path):
    frame = pd.DataFrame(SHUFFLED, columns=["a", "b"]).assign(weight=np.arange(N) % 3)
    for number in range(3):
        frame[number * 2000 :][:2000].to_parquet(tmp_path / f"{number}.parquet", index=False)
    table = dd.read_parquet(tmp_path)
    model = GridDensityPeaks().fit(table[["a", "b"]], sample_weight=table.weight)
    local = GridDensityPeaks().fit(frame[["a", "b"]], sample_weight=frame.weight)
    assert_array_equal(table.assign(cluster=model.labels_).compute().cluster, local.labels_)
    with pytest.raises(ValueError, match="feature names"):
        model.predict(table[["b", "a"]])
    with pytest.raises(ValueError, match="save and load"):
        model.select_centers(min_delta=1)
    assert_same_fit(compute_attributes(model), local)


def test_partitioned_model_predicts_and_saves(client, tmp_path):
    X = np.indices((50, 120)).reshape(2, -1).T + np.repeat([[0.0, 0], [1, 0]], N // 2, axis=0)
    local, model = NaturalClustering(2).fit(X), NaturalClustering(2).fit(make_dask_array(X))
    rows = np.vstack([np.random.default_rng(0).integers(-40, 260, (N - 1, 2)) / 2, [[1e300, 0]]])
    expected = local.predict(rows)
    assert set(expected) == {-1, 0, 1}
    for fitted in (model, local):
        labels = fitted.predict(make_dask_array(rows, (0, 10, N - 10)))
        assert labels.chunks == ((0, 10, N - 10),)
        assert_array_equal(labels.compute(), expected, strict=True)
    assert_array_equal(model.predict(rows), expected, strict=True)

    model.save(tmp_path / "model")
    pickled = pickle.dumps(model)
    assert is_dask(model.points_)
    client.close()
    assert_same_fit(gpuclust.load(tmp_path / "model"), local)
    assert_same_fit(pickle.loads(pickled), local)


def test_lazy_labels_outlive_model_and_input(client):
    model, local = NaturalClustering().fit(make_dask_array(SORTED)), NaturalClustering().fit(SORTED)
    labels = [fitted.predict(make_dask_array(SORTED).persist()) for fitted in (model, local)]
    del model
    client.submit(abs, 0).result()  # the scheduler has now seen every release
    assert_array_equal(da.compute(*labels), [local.labels_] * 2)


def test_no_process_holds_all_points(client, monkeypatch):
    n, stored, gathered, run = 40_000, [], [], DaskExecutor.run_tasks

    def record_sizes(*args):
        results = run(*args)
        stored.extend(a.shape[0] for a in list_leaves(results) if isinstance(a, ArrayHandle))
        arrays = [a for a in list_leaves(results) if isinstance(a, np.ndarray)]
        gathered.append(sum(len(a) for a in arrays if a.shape[1:] == (2,) and a.dtype == "f4"))
        return results

    monkeypatch.setattr(DaskExecutor, "run_tasks", record_sizes)
    model = GridDensityPeaks().fit(
        make_dask_array(make_noisy_blobs(n).astype(np.float32), (n // 4,) * 4)
    )
    assert n / 2 <= max(stored) < 0.6 * n
    assert 0 < max(gathered) <= n / 2  # the largest is a sample, whose size is bounded
    assert all(is_dask(a) for a in vars(model).values() if np.shape(a)[:1] > (n / 4,))


def test_fit_survives_worker_loss(client, method, monkeypatch):
    before, steps, run = client.run(os.getpid), [], DaskExecutor.run_tasks

    def kill_worker(executor, step, calls):
        steps.append(step)
        if len(steps) == 20:  # the worker holds lists, ghost points and densities by now
            os.kill(max(before.values()), signal.SIGKILL)
        return run(executor, step, calls)

    monkeypatch.setattr(DaskExecutor, "run_tasks", kill_worker)
    assert_same_fit(
        compute_attributes(method().fit(make_dask_array(SHUFFLED))), method().fit(SHUFFLED)
    )
    assert max(before.values()) not in client.run(os.getpid).values()


def test_deleting_model_releases_tasks(client):
    from distributed.utils_test import poll_for

    tasks = client.cluster.scheduler.tasks
    model = NaturalClustering().fit(make_dask_array(SORTED))
    model.predict(SORTED[:5])
    assert tasks
    del model
    poll_for(lambda: not tasks, timeout=30)


@pytest.mark.parametrize("X", [np.ones((40, 2)), SORTED[:40]], ids=["one point", "forty"])
def test_tiny_input_is_fitted(client, X):
    model = GridDensityPeaks().fit(make_dask_array(X, (25, 15)))
    assert_same_fit(compute_attributes(model), GridDensityPeaks().fit(X))


def test_high_dimensional_or_published_fit_requires_sample_size(client, method, tmp_path):
    for X, variant in ((make_noisy_blobs(N, 20), "refined"), (SHUFFLED, "published")):
        frame = dd.from_pandas(pd.DataFrame(X), npartitions=6)
        with pytest.raises(ValueError, match="sample_size"):
            method(variant=variant).fit(frame)
        model = method(variant=variant, sample_size=500).fit(frame)
        assert model.labels_.npartitions == 6
        model.save(tmp_path / "model")
        expected = method(variant=variant, sample_size=500).fit_predict(X)
        assert_array_equal(gpuclust.load(tmp_path / "model").labels_, expected)


def test_invalid_input_error_names_the_cause(client):
    model, invalid = NaturalClustering(), SORTED.copy()
    invalid[3007, 1] = np.inf
    with pytest.raises(ValueError, match="partition 2: X contains infinity in row 7, column 1"):
        model.fit(make_dask_array(invalid))
    with pytest.raises(ValueError, match="at least one row"):
        model.fit(make_dask_array(SORTED[:0], (0,)))
    with pytest.raises(ValueError, match="must be a matrix"):
        model.fit(make_dask_array(SORTED[:, 0]))
    with pytest.raises(ValueError, match=r"shape \(6000,\)"):
        model.fit(make_dask_array(SORTED), sample_weight=np.ones(5))
    with pytest.raises(ValueError, match="non-zero"):
        model.fit(make_dask_array(SORTED), sample_weight=np.zeros(N))
    with pytest.raises(ValueError, match="not numeric"):
        model.fit(dd.from_pandas(pd.DataFrame({"a": [1, 2], "b": ["x", "y"]}), npartitions=1))


def test_fit_without_client_raises():
    with pytest.raises(RuntimeError, match=r"distributed\.Client"):
        NaturalClustering().fit(make_dask_array(SORTED))
