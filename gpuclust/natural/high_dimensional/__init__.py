"""The refined variant for high-dimensional data."""

from gpuclust.natural.high_dimensional.pipeline import cluster_high_dimensional

__all__ = ["cluster_high_dimensional"]
