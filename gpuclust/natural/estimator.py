"""The scikit-learn estimator for natural-core clustering."""

from functools import partial
from typing import Any

import numpy as np

from gpuclust.backend import Array, Backend
from gpuclust.estimators.method import Clustering, Method, validate_cluster_count
from gpuclust.estimators.points import PointClusterer, copy_to_numpy
from gpuclust.graph.hierarchy import LeafTree
from gpuclust.graph.neighbor_graph import GraphRequest, NeighborGraph
from gpuclust.graph.point_set import PointSet
from gpuclust.graph.resolution import Hierarchy, rank_linkage
from gpuclust.natural.local_statistics import MAX_K, MAX_K_ON_CURVE, request_refined_graph
from gpuclust.natural.neighborhoods import MAX_NATURAL_K
from gpuclust.natural.published import cluster_published
from gpuclust.natural.refined import cluster_refined
from gpuclust.natural.result import Result, cluster_one_point
from gpuclust.natural.spaces import CoordinateSpace, MatrixSpace
from gpuclust.partitioned.fit import FROM_NEAREST
from gpuclust.partitioned.memory import Footprint
from gpuclust.primitives.scaling import scale_by_exponent


class NaturalClustering(PointClusterer):
    """Clusters of any shape, grown from natural cores and chosen by a validity score.

    Parameters
    ----------
    n_clusters : int, default=None
        The exact number of clusters; no row is then noise. None selects the number.
    variant : {"refined", "published"}, default="refined"
        "published" follows the steps of the patent as written.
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
    natural_k_ : int
        The natural K.
    n_neighbors_ : int
        The neighborhood size, which the refined variant sets above `natural_k_`.
    core_indices_ : array of shape (m,)
        The row of X that is the core of each of the m initial clusters.
    initial_labels_ : array of shape (n_samples,)
        The initial cluster of each row; -1 for a row of weight 0.
    linkage_ : array of shape (m - 1, 4)
        The dendrogram of the initial clusters, in SciPy's format.
    points_, point_labels_, point_reach_ : arrays of length n_points
        The distinct training rows, their labels and their radii, which `predict` uses.
    neighbor_recall_ : float
        The estimated recall of the search. Only with neighbors="approximate".
    sample_fit_ : NaturalClustering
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
    >>> from gpuclust import NaturalClustering
    >>> X, _ = make_blobs(600, centers=[(0, 0), (15, 0), (0, 15)], random_state=0)
    >>> model = NaturalClustering().fit(X)
    >>> model.n_clusters_
    3
    >>> model.predict([[500.0, 500.0]]).tolist()
    [-1]
    """

    initial_labels_: Any
    linkage_: Any

    def __init__(
        self,
        n_clusters: int | None = None,
        *,
        variant: str = "refined",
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
        self.resolution = resolution
        self.metric = metric
        self.neighbors = neighbors
        self.sample_size = sample_size
        self.max_memory = max_memory
        self.device = device
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _create_method(self, n_features: int) -> Method:
        k = MAX_K_ON_CURVE if n_features == 1 else MAX_K
        footprint = Footprint(k, arrays=65, graph_per_column=16, gathered=45, per_row=8)
        if self.variant == "published":
            footprint = Footprint(MAX_NATURAL_K, arrays=50, graph_per_column=90)
        fill_values = {"labels_": FROM_NEAREST, "initial_labels_": -1}
        if self.variant == "refined":
            fill_values["row_points_"] = FROM_NEAREST
        steps = self._request_graph, self._cluster_graph, self._cluster_matrix
        return Method(footprint, fill_values, *steps)

    def _request_graph(self, points: PointSet) -> GraphRequest:
        is_refined = self.variant == "refined"
        return request_refined_graph(points) if is_refined else GraphRequest(MAX_NATURAL_K)

    def _cluster_graph(self, graph: NeighborGraph) -> Clustering:
        backend, points = graph.points.backend, graph.points
        if points.n == 1:
            result = cluster_one_point(backend)._replace(
                labels=points.ids, initial_labels=points.ids
            )
        elif self.variant == "published":
            result = cluster_published(backend, CoordinateSpace(graph), self.n_clusters)
        else:
            result = cluster_refined(backend, graph, self.n_clusters)
            with np.errstate(over="ignore"):
                heights = scale_by_exponent(result.linkage[:, 2], points.exponent)
            result.linkage[:, 2] = backend.xp.minimum(heights, np.finfo(np.float64).max)
        attributes = _get_attributes(result, points.gather_values(points.first_rows, result.cores))
        if self.variant == "refined":
            attributes |= {"row_points_": points.ids, "point_weights_": points.weights}
        if result.leaf_tree:
            attributes["leaf_tree_"] = result.leaf_tree._asdict()
        return Clustering(result.labels, result.n_labels, attributes)

    def _get_hierarchy(self) -> Hierarchy:
        initial_labels, row_points = map(copy_to_numpy, (self.initial_labels_, self.row_points_))
        leaves, is_fitted = np.empty(len(self.point_labels_), np.int32), initial_labels >= 0
        leaves[row_points[is_fitted]] = initial_labels[is_fitted]
        if hasattr(self, "leaf_tree_"):
            return Hierarchy(leaves, lambda leaf_weights: LeafTree(**self.leaf_tree_))
        return Hierarchy(leaves, partial(rank_linkage, copy_to_numpy(self.linkage_)))

    def _cluster_matrix(
        self, backend: Backend, matrix: Array, weights: Array, rows: Array
    ) -> Clustering:
        space, result = MatrixSpace(backend, matrix, weights), cluster_one_point(backend)
        validate_cluster_count(self.n_clusters, space.n, len(matrix))
        if space.n > 1:
            result = cluster_published(backend, space, self.n_clusters)
        attributes = _get_attributes(result, rows.take(space.first_rows.take(result.cores)))
        attributes["initial_labels_"] = result.initial_labels.take(space.inverse)
        return Clustering(result.labels.take(space.inverse), result.n_labels, attributes)


def _get_attributes(result: Result, core_rows: Array) -> dict[str, Any]:
    return {
        "natural_k_": result.natural_k,
        "n_neighbors_": result.k,
        "core_indices_": core_rows,
        "initial_labels_": result.initial_labels,
        "linkage_": result.linkage,
    }
