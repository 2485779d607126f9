"""Detect redundant columns.

The model assumes conditional independence within a cluster, so a duplicated column would split
clusters along its levels. Duplicates, recodings and coarsenings are excluded.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

# Row pairs sampled to estimate dependence, and the minimum expected disagreements among them.
N_PAIRS = 4096
MIN_DISAGREEMENTS = 32
# A column with fewer agreeing pairs gets pairs of its own.
MIN_AGREEMENTS = 128
# Minimum Goodman-Kruskal tau at which a column is a redundancy candidate.
MIN_TAU = 0.5
# A larger group of mutually dependent columns is treated as a latent factor and kept, except
# for coarsenings: columns that another determines with this tau, and not the reverse.
MAX_GROUP_SIZE, MIN_NESTED_TAU = 3, 0.98
# Comparison is quadratic in the columns, and above this count one duplicate has little effect.
MAX_COMPARED_COLUMNS = 1024


class RedundantColumns(NamedTuple):
    columns: np.ndarray
    sources: np.ndarray


def find_distinct_columns(codes: np.ndarray) -> np.ndarray:
    """Return the indices of the non-constant columns of `codes`, without exact duplicates.

    Codes are invariant to renaming levels, so a recoded column is an exact duplicate.
    """
    first: dict[bytes, int] = {}
    for position in np.flatnonzero((codes != codes[0]).any(axis=0)).tolist():
        first.setdefault(codes[:, position].tobytes(), position)
    return np.array(list(first.values()), np.int64)


def find_redundant_columns(codes: np.ndarray) -> RedundantColumns:
    """Return the columns of `codes` that a higher-cardinality column predicts with Goodman-Kruskal
    tau >= MIN_TAU. The result ignores cluster labels.
    """
    n_columns = codes.shape[1]
    if n_columns > MAX_COMPARED_COLUMNS:
        return RedundantColumns(np.empty(0, int), np.empty(0, int))
    tau, agreement = _estimate_tau(codes, np.zeros(len(codes), np.int32))
    rank = np.argsort(np.argsort(agreement, kind="stable"))
    is_strong = (tau >= MIN_TAU) & (rank[:, None] < rank)
    columns = np.flatnonzero(is_strong.any(axis=0))
    if len(columns):
        groups = connected_components(is_strong, directed=False)[1]
        is_nested = (is_strong & (tau >= MIN_NESTED_TAU) & (tau.T < MIN_TAU)).any(axis=0)
        is_small_group = np.bincount(groups, ~is_nested)[groups] <= MAX_GROUP_SIZE
        columns = columns[(is_small_group | is_nested)[columns]]
    return RedundantColumns(columns, (tau * is_strong)[:, columns].argmax(axis=0))


def confirm_redundant_columns(
    codes: np.ndarray, candidates: RedundantColumns, labels: np.ndarray
) -> np.ndarray:
    """Return the `candidates` whose tau is also >= MIN_TAU within the clusters `labels`."""
    tau = _estimate_tau(codes, labels)[0]
    return candidates.columns[tau[candidates.sources, candidates.columns] >= MIN_TAU]


def _estimate_tau(codes: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return Goodman-Kruskal tau within the clusters `labels`, and each column's agreement rate.

    tau[a, b] is the reduction in b's disagreements given that a agrees.
    """
    agrees = _sample_agreements(codes, labels).astype(np.float32)  # sums of 0 and 1 are exact
    both = agrees.T @ agrees
    agreement = both.diagonal() / max(len(agrees), 1)
    # Random pairs seldom agree in a column of many levels, so rows are also paired by its level.
    for column in np.flatnonzero(both.diagonal() < MIN_AGREEMENTS):
        keys = labels[:N_PAIRS] * (int(codes[:, column].max()) + 1) + codes[
            :N_PAIRS, column
        ].astype(np.int64)
        order = np.argsort(keys, kind="stable")
        is_pair = np.diff(keys[order]) == 0
        if is_pair.sum() > both[column, column]:
            both[column] = (codes[order[:-1][is_pair]] == codes[order[1:][is_pair]]).sum(axis=0)
    n_agree = both.diagonal()[:, None]
    expected = n_agree * (1 - agreement)
    tau = np.where(expected >= MIN_DISAGREEMENTS, 1 - (n_agree - both) / np.maximum(expected, 1), 0)
    return tau, agreement


def _sample_agreements(codes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return a boolean (n_pairs, n_columns) agreement matrix for row pairs with equal labels."""
    n = min(len(codes), N_PAIRS)
    order = np.argsort(labels[:n], kind="stable")  # rows are in hash order, which is pseudorandom
    shifts = np.arange(1, min(N_PAIRS // n, n // 2) + 1)[:, None]
    first, second = np.tile(order, len(shifts)), order[(np.arange(n) + shifts).ravel() % n]
    same_cluster = labels[first] == labels[second]
    return codes[first[same_cluster]] == codes[second[same_cluster]]
