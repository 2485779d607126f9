"""The default candidates of `select_clustering`."""

from collections.abc import Iterator
from importlib import import_module
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from gpuclust.backend import Array, Backend
from gpuclust.graph.point_set import LocalPointSet
from gpuclust.natural import NaturalClustering
from gpuclust.neighbors import find_neighbors
from gpuclust.peaks import GridDensityPeaks
from gpuclust.selection.scoring import Scorer

KMEANS_CLUSTERS = (2, 3, 5, 8, 13, 21)
# DBSCAN's eps is set so that these fractions of the points are core points.
DBSCAN_CORE_FRACTIONS = (0.7, 0.9, 0.99)
DBSCAN_MIN_SAMPLES = 5
HDBSCAN_MIN_SIZES = (5, 15, 50)
# DBSCAN and HDBSCAN take quadratic time in both libraries, so the baselines run on a sample of at
# most this size. Every other point takes the label of its nearest sampled point.
SAMPLE_FOR_SKLEARN, SAMPLE_FOR_CUML = 5_000, 200_000
# Baseline input is clipped to MAX_RADIUS times the radius that contains BULK_FRACTION of the
# points.
BULK_FRACTION, MAX_RADIUS = 0.99, 100.0


def generate_default_candidates(scorer: Scorer, **settings: Any) -> Iterator[tuple[str, Any]]:
    """Yield (name, estimator or labeling). `settings` are passed to the gpuclust estimators."""
    backend, point_set = scorer.backend, scorer.data
    if not isinstance(point_set, LocalPointSet):
        yield "NaturalClustering", NaturalClustering(variant="published", **settings)
        return
    yield "NaturalClustering", NaturalClustering(**settings)
    yield "GridDensityPeaks", GridDensityPeaks(**settings)
    yield "one cluster", backend.xp.zeros(len(scorer.rows), np.int32)
    if point_set.n <= DBSCAN_MIN_SAMPLES:
        return

    cuml = _import_cuml() if backend.on_gpu else None
    library = cuml or import_module("sklearn.cluster")
    sample = _sample_indices(backend, point_set.n, SAMPLE_FOR_CUML if cuml else SAMPLE_FOR_SKLEARN)
    nearest = find_neighbors(backend, point_set.rows.take(sample, axis=0), 1, scorer.rows)
    points = _standardize_points(backend, point_set.points.take(sample, axis=0))
    weights = point_set.weights.take(sample) / point_set.weights.max()
    baselines = _generate_baselines(backend, library, points, bool(cuml))
    if not cuml:
        points, weights = backend.to_numpy(points), backend.to_numpy(weights)
    for name, estimator in baselines:
        weighting = {"sample_weight": weights} if isinstance(estimator, library.KMeans) else {}
        with threadpool_limits(backend.n_workers):
            labels = estimator.fit_predict(points, **weighting)
        yield name, backend.asarray(labels, np.int32).take(nearest.indices[:, 0])


def _import_cuml() -> Any:
    try:
        return import_module("cuml.cluster")
    except ModuleNotFoundError as error:
        if error.name != "cuml":
            raise
        return None


def _sample_indices(backend: Backend, n: int, size: int) -> Array:
    """Return a fixed sample of indices; a point set's order is independent of the row order."""
    chosen = np.random.default_rng(0).choice(n, min(n, size), replace=False)
    return backend.asarray(np.sort(chosen))


def _standardize_points(backend: Backend, points: Array) -> Array:
    """Center, scale and clip `points`, so that offsets and outliers cost no float32 precision."""
    xp, n, points = backend.xp, len(points), points.astype(np.float64)
    points -= xp.sort(points, axis=0)[n // 2]
    scale = xp.sort(xp.abs(points).max(axis=1))[int(BULK_FRACTION * (n - 1))]
    limit = MAX_RADIUS * scale
    return backend.asarray(xp.clip(points, -limit, limit) / scale, np.float32)


def _generate_baselines(
    backend: Backend, library: Any, points: Array, is_cuml: bool
) -> Iterator[tuple[str, Any]]:
    n, options = len(points), dict[str, Any](output_type="cupy") if is_cuml else {}
    for k in KMEANS_CLUSTERS:
        if 2 * k <= n:
            kmeans = library.KMeans(n_clusters=k, n_init=1, random_state=0, **options)
            yield f"KMeans(n_clusters={k})", kmeans
    # DBSCAN counts a point among its own samples.
    radii = find_neighbors(backend, points, DBSCAN_MIN_SAMPLES - 1).distances[:, -1]
    radii = backend.xp.sort(radii)
    for fraction in DBSCAN_CORE_FRACTIONS:
        if (radius := float(radii[int(fraction * n)])) > 0:
            dbscan = library.DBSCAN(eps=radius, min_samples=DBSCAN_MIN_SAMPLES, **options)
            yield f"DBSCAN({fraction:.0%} core points)", dbscan
    for size in HDBSCAN_MIN_SIZES:
        if 2 * size <= n:
            # scikit-learn warns unless `copy` is set explicitly.
            hdbscan = library.HDBSCAN(min_cluster_size=size, **(options or {"copy": True}))
            yield f"HDBSCAN(min_cluster_size={size})", hdbscan
