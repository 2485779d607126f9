"""The rule by which method="auto" keeps the natural-core method's clusters over the mixture's."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from sklearn.metrics import adjusted_rand_score

from gpuclust.mixture.adequacy import NEIGHBOR_COUNT, compute_likelihood_deficit
from gpuclust.mixture.estimator import DEFAULT_MAX_CLUSTERS
from gpuclust.mixture.model_selection import GENERAL_FAMILY, count_major_clusters, fit_model
from gpuclust.mixture.path import Sample
from gpuclust.mixture.separation import STRICT_TEST, are_separated
from gpuclust.neighbors.public import knn
from gpuclust.tables.strategy import MAX_POINT_DIMENSION

# A deficit is the nats per row by which a kernel estimate beats a mixture on held-out rows.
# Elliptical clusters stay below the first bound. Up to the second, the cause may be that the
# natural-core method has merged a few overlapping groups.
MAX_DEFICIT, CONCLUSIVE_DEFICIT = 0.1, 0.5
MAX_MERGED_GROUP_COUNT = 2
# From this dimension, a kernel estimate is so weak that a right mixture has a far lower deficit.
HIGH_DIMENSION, MAX_DEFICIT_IN_HIGH_DIMENSION = 10, -0.4
# Beyond this many columns a mixture is slow, and is not tried against clear neighborhoods.
MAX_COMPARED_DIMENSION = 32
# Clusters are clear if they cut at most this fraction of the edges that random labels would cut.
MAX_RELATIVE_CUT = 0.12
GRAPH_NEIGHBOR_COUNT = 10
# The adjusted Rand index above which two partitions are a tie.
MIN_AGREEMENT = 0.99

SHAPE_REASON = "the clusters have shapes that a mixture does not fit"
DIMENSION_REASON = "the data is high-dimensional, with clear neighborhoods"


class Comparison:
    """The natural-core method's labels on a sample of complete rows of continuous columns.

    `sizes` are its clusters' sizes in the table. With `wins_ties`, they are kept if the mixture
    agrees with them.
    """

    def __init__(
        self, sample: Sample, labels: np.ndarray, sizes: np.ndarray, wins_ties: bool
    ) -> None:
        self.sample, self.labels, self.wins_ties = sample, labels, wins_ties
        self.major_count = count_major_clusters(sizes) if len(sizes) else 0

    def find_reason(self, fit_mixture: Callable[[], tuple[int, np.ndarray]]) -> str | None:
        """Return why the natural-core clusters are kept, or None if the mixture's are.

        `fit_mixture` returns the mixture's cluster count, and its labels of the sample.
        """
        if self.major_count < 2:
            return None
        if self.major_count > DEFAULT_MAX_CLUSTERS:
            return f"there are more than {DEFAULT_MAX_CLUSTERS} clusters"
        if len(self.labels) <= max(NEIGHBOR_COUNT, self.major_count):  # few rows are complete
            return None
        dimension = self.sample.features.dimension
        if dimension > MAX_COMPARED_DIMENSION and self._is_clear() and self._is_high_dimensional():
            return DIMENSION_REASON
        deficit = self._compute_deficit(self.major_count)
        if deficit > (MAX_DEFICIT if dimension <= MAX_POINT_DIMENSION else CONCLUSIVE_DEFICIT):
            return SHAPE_REASON

        mixture_count, mixture_labels = fit_mixture()
        surplus = mixture_count - self.major_count
        own_deficit = self._compute_deficit(mixture_count) if surplus else deficit
        explains_deficit = 0 < surplus <= MAX_MERGED_GROUP_COUNT and own_deficit <= MAX_DEFICIT
        if own_deficit > CONCLUSIVE_DEFICIT or (deficit > MAX_DEFICIT and not explains_deficit):
            return SHAPE_REASON
        if not self._is_clear():
            return None

        is_sliced = not are_separated(self.sample, mixture_labels)
        if dimension >= HIGH_DIMENSION and mixture_count > 1:
            is_kept = (
                surplus < 0
                or own_deficit > MAX_DEFICIT_IN_HIGH_DIMENSION
                or (is_sliced and self._is_high_dimensional())
            )
            return DIMENSION_REASON if is_kept else None
        # In few dimensions even slices of one cluster cut few edges, so valleys are required.
        is_clustered = self.labels >= 0
        agreement = adjusted_rand_score(self.labels[is_clustered], mixture_labels[is_clustered])
        is_no_better = surplus < 0 or (
            surplus == 0 and (is_sliced or (self.wins_ties and agreement > MIN_AGREEMENT))
        )
        if is_no_better and are_separated(
            self.sample.select_rows(is_clustered), self.labels[is_clustered], STRICT_TEST
        ):
            return "the clusters are separate, and a mixture finds no more"
        is_shape = dimension <= MAX_POINT_DIMENSION and surplus > MAX_MERGED_GROUP_COUNT
        return SHAPE_REASON if is_shape and is_sliced else None

    def _compute_deficit(self, component_count: int) -> float:
        model = fit_model(self.sample, component_count).model
        unshrunk = self.sample.run_em(model.statistics, GENERAL_FAMILY).model
        return compute_likelihood_deficit(self.sample, [model, unshrunk])

    @cached_property
    def _graph(self) -> tuple[np.ndarray, np.ndarray]:
        """The kNN graph. Tied values are dithered, or rounding would cut it into sheets."""
        sample = self.sample
        deviations = np.sqrt(sample.features.get_tie_variances(sample.X))
        points = sample.points + deviations * np.random.default_rng(0).normal(size=deviations.shape)
        return knn(points, GRAPH_NEIGHBOR_COUNT, device="cpu", n_jobs=sample.backend.n_workers)

    def _is_clear(self) -> bool:
        sources, targets = self.labels[:, None], self.labels[self._graph[1]]
        is_cut = (sources != targets)[(sources >= 0) & (targets >= 0)]
        sizes = np.bincount(self.labels + 1)[1:]
        random_fraction = 1 - (sizes**2).sum() / max(sizes.sum() ** 2, 1)
        return bool(is_cut.sum() < MAX_RELATIVE_CUT * random_fraction * len(is_cut))

    def _is_high_dimensional(self) -> bool:
        """Use the maximum-likelihood intrinsic dimension of Levina and Bickel (2004)."""
        distances = np.maximum(self._graph[0], 1e-30)
        return bool(np.log(distances[:, -1:] / distances[:, :-1]).mean() <= 1 / HIGH_DIMENSION)
