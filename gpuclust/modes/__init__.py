"""Clustering of categorical data: AutoKModes, and the Hamming distances that it starts from."""

from gpuclust.modes.estimator import AutoKModes
from gpuclust.modes.hamming import hamming_matrix

__all__ = ["AutoKModes", "hamming_matrix"]
