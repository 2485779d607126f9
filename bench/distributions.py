"""Distributions whose cluster count must not depend on the row count.

Each is a function (rng, row_count) -> (X, labels), with -1 for noise.
"""

import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator

from bench.shapes import Labeled

TRIANGLE = np.array([[0, 0], [8, 0], [0, 8]])


def sample_mixture(rng: Generator, row_count: int, centers: Any, scales: Any = 1.0) -> Labeled:
    centers = np.asarray(centers, float)
    labels = rng.permutation(row_count) % len(centers)
    return centers[labels] + rng.normal(size=(row_count, centers.shape[1])) * scales, labels


def sample_pair(rng: Generator, row_count: int, column_count: int, separation: float) -> Labeled:
    return sample_mixture(rng, row_count, np.outer([0, separation], np.eye(column_count)[0]))


def create_grid(center_count: int, spacing: float) -> np.ndarray:
    width = int(np.ceil(center_count**0.5))
    return spacing * np.column_stack(np.divmod(np.arange(center_count), width))


def label_single(X: np.ndarray) -> Labeled:
    return X, np.zeros(len(X), int)


def standardize_columns(X: np.ndarray) -> np.ndarray:
    return (X - X.mean(axis=0)) / X.std(axis=0)


def append_column(sample: Labeled, column: np.ndarray) -> Labeled:
    return standardize_columns(np.column_stack([sample[0], column])), sample[1]


def round_columns(sample: Labeled, columns: list[int]) -> Labeled:
    X, labels = sample
    X[:, columns] = X[:, columns].round()
    return standardize_columns(X), labels


def repeat_rows(rng: Generator, sample: Labeled, counts: Any, jitter: float) -> Labeled:
    X = np.repeat(sample[0], counts, axis=0)
    return X + rng.normal(0, jitter, X.shape), np.repeat(sample[1], counts)


def sample_addresses(rng: Generator, row_count: int) -> Labeled:
    """600 sites in 6 towns, with heavy-tailed visit counts."""
    sites = sample_mixture(rng, 600, create_grid(6, 2.0), 0.02)
    weights = np.minimum(rng.zipf(1.6, 600), 500)
    counts = 1 + rng.multinomial(max(row_count - 600, 0), weights / weights.sum())
    return repeat_rows(rng, sites, counts, 1e-5)


def sample_curves(rng: Generator, row_count: int, locate: Callable, noise: float) -> Labeled:
    """`locate(t, label)` is the complex position at t in [0, 1) on curve 0 or 1."""
    labels = np.arange(row_count) % 2
    positions = locate(rng.random(row_count), labels)
    X = np.column_stack([positions.real, positions.imag])
    return X + rng.normal(0, noise, X.shape), labels


def sample_binary_column(rng: Generator, row_count: int) -> Labeled:
    labels = rng.integers(2, size=row_count)
    return np.column_stack([10.0 * labels, rng.normal(size=row_count)]), labels


def sample_background(rng: Generator, row_count: int) -> Labeled:
    (X, labels), noise_count = sample_mixture(rng, row_count, 2 * TRIANGLE), row_count // 10
    X[:noise_count], labels[:noise_count] = rng.uniform(-12, 28, (noise_count, 2)), -1
    return X, labels


def sample_unequal(rng: Generator, row_count: int) -> Labeled:
    labels = (rng.random(row_count) < 0.15).astype(int)
    return rng.normal(size=(row_count, 2)) + np.outer(labels, [4.5, 0]), labels


Distribution = Callable[[Generator, int], Labeled]

UNIMODAL: dict[str, Distribution] = {
    "elongated": lambda rng, n: label_single(rng.normal(size=(n, 2)) * [10, 1]),
    "correlated": lambda rng, n: label_single(rng.normal(size=(n, 1)) + rng.normal(0, 0.2, (n, 4))),
    "lognormal": lambda rng, n: label_single(rng.lognormal(size=(n, 2))),
    "rectangle": lambda rng, n: label_single(rng.random((n, 2)) * [4, 1]),
    "uniform 1-D": lambda rng, n: label_single(rng.random((n, 1))),
}
QUANTIZED: dict[str, Distribution] = {
    "integer age": lambda rng, n: round_columns(
        sample_mixture(rng, n, [[25, 30], [45, 90], [68, 45]], [3, 5]), [0]
    ),
    "month column": lambda rng, n: append_column(
        sample_mixture(rng, n, TRIANGLE), rng.integers(1, 13, n)
    ),
    "rounded skewed column": lambda rng, n: append_column(
        sample_mixture(rng, n, 3 * TRIANGLE), rng.exponential(0.4, n).round(1)
    ),
    "rounded 1-D": lambda rng, n: round_columns(sample_pair(rng, n, 1, 8), [0]),
    "all integer": lambda rng, n: round_columns(sample_mixture(rng, n, 2 * TRIANGLE, 2), [0, 1]),
    "zero-inflated column": lambda rng, n: append_column(
        sample_mixture(rng, n, TRIANGLE), (rng.lognormal(3, 1, n) * (rng.random(n) < 0.3)).round(2)
    ),
}
NEAR_DUPLICATES: dict[str, Distribution] = {
    "ten copies": lambda rng, n: repeat_rows(rng, sample_mixture(rng, n // 10, TRIANGLE), 10, 1e-4),
    "four copies": lambda rng, n: repeat_rows(
        rng, label_single(rng.normal(size=(n // 4, 3))), 4, 1e-4
    ),
    "addresses": sample_addresses,
}
SHALLOW_VALLEYS: dict[str, Distribution] = {
    "4 sigma, 1-D": lambda rng, n: sample_pair(rng, n, 1, 4),
    "3 sigma, 2-D": lambda rng, n: sample_pair(rng, n, 2, 3),
    "4 sigma, 6-D": lambda rng, n: sample_pair(rng, n, 6, 4),
    "unequal pair": sample_unequal,
    "grid of 9": lambda rng, n: sample_mixture(rng, n, create_grid(9, 3.5)),
    "grid of 25": lambda rng, n: sample_mixture(rng, n, create_grid(25, 4.5)),
}
# What the consistency steps must leave as it is.
CONTROLS: dict[str, Distribution] = {
    "moons": lambda rng, n: sample_curves(
        rng, n, lambda t, c: (1 - 2 * c) * np.exp(1j * np.pi * t) + c * (1 + 0.5j), 0.08
    ),
    "rings": lambda rng, n: sample_curves(
        rng, n, lambda t, c: (1 + c) * np.exp(2j * np.pi * t), 0.1
    ),
    "spirals": lambda rng, n: sample_curves(
        rng, n, lambda t, c: (1 - 2 * c) * (1 + 3 * t) * np.exp(3j * np.pi * t), 0.08
    ),
    "100 rows each": lambda rng, n: sample_mixture(rng, n, create_grid(n // 100, 15)),
    "tight, 100 rows each": lambda rng, n: sample_mixture(rng, n, rng.random((n // 100, 3)), 1e-4),
    "binary column": sample_binary_column,
    "background": sample_background,
}
DISTRIBUTIONS = QUANTIZED | NEAR_DUPLICATES | SHALLOW_VALLEYS | UNIMODAL | CONTROLS


def generate_sample(name: str, row_count: int, seed: int = 0) -> Labeled:
    rng = np.random.default_rng([zlib.crc32(name.encode()), row_count, seed])
    return DISTRIBUTIONS[name](rng, row_count)
