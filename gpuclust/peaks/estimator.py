"""The scikit-learn estimator for grid density peaks."""

import math
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpuclust.backend import Array, Backend, get_exporter, is_dask
from gpuclust.estimators.method import Clustering, Method, validate_cluster_count
from gpuclust.estimators.points import PointClusterer, copy_to_numpy
from gpuclust.estimators.precomputed import MATRIX_HINT
from gpuclust.estimators.validation import OPTIONAL_POSITIVE, Options, validate_parameters
from gpuclust.graph.density import DIMENSION_NEIGHBORS, reject_underflow
from gpuclust.graph.grid import GRID_SCALE
from gpuclust.graph.neighbor_graph import GraphRequest, NeighborGraph
from gpuclust.graph.partitions import PointPartitions
from gpuclust.graph.point_set import PointSet
from gpuclust.graph.prediction_radius import RADIUS_NEIGHBOR, REACH_FACTOR
from gpuclust.graph.resolution import Hierarchy, rank_decision_graph
from gpuclust.partitioned.fit import FROM_NEAREST
from gpuclust.partitioned.memory import Footprint
from gpuclust.peaks.decision_graph import Peaks, follow_parents
from gpuclust.peaks.density import N_NEIGHBORS, count_neighbors
from gpuclust.peaks.published import Sample, run_published
from gpuclust.peaks.refined import run_refined
from gpuclust.primitives.groups import rank_by_weight
from gpuclust.primitives.scaling import find_exponent, scale_by_exponent

# Each variant's noise rules; the first is its default without `n_clusters`.
NOISE_RULES = {"refined": ("background", "strict", "halo", "none"), "published": ("halo", "none")}
# The per-row attributes, with their values for a row of weight 0.
FILL_VALUES = {"labels_": FROM_NEAREST, "row_points_": FROM_NEAREST, "halo_": False}
FILL_VALUES |= {"log_rho_": math.nan, "delta_": math.nan, "parent_": -1, "partition_": -1}


class GridDensityPeaks(PointClusterer):
    """Clusters around peaks of density, found inside the partitions of a sparse grid.

    Parameters
    ----------
    n_clusters : int, default=None
        The exact number of clusters. None selects the number.
    variant : {"refined", "published"}, default="refined"
        "published" follows the steps of the patent as written.
    noise : {"auto", "background", "strict", "halo", "none"}, default="auto"
        The rows that are labeled -1: a low-density background and far outliers ("background"),
        also the tails of the clusters ("strict"), the patent's halo ("halo"), or none. "auto" is
        "none" with `n_clusters`, and otherwise "background" (refined) or "halo" (published). The
        published variant supports only "halo" and "none".
    grid_scale : float or None
        The patent's factor on the side of a grid cell. None disables the grid, which with the
        published variant and `n_clusters` is classic density peaks. A distance matrix has no grid.
    cutoff : float, default=None
        One cutoff distance for all grid partitions. Requires variant="published".
    resolution : float, default=1.0
        Multiplies the number of clusters that the method selects, by cutting its tree finer or
        coarser. Other values than 1 require the refined variant and `n_clusters=None`.
    metric : {"euclidean", "cosine", "haversine", "precomputed"}, default="euclidean"
        With "precomputed", X is a distance matrix. That requires variant="published".
    neighbors : {"exact", "approximate"}, default="exact"
        The neighbor search. "approximate" is faster on large high-dimensional data.
    sample_size : int, default=None
        Fit on this many distinct rows, and label all rows from them. None fits on all rows.
    max_memory : int or str, default=None
        The memory budget, in bytes or as an amount such as "2GB". None uses the free memory. A
        larger fit is partitioned, with the same result.
    device : {"auto", "cuda", "cpu", "numpy"}, default="auto"
        Where to run. "numpy" is the slow reference implementation.
    n_jobs : int, default=None
        The number of CPU threads. None uses all cores.
    verbose : bool, default=False
        Log each stage to standard error.

    Attributes
    ----------
    labels_ : int32 array of shape (n_samples,)
        The clusters, numbered by descending weight. Noise is -1.
    n_clusters_ : int
        The number of clusters.
    log_rho_, delta_ : arrays of shape (n_samples,)
        The decision graph: the log density of each row, and the distance to its parent.
    parent_ : array of shape (n_samples,)
        The denser row that each row follows. The densest row is its own parent.
    centers_ : array of shape (n_clusters_,)
        The densest row of each cluster.
    partition_ : array of shape (n_samples,)
        The grid partition of each row.
    cutoffs_ : array of shape (n_partitions,)
        The cutoff distance of each grid partition.
    halo_ : bool array of shape (n_samples,)
        Whether a row is less dense than the densest border point of its cluster. Only with
        resolution=1.
    points_, point_labels_, point_reach_ : arrays of length n_points
        The distinct training rows, their labels and their radii, which `predict` uses.
    neighbor_recall_ : float
        The estimated recall of the search. Only with neighbors="approximate".
    sample_fit_ : GridDensityPeaks
        Only with `sample_size`: the estimator that was fitted to `points_`. It holds the
        attributes that are specific to the method.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : array of shape (n_features_in_,)
        The column names, if X has them.
    device_ : str
        The device that ran the fit.
    stage_seconds_ : dict of str to float
        The duration of each stage.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from gpuclust import GridDensityPeaks
    >>> X, _ = make_blobs(600, centers=[(0, 0), (15, 0), (0, 15)], random_state=0)
    >>> model = GridDensityPeaks().fit(X)
    >>> model.n_clusters_
    3
    >>> model.predict([[500.0, 500.0]]).tolist()
    [-1]
    """

    log_rho_: Any
    delta_: Any
    parent_: Any
    centers_: Any
    halo_: Any
    point_rows_: Any  # for each distinct point, its first row

    def __init__(
        self,
        n_clusters: int | None = None,
        *,
        variant: str = "refined",
        noise: str = "auto",
        grid_scale: float | None = GRID_SCALE,
        cutoff: float | None = None,
        resolution: float = 1.0,
        metric: str = "euclidean",
        neighbors: str = "exact",
        sample_size: int | None = None,
        max_memory: int | str | None = None,
        device: str = "auto",
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.variant = variant
        self.noise = noise
        self.grid_scale = grid_scale
        self.cutoff = cutoff
        self.resolution = resolution
        self.metric = metric
        self.neighbors = neighbors
        self.sample_size = sample_size
        self.max_memory = max_memory
        self.device = device
        self.n_jobs = n_jobs
        self.verbose = verbose

    def select_centers(self, *, min_delta: float, min_log_rho: float = -math.inf) -> Self:
        """Relabel the rows, with those above both thresholds of the decision graph as centers.

        Every other row follows its parents to a center, so none is noise. The densest row is
        always a center. No search is repeated, and `halo_` is deleted.

        Parameters
        ----------
        min_delta : float
            The threshold on `delta_`.
        min_log_rho : float, default=-inf
            The threshold on `log_rho_`.

        Returns
        -------
        self : GridDensityPeaks
            The relabeled estimator.
        """
        check_is_fitted(self)
        if not hasattr(self, "parent_") or is_dask(self.parent_):
            raise ValueError(
                "select_centers needs every row's decision graph on this machine: fit without "
                "sample_size, and save and load a model that was fitted on Dask"
            )
        for name, value in (("min_delta", min_delta), ("min_log_rho", min_log_rho)):
            if not isinstance(value, Real) or math.isnan(value):
                raise ValueError(f"{name} must be a number; got {value!r}")
        backend, export = self._select_backend(self.labels_), get_exporter(self.labels_)
        rows, row_points = backend.asarray(self.point_rows_), backend.asarray(self.row_points_)
        log_rho, delta, parent_rows = (
            backend.asarray(values).take(rows)
            for values in (self.log_rho_, self.delta_, self.parent_)
        )
        is_center = (log_rho > min_log_rho) & (delta > min_delta)
        labels, centers = follow_parents(backend, row_points.take(parent_rows), is_center)
        weights = backend.asarray(self.point_weights_)
        numbers, self.n_clusters_ = rank_by_weight(backend, labels, weights, len(centers))
        labels = numbers.take(labels)
        self.point_labels_ = export(labels)
        self.labels_ = export(backend.xp.where(row_points < 0, -1, labels[row_points]))
        self.centers_ = export(rows.take(centers).take(numbers[:-1].argsort(kind="stable")))
        for name in ("halo_", "point_base_labels_"):
            self.__dict__.pop(name, None)
        return self

    def _get_hierarchy(self) -> Hierarchy:
        rows, row_points = copy_to_numpy(self.point_rows_), copy_to_numpy(self.row_points_)
        parents, delta = (copy_to_numpy(values)[rows] for values in (self.parent_, self.delta_))
        spacings = copy_to_numpy(self.point_reach_) / REACH_FACTOR
        rank_edges = partial(rank_decision_graph, row_points[parents], delta, spacings)
        return Hierarchy(np.arange(len(rows)), rank_edges)

    def _apply_resolution(self) -> None:
        super()._apply_resolution()
        rows, labels = copy_to_numpy(self.point_rows_), copy_to_numpy(self.point_labels_)
        by_density = np.argsort(-copy_to_numpy(self.log_rho_)[rows], kind="stable")
        firsts = np.unique(labels[by_density], return_index=True)[1][int(labels.min() < 0) :]
        self.centers_ = get_exporter(self.labels_)(rows[by_density[firsts]])
        del self.halo_

    def _validate_parameters(self) -> None:
        super()._validate_parameters()
        noise = Options(("auto", *NOISE_RULES[self.variant]), f" for the {self.variant} variant")
        validate_parameters(
            self, noise=noise, grid_scale=OPTIONAL_POSITIVE, cutoff=OPTIONAL_POSITIVE
        )
        if self.cutoff and self.variant != "published":
            raise ValueError(f"cutoff needs variant='published'; got {self.variant!r}")

    def _get_noise_rule(self) -> str:
        if self.noise != "auto":
            return self.noise
        return "none" if self.n_clusters else NOISE_RULES[self.variant][0]

    def _create_method(self, n_features: int) -> Method:
        footprint = Footprint(N_NEIGHBORS, arrays=160, graph_per_column=6, gathered=90, per_row=33)
        if self.variant == "published":
            footprint = Footprint(RADIUS_NEIGHBOR, arrays=160, graph_per_column=11)
        steps = self._request_graph, self._cluster_graph, self._cluster_matrix
        return Method(footprint, FILL_VALUES, *steps, _link_members)

    def _request_graph(self, points: PointSet) -> GraphRequest:
        if self.variant == "published":
            return GraphRequest(RADIUS_NEIGHBOR)  # only for the radii that `predict` uses
        return GraphRequest(count_neighbors(points), DIMENSION_NEIGHBORS)

    def _cluster_graph(self, graph: NeighborGraph) -> Clustering:
        points = graph.points
        # A single point has no neighbors, which only the published variant supports.
        if self.variant == "refined" and points.n > 1:
            peaks = run_refined(graph, self.n_clusters, self.grid_scale, self._get_noise_rule())
        else:
            if points.n > 1:
                reject_underflow(points, graph.neighbors.distances)
            sample = Sample(points.points, None, points.weights, points.first_rows)
            peaks = self._run_published(points.backend, sample, points.exponent)
        return _build_clustering(points, peaks, points.first_rows, points.weights, points.exponent)

    def _cluster_matrix(
        self, backend: Backend, matrix: Array, weights: Array, rows: Array
    ) -> Clustering:
        n, copy_count = len(matrix), 1 if matrix.dtype == np.float64 else 2  # converted, scaled
        validate_cluster_count(self.n_clusters, n, n)
        backend.require_bytes(copy_count * 8 * n * n, f"A fit of a {n:,}-row matrix", MATRIX_HINT)
        matrix = backend.asarray(matrix, np.float64)
        exponent = find_exponent(matrix)
        sample = Sample(None, scale_by_exponent(matrix, -exponent), weights, rows)
        peaks = self._run_published(backend, sample, exponent)
        return _build_clustering(PointPartitions(backend, n), peaks, rows, weights, exponent)

    def _run_published(self, backend: Backend, sample: Sample, exponent: int) -> Peaks:
        with np.errstate(over="ignore"):
            cutoff = self.cutoff and float(np.ldexp(float(self.cutoff), -exponent))
        noise = self._get_noise_rule()
        return run_published(backend, sample, self.n_clusters, self.grid_scale, cutoff, noise)


def _build_clustering(
    points: PointPartitions, peaks: Peaks, rows: Array, weights: Array, exponent: int
) -> Clustering:
    """`rows` has the first input row of each point. Distances are in units of 2^exponent."""
    attributes = {
        "log_rho_": peaks.graph.log_rho,
        "delta_": points.map_step(_to_input_units, peaks.graph.delta, exponent),
        "parent_": peaks.graph.parent_rows,
        "centers_": points.gather_values(rows, peaks.centers),
        "partition_": peaks.partitions.labels,
        "cutoffs_": _to_input_units(points.backend, peaks.cutoffs, exponent),
        "halo_": peaks.halo,
        "row_points_": points.ids,
        "point_rows_": rows,
        "point_weights_": weights,
    }
    return Clustering(peaks.labels, len(peaks.centers), attributes, ("centers_",))


def _link_members(
    points: PointSet, fitted: dict[str, Any], representatives: Array
) -> dict[str, Any]:
    """A near-duplicate follows its group's representative at distance 0, so it is no center."""
    parents, delta = points.map_step(
        _follow_representatives,
        points.first_rows,
        representatives,
        fitted["parent_"],
        fitted["delta_"],
    )
    return {"parent_": parents, "delta_": delta, "point_rows_": points.first_rows}


def _follow_representatives(
    backend: Backend, rows: Array, representatives: Array, parents: Array, delta: Array
) -> tuple[Array, Array]:
    is_member = rows != representatives
    return backend.xp.where(is_member, representatives, parents), backend.xp.where(
        is_member, 0.0, delta
    )


def _to_input_units(backend: Backend, lengths: Array, exponent: int) -> Array:
    with np.errstate(over="ignore"):
        return scale_by_exponent(lengths, exponent)
