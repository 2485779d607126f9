"""The choice of the clusters to merge in one step of a model path."""

import numpy as np

# A step merges one pair for this many clusters. Larger steps force merges of true classes.
CLUSTERS_PER_MERGE = 8


def select_disjoint_pairs(
    first: np.ndarray, second: np.ndarray, costs: np.ndarray, max_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return up to `max_count` disjoint pairs (first[i], second[i]), greedily by their cost."""
    by_cost = np.argsort(costs, kind="stable")
    pairs, used = [], set[int]()
    for pair in zip(first[by_cost].tolist(), second[by_cost].tolist(), strict=True):
        if used.isdisjoint(pair):
            pairs.append(pair)
            used.update(pair)
            if len(pairs) == max_count:
                break
    targets, sources = np.array(pairs).T
    return targets, sources
