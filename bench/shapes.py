"""Generated points, each with its true labels (-1 for noise), in random order."""

import numpy as np
from sklearn.datasets import make_blobs, make_circles, make_moons

Labeled = tuple[np.ndarray, np.ndarray]


def generate_blobs(n: int, dim: int = 2, seed: int = 0, n_blobs: int = 20) -> Labeled:
    """Unit Gaussians, as float32. In low dimensions the box is wider, so that few overlap."""
    half_width = 50 if dim <= 3 else 10
    X, y = make_blobs(
        n, dim, centers=n_blobs, center_box=(-half_width, half_width), random_state=seed
    )
    return X.astype(np.float32), y


def generate_gaussian(n: int, dim: int = 2, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal((n, dim), np.float32)


def generate_manifold(n: int, dim: int, inner_dim: int = 5) -> np.ndarray:
    """A curved manifold of dimension `inner_dim` in `dim` columns, like embeddings."""
    projected = generate_gaussian(n, inner_dim) @ generate_gaussian(inner_dim, dim, seed=1)
    return np.tanh(projected / np.float32(inner_dim**0.5))


def generate_moons(n: int, seed: int = 0) -> Labeled:
    return make_moons(n, noise=0.05, random_state=seed)


def generate_rings(n: int, seed: int = 0) -> Labeled:
    return make_circles(n, noise=0.04, factor=0.5, random_state=seed)


def generate_unequal_blobs(n: int, seed: int = 0) -> Labeled:
    """Five Gaussians whose widths span a factor of 20, and whose sizes a factor of 4."""
    return make_blobs(
        [int(n * fraction) for fraction in (0.1, 0.1, 0.15, 0.25, 0.4)],
        centers=[(0, 0), (5, 1), (1, 9), (14, 12), (22, -4)],
        cluster_std=[0.1, 0.3, 0.6, 1.2, 2.0],
        random_state=seed,
    )


def generate_lattice(size: int, spacing: float, seed: int = 0) -> Labeled:
    """125 unit Gaussians of `size` points each, at the nodes of a cubic lattice."""
    centers = spacing * np.indices((5, 5, 5)).reshape(3, -1).T
    return make_blobs(125 * size, centers=centers, random_state=seed)


def resample_rows(data_set: Labeled, seed: int = 0) -> Labeled:
    """A bootstrap resample: as many rows, drawn with replacement."""
    X, y = data_set
    rows = np.random.default_rng(seed).integers(0, len(X), len(X))
    return X[rows], y[rows]


def add_noise(data_set: Labeled, fraction: float = 0.05, seed: int = 0) -> Labeled:
    """Replaces a fraction of the points by uniform ones in the bounding box."""
    X, y = (values.copy() for values in data_set)
    noise_count = int(fraction * len(X))
    low, high = X.min(axis=0), X.max(axis=0)
    X[:noise_count] = np.random.default_rng(seed).uniform(low, high, (noise_count, X.shape[1]))
    y[:noise_count] = -1
    return X, y
