"""Hard partitions from which EM starts."""

from collections.abc import Iterator

import numpy as np
from scipy.spatial.distance import cdist

# The decision graph only proposes seeds, so this many rows are enough, or this many for each seed.
MIN_CANDIDATE_COUNT, CANDIDATES_PER_SEED = 512, 16
K_MEANS_ITERATIONS = 5


def generate_partitions(
    points: np.ndarray, draws: np.ndarray, seed_count: int
) -> Iterator[np.ndarray]:
    """Yield k-means labels from at most `seed_count` seeds, and again after each Ward merge."""
    centers = select_seeds(points, seed_count)
    while True:
        for _ in range(K_MEANS_ITERATIONS):
            nearest = ((centers**2).sum(axis=1) - 2 * points @ centers.T).argmin(axis=1)
            is_used = np.bincount(nearest) > 0
            labels = (is_used.cumsum() - 1)[nearest]
            masses = (np.arange(is_used.sum())[:, None] == labels) * draws
            sizes = masses.sum(axis=1)
            centers = masses @ points / sizes[:, None]
        yield labels
        costs = cdist(centers, centers, "sqeuclidean") / (1 / sizes + 1 / sizes[:, None])
        np.fill_diagonal(costs, np.inf)
        pair = list(divmod(costs.argmin(), len(centers)))
        union = np.average(centers[pair], axis=0, weights=sizes[pair])
        centers = np.vstack([np.delete(centers, pair, axis=0), union])


def select_seeds(points: np.ndarray, seed_count: int) -> np.ndarray:
    """Return the points that are dense and far from any denser point: the decision graph's best."""
    candidates = points[: max(MIN_CANDIDATE_COUNT, CANDIDATES_PER_SEED * seed_count)]
    distances = cdist(candidates, candidates, "sqeuclidean")
    neighbor_count = min(max(3, len(candidates) // 100), len(candidates) - 1)
    radii = np.partition(distances, neighbor_count)[:, : neighbor_count + 1].sum(axis=1) + 1e-12
    ranks = np.argsort(np.argsort(radii, kind="stable"))
    separations = np.where(ranks < ranks[:, None], distances, np.inf).min(axis=1)
    return candidates[np.argsort(-separations / radii, kind="stable")[:seed_count]]
