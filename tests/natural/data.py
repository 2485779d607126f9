"""Inputs that the tests of natural-core clustering share."""

import numpy as np


def make_separated_blobs(sizes, dim=2, gap=12.0, seed=0):
    """Unit Gaussians along the first axis, and each row's blob."""
    blob = np.repeat(np.arange(len(sizes)), sizes)
    X = np.random.default_rng(seed).normal(size=(len(blob), dim))
    X[:, 0] += gap * blob
    return X, blob


def is_same_partition(a, b):
    return len(set(zip(a, b, strict=True))) == len(set(a)) == len(set(b))
