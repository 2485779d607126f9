"""Generated tables for the mixture: single clusters of many shapes, and overlapping groups."""

from collections.abc import Callable

import numpy as np

Table = dict[str, np.ndarray]
Generator = Callable[[np.random.Generator, tuple[int, int]], np.ndarray]


def _draw_factor(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    return rng.normal(size=(shape[0], 1))


def _draw_gaussian(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    return _draw_factor(rng, shape) + 0.2 * rng.normal(size=shape)


def _draw_log_normal(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    return np.exp(0.7 * _draw_factor(rng, shape) + 0.7 * rng.normal(size=shape))


def _draw_student_t(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    scales = np.sqrt(rng.chisquare(3, (shape[0], 1)) / 3)
    return (_draw_factor(rng, shape) + rng.normal(size=shape)) / scales


def _draw_independent(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    n = shape[0]
    marginals = [
        lambda: rng.normal(size=n),
        lambda: rng.exponential(size=n),
        lambda: rng.poisson(9, n),
        lambda: rng.random(n),
    ]
    return np.column_stack([marginals[index % 4]() for index in range(shape[1])])


def _draw_disc(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    directions = rng.normal(size=shape)
    radii = rng.random((shape[0], 1)) ** (1 / shape[1])
    return radii * directions / np.linalg.norm(directions, axis=1, keepdims=True)


def _draw_rotated_cube(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    return rng.random(shape) @ np.linalg.qr(rng.normal(size=(shape[1], shape[1])))[0]


def _draw_repeated_rows(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    return np.repeat(_draw_gaussian(rng, (shape[0] // 5, shape[1])), 5, axis=0)


SINGLE_CLUSTERS: dict[str, Generator] = {
    "correlated Gaussian": _draw_gaussian,
    "uniform cube": lambda rng, shape: rng.random(shape),
    "log-normal": _draw_log_normal,
    "Student-t": _draw_student_t,
    "independent mixed columns": _draw_independent,
    "disc": _draw_disc,
    "rotated cube": _draw_rotated_cube,
    "repeated rows": _draw_repeated_rows,
}


def build_table(X: np.ndarray) -> Table:
    return {f"column_{index}": values for index, values in enumerate(X.T)}


def generate_single_cluster(name: str, row_count: int, dimension: int, seed: int) -> Table:
    rng = np.random.default_rng([seed, row_count, dimension])
    table = build_table(SINGLE_CLUSTERS[name](rng, (row_count, dimension)))
    if name == "independent mixed columns":
        table |= {f"category_{n}": rng.choice(list("abcde")[:n], row_count) for n in (2, 3, 5)}
    return table


def generate_groups(
    row_count: int, group_count: int, dimension: int, distance: float, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Return unit Gaussians whose centers are all `distance` apart, and each row's group."""
    rng = np.random.default_rng(seed)
    groups = rng.integers(group_count, size=row_count)
    rotation = np.linalg.qr(rng.normal(size=(dimension, dimension)))[0]
    centers = distance / np.sqrt(2) * rotation[:group_count]
    return centers[groups] + rng.normal(size=(row_count, dimension)), groups
