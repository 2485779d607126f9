"""The cooperative variants against the NumPy reference: emulated, and on a GPU if there is one."""

import platform
import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuclust import NaturalClustering, knn
from gpuclust.backend import variants
from gpuclust.cli import doctor
from gpuclust.neighbors import find_neighbors, probe
from gpuclust.neighbors.cooperative import dense, dispatch, packets
from tests.support import checking, emulator

pytestmark = pytest.mark.reference


def draw_gaussian(row_count, dim, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).normal(size=(row_count, dim)).astype(dtype)


@pytest.fixture
def emulated_gpu(fake_cupy, monkeypatch):
    if platform.machine() != "x86_64":
        pytest.skip("the emulator's fibers are written for x86-64")
    monkeypatch.setattr(fake_cupy.gpu, "arch", "90")
    monkeypatch.setattr(dispatch, "PACKET_CHECK_VALUES", 300)
    monkeypatch.setattr(dispatch, "DENSE_CHECK_ROWS", 100)
    monkeypatch.setattr(variants, "MAX_SLOWDOWN", np.inf)
    return fake_cupy


@pytest.fixture(params=["forward", "reversed and truncating", "gpu"])
def variant_backend(request, monkeypatch):
    """Runs every variant, and compares each step with its reference."""
    request.getfixturevalue("gpu" if request.param == "gpu" else "emulated_gpu")
    monkeypatch.setattr(emulator.mode, "is_reversed", "reversed" in request.param)
    monkeypatch.setattr(emulator.mode, "truncates", "truncating" in request.param)
    backend = checking.CheckedCuda()
    backend.is_variant_enabled = lambda name, create_calls: True
    return backend


@pytest.fixture
def search(variant_backend, monkeypatch):
    """Searches, and returns how many queries the variant left to the per-item kernel."""

    def count_unresolved(points, k, *arrays):
        counts = []
        search_dense, query_packet_tree = dense.search_dense, packets.query_packet_tree

        def record_dense(*args):
            counts.append(len(unresolved := search_dense(*args)))
            return unresolved

        def record_packets(*args):
            counts.append(0)
            query_packet_tree(*args)

        with monkeypatch.context() as patch:
            patch.setattr(dense, "search_dense", record_dense)
            functions = dispatch.PACKET_FUNCTIONS._replace(query=record_packets)
            patch.setattr(dispatch, "PACKET_FUNCTIONS", functions)
            arrays = [a if a is None else variant_backend.asarray(a) for a in (points, *arrays)]
            find_neighbors(variant_backend, arrays[0], k, *arrays[1:])
        return sum(counts) if counts else None

    return count_unresolved


@pytest.mark.parametrize("row_count", [25, 31, 32, 33, 1023, 1024, 1025, 4095, 4096, 4097])
def test_packets_at_each_leaf_node_and_span_edge(search, row_count):
    assert search(draw_gaussian(row_count, 2), 24) == 0


@pytest.mark.parametrize(
    ("dim", "k", "dtype"),
    [(1, 17, "f4"), (3, 1, "f4"), (5, 64, "f4"), (12, 16, "f8"), (23, 32, "f8")],
)
def test_packets_at_each_padded_dimension_and_capacity(search, dim, k, dtype):
    # A curve, on which the tree prunes at any dimension.
    points = np.sin(draw_gaussian(300, 1) * np.linspace(1, 2, dim)).astype(dtype)
    assert search(points, k) == 0


@pytest.mark.parametrize("row_count", [25, 127, 128, 129, 256, 257, 1151, 1152, 1153])
def test_dense_at_each_tile_edge(search, row_count):
    assert search(draw_gaussian(row_count, 30), 24) == 0


@pytest.mark.parametrize(
    ("dim", "k", "dtype"), [(63, 1, "f4"), (64, 33, "f8"), (65, 128, "f4"), (257, 32, "f4")]
)
def test_dense_at_each_chunk_edge_and_capacity(search, dim, k, dtype):
    assert search(draw_gaussian(300, dim, dtype) + 1000, k) == 0


@pytest.mark.parametrize("config", dense.TILE_CONFIGS[1:], ids=lambda config: config.kernel)
def test_dense_with_each_tile_configuration(search, monkeypatch, config):
    monkeypatch.setattr(dense, "TILE_CONFIGS", [config])
    assert search(draw_gaussian(1200, 70), 24) == 0


def test_dense_sums_in_float32_up_to_24_columns(search, monkeypatch):
    monkeypatch.setattr(probe, "should_use_tiles", lambda *args: True)
    assert search(np.round(4 * draw_gaussian(400, 16)) / 10, 24) == 0


def test_dense_fits_the_shared_memory_of_sm_86(search, variant_backend):
    variant_backend.get_max_shared_bytes = lambda: 99 * 1024
    assert dense.select_config(variant_backend).shared_bytes < 90 * 1024
    assert search(draw_gaussian(200, 70), 24) == 0


@pytest.mark.parametrize("dim", [2, 40])
def test_ties_break_by_id(search, dim):
    lattice = np.random.default_rng(0).integers(0, 20 if dim == 2 else 3, (500, dim))
    ids = np.random.default_rng(1).permutation(5000)[:500].astype(np.int32)
    assert search(lattice.astype(np.float32), 24, None, ids) == 0


@pytest.mark.parametrize(("dim", "expected"), [(2, 0), (40, 200)])
def test_duplicates_overflow_only_the_dense_lists(search, dim, expected):
    points = draw_gaussian(150, dim)
    points[0] = 1.5  # near no other row, whose list would otherwise overflow too
    assert search(np.repeat(points, [200] + [2] * 149, axis=0), 24) == expected


@pytest.mark.parametrize("dim", [2, 40])
def test_blobs_300_sigma_apart_need_no_other_search(search, dim):
    offsets = 300 * draw_gaussian(3, dim, seed=1)
    assert search(draw_gaussian(1200, dim) + np.repeat(offsets, 400, axis=0), 24) == 0


def test_a_blob_smaller_than_k_has_neighbors_in_another(search):
    points = draw_gaussian(220, 40)
    points[:20] += 300
    assert search(points, 24) == 20


def test_a_query_between_two_groups_has_neighbors_in_both(search):
    points = draw_gaussian(200, 40) + np.float32([[-30], [30]] * 100)
    queries = np.concatenate([draw_gaussian(5, 40, seed=1) / 100, points[:5] + 0.1])
    assert search(points, 24, queries) == 5


@pytest.mark.parametrize(("dim", "expected"), [(2, 0), (40, 1)])
@pytest.mark.parametrize("row_count", [200, 600])
def test_an_outlier_at_1e12_affects_no_other_row(search, dim, expected, row_count):
    points = draw_gaussian(row_count, dim)
    points[7] = 1e12
    assert search(points, 24) == expected


@pytest.mark.parametrize("dim", [2, 40])
@pytest.mark.parametrize("query_count", [1, 33, 129])
def test_separate_queries(search, dim, query_count):
    points = draw_gaussian(700, dim)
    assert search(points, 20, draw_gaussian(query_count, dim, seed=1)) == 0
    query_ids = np.arange(query_count, dtype=np.int32)
    assert search(points, 20, points[:query_count], None, query_ids) == 0


def test_dense_searches_in_batches_under_a_memory_budget(search, variant_backend, monkeypatch):
    batch_sizes, collect_candidates = [], dense._collect_candidates

    def record_batch(backend, rows, *args):
        batch_sizes.append(len(rows.order))
        return collect_candidates(backend, rows, *args)

    monkeypatch.setattr(dense, "_collect_candidates", record_batch)
    variant_backend.max_memory = 400_000
    assert search(draw_gaussian(500, 40), 24) == 0
    assert sum(batch_sizes) == 500 and max(batch_sizes) * 1024 <= 400_000


@pytest.mark.parametrize("dim", [32, 768])
def test_the_rounding_bound_keeps_neighbors_that_float16_misorders(search, dim):
    """60 rows lie at nearly one distance from the query, far from the center of all rows."""
    rng = np.random.default_rng(0)
    query = np.full((1, dim), 0.7)
    directions = rng.normal(size=(60, dim))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    shell = query + 0.02 * dim**0.5 * directions * (1 + 1e-5 * rng.random((60, 1)))
    points = np.concatenate([shell, rng.normal(size=(200, dim))]).astype(np.float32)
    nearest = [
        set(np.argsort(np.linalg.norm(points.astype(dtype) - query, axis=1))[:24])
        for dtype in (np.float16, np.float32)
    ]
    assert nearest[0] != nearest[1]
    assert search(points, 24, query.astype(np.float32)) == 0


@pytest.mark.parametrize("dim", [3, 40])
def test_predict_uses_the_variants(variant_backend, monkeypatch, dim):
    points = draw_gaussian(300, dim)
    model = NaturalClustering(device="cpu").fit(points).set_params(device=variant_backend)
    monkeypatch.setattr(checking, "checked_kernels", set())
    labels = model.predict(np.concatenate([points, points[:1] + 1e6]))
    assert_array_equal(labels, [*model.labels_, -1])
    assert any(
        name.startswith(("search_packets", "filter_pairs")) for name in checking.checked_kernels
    )


def test_a_case_without_a_variant_uses_the_per_item_kernel(search, variant_backend):
    assert search(draw_gaussian(100, 2), 65) is None
    assert search(draw_gaussian(100, 2, np.float64), 33) is None


@pytest.mark.parametrize("dim", [2, 40])
def test_a_gpu_below_sm_80_launches_no_variant(fake_cupy, monkeypatch, dim):
    monkeypatch.setattr(emulator, "launch_kernel", None)
    points = draw_gaussian(100, dim)
    assert_array_equal(knn(points, 24, device="cuda")[1], knn(points, 24, device="numpy")[1])


@pytest.mark.parametrize("dim", [2, 40])
def test_the_first_use_check_runs_once_for_a_gpu_model(emulated_gpu, monkeypatch, dim):
    points = draw_gaussian(100, dim)
    knn(points, 24, device="cuda")
    (outcome,) = variants.load_outcomes("fake GPU", "90").values()
    assert outcome.is_enabled and outcome.variant_seconds > 0 and outcome.per_item_seconds > 0

    variants.load_outcomes.cache_clear()  # as in a new process
    monkeypatch.setattr(dispatch, "_create_calls", None)
    assert_array_equal(knn(points, 24, device="cuda")[1], knn(points, 24, device="numpy")[1])
    assert not variants.load_outcomes("another model", "90")


@pytest.mark.parametrize("dim", [2, 40])
def test_a_mismatch_disables_the_variant_with_a_warning(emulated_gpu, monkeypatch, dim):
    launch_kernel = emulator.launch_kernel

    def skip_last_block(kernel, block_count, *args):
        is_last_step = kernel.name.startswith(("search_packets", "rank_candidates"))
        launch_kernel(kernel, block_count - is_last_step, *args)

    monkeypatch.setattr(emulator, "launch_kernel", skip_last_block)
    points = draw_gaussian(100, dim)
    with pytest.warns(UserWarning, match="disabled.*results differ"):
        actual = knn(points, 24, device="cuda")[1]
    assert_array_equal(actual, knn(points, 24, device="numpy")[1])


def test_doctor_shows_a_slow_variant_as_disabled(emulated_gpu, monkeypatch):
    monkeypatch.setattr(variants, "MAX_SLOWDOWN", 0)
    with warnings.catch_warnings(action="error"):
        report = doctor.check_devices()[0]
    assert report.agrees_with_reference
    assert any("search_packets" in line for line in report.variants)
    assert any("filter_pairs" in line for line in report.variants)
    assert all("disabled (equal results" in line for line in report.variants)
