"""Categorical tables with planted classes."""

from collections.abc import Iterator

import numpy as np


def generate_planted_table(
    n: int,
    k: int,
    m: int,
    *,
    levels: tuple[int, int] = (2, 10),
    signal: float = 0.5,
    irrelevant: float = 0.0,
    imbalance: float = 1.0,
    profiles: bool = False,
    seed: int = 0,
) -> tuple[np.ndarray, np.ndarray]:
    """n rows of m byte codes, and their k classes. Columns are independent within a class.

    A value is its class's level with probability `signal`, else a draw from the column's prior.
    With `profiles`, each class has its own random distribution instead, sharper as `signal` grows.
    The fraction `irrelevant` of the columns is independent of the class. The largest class is
    `imbalance` times the smallest.
    """
    rng = np.random.default_rng(seed)
    sizes = np.geomspace(1, imbalance, k)
    classes = rng.choice(k, n, p=sizes / sizes.sum())
    X = np.zeros((m, n), np.uint8)
    for column, is_relevant in zip(X, rng.permutation(m) >= round(irrelevant * m), strict=True):
        n_levels = rng.integers(*levels, endpoint=True)
        probabilities = np.tile(rng.dirichlet([3] * n_levels), (k, 1))
        if is_relevant and profiles:
            probabilities = rng.dirichlet([(signal**-2 - 1) / n_levels] * n_levels, k)
        elif is_relevant:
            probabilities = (1 - signal) * probabilities + signal * np.eye(n_levels)[
                rng.choice(n_levels, k)
            ]
        draws = rng.random(n, np.float32)
        for bound in probabilities.cumsum(axis=1, dtype=np.float32).T[:-1]:
            column += draws > bound[classes]
    return np.ascontiguousarray(X.T), classes


def generate_planted_suite(seed: int, count: int = 24) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Tables of 2 to 50 classes in random settings, whose classes overlap a little."""
    rng = np.random.default_rng(seed)
    for k in np.resize([2, 3, 4, 5, 6, 7, 10, 12, 15, 20, 30, 50], count).tolist():
        min_column_count = 8 if k <= 7 else 12 if k <= 20 else 20
        m = int(rng.choice([m for m in (8, 12, 20, 32, 50, 100) if m >= min_column_count]))
        levels = [(2, 2), (2, 5), (2, 10), (5, 20), (2, 50)][rng.integers(5)]
        irrelevant = rng.choice([0, 0.25, 0.5])
        capacity = m * (1 - irrelevant) * np.log(np.mean(levels))
        signal = np.sqrt(rng.uniform(0.7, 4) * (1 + np.log(k)) / capacity).clip(0.2, 0.85)
        yield generate_planted_table(
            max(int(rng.choice([500, 1000, 2000, 4000])), 80 * k),
            k,
            m,
            levels=levels,
            signal=signal,
            irrelevant=irrelevant,
            imbalance=rng.choice([1, 4, 15]),
            profiles=rng.random() < 0.5,
            seed=int(rng.integers(2**32)),
        )


def generate_independent_table(
    n: int, m: int, n_levels: int, *, evenness: float = 100, seed: int = 0
) -> np.ndarray:
    """Independent columns. `evenness` is the Dirichlet concentration of their level frequencies."""
    rng = np.random.default_rng(seed)
    probabilities = rng.dirichlet([evenness] * n_levels, m)
    return np.column_stack([rng.choice(n_levels, n, p=p) for p in probabilities])
