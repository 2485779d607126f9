"""The result type of both variants."""

from typing import NamedTuple

import numpy as np

from gpuclust.backend import Array, Backend
from gpuclust.graph.hierarchy import LeafTree


class Result(NamedTuple):
    labels: Array  # (n,) int32, in -1..n_labels-1
    n_labels: int
    natural_k: int
    k: int  # the number of neighbors used
    cores: Array  # (m,) int32: each initial cluster's core point
    initial_labels: Array  # (n,) int32, in 0..m-1
    linkage: Array  # (m - 1, 4)
    leaf_tree: LeafTree | None = None  # where the linkage's heights do not rank its merges


def cluster_one_point(backend: Backend) -> Result:
    labels, cores, initial = (backend.xp.zeros(1, np.int32) for _ in range(3))
    return Result(labels, 1, 0, 0, cores, initial, backend.xp.empty((0, 4)))
