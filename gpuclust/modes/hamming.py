"""Step 1: Hamming distances between rows of codes, on bit planes."""

from typing import Any

import numpy as np

from gpuclust.backend import Array, Backend, get_exporter, select_backend, with_reference
from gpuclust.latent.columns import get_column_names
from gpuclust.modes.codebook import build_initial_codebook, count_levels
from gpuclust.modes.columns import read_columns
from gpuclust.primitives.validation import prepare_input

TILE = 32  # as in kernels/modes/hamming.cu
WORD = 32
NO_PRECEDING_ROW = 2**30


def hamming_matrix(
    X: Any, Y: Any = None, *, device: str = "auto", n_jobs: int | None = None
) -> Any:
    """Compute pairwise Hamming distances: the number of columns in which two rows differ.

    Parameters
    ----------
    X : array or data frame of shape (n_rows_x, n_columns)
        Categorical data. A missing value equals only another missing value.
    Y : array or data frame of shape (n_rows_y, n_columns), optional
        Defaults to X. Two data frames are aligned by column name.
    device : {"auto", "cuda", "cpu", "numpy"}, default="auto"
        Compute backend.
    n_jobs : int, optional
        Number of CPU threads; all cores by default.

    Returns
    -------
    distances : int32 array of shape (n_rows_x, n_rows_y)

    Examples
    --------
    >>> from gpuclust import hamming_matrix
    >>> hamming_matrix([["a", "x"], ["a", "y"]]).tolist()
    [[0, 1], [1, 0]]
    """
    X, Y = prepare_input(X), prepare_input(Y)
    backend = select_backend(device, X, n_jobs)
    left = read_columns(backend, X)
    right = left if Y is None else read_columns(backend, Y, get_column_names(X))
    if len(right.levels) != len(left.levels):
        raise ValueError(f"X has {len(left.levels)} columns, but Y has {len(right.levels)}")
    backend.require_bytes(
        4 * left.n_rows * right.n_rows,
        f"A {left.n_rows:,} x {right.n_rows:,} matrix",
        "Pass the rows of X in batches.",
    )
    # A level that occurs only in Y gets the unseen code, which matches no row of X.
    levels = count_levels(backend, left, None)
    codebook = build_initial_codebook(levels, [0] * len(levels))
    queries = codebook.encode_columns(backend, left)
    rows = queries if Y is None else codebook.encode_columns(backend, right)
    return get_exporter(X)(compute_hamming_distances(backend, queries, rows))


def _pack_bit_planes(backend: Backend, codes: Array, n_planes: int | None = None) -> Array:
    n, n_columns = codes.shape
    n_planes = n_planes or _count_planes(codes)
    stride = -(-n // TILE) * TILE
    planes = backend.xp.zeros((-(-n_columns // WORD), n_planes, stride), np.uint32)
    backend.launch("pack_planes", n, codes, n, n_columns, n_planes, stride, planes)
    return planes


def _count_planes(codes: Array) -> int:
    return max(1, int(codes.max()).bit_length())


def _compute_distances_reference(queries: Any, rows: Any) -> np.ndarray:
    return np.array([(rows != query).sum(axis=1) for query in queries], np.int32)


@with_reference(_compute_distances_reference)
def compute_hamming_distances(backend: Backend, queries: Array, rows: Array) -> Array:
    n_planes = max(_count_planes(queries), _count_planes(rows))
    left, right = (_pack_bit_planes(backend, codes, n_planes) for codes in (queries, rows))
    distances = backend.xp.empty((len(queries), len(rows)), np.int32)
    backend.launch(
        "compute_hamming_distances", len(queries) * right.shape[2] // TILE, left,
        len(queries), left.shape[2], right, len(rows), right.shape[2], len(left), n_planes,
        distances,
    )  # fmt: skip
    return distances


def _compute_histograms_reference(codes: Any, weights: Any) -> np.ndarray:
    histograms = np.zeros((len(codes), codes.shape[1] + 1), np.int64)
    for histogram, row in zip(histograms, codes, strict=True):
        np.add.at(histogram, (codes != row).sum(axis=1), weights)
    return histograms


@with_reference(_compute_histograms_reference)
def compute_distance_histograms(backend: Backend, codes: Array, weights: Array) -> Array:
    """Return histograms[i, d], the weight of the rows at distance d from row i, including i."""
    xp, (n, n_columns) = backend.xp, codes.shape
    planes = _pack_bit_planes(backend, codes)
    n_words, n_planes, stride = planes.shape
    padded_weights = xp.zeros(stride, np.int64)
    padded_weights[:n] = weights
    histograms = xp.zeros((n, n_columns + 1), np.int64)
    backend.launch(
        "compute_distance_histograms", n, planes, n, stride, n_words, n_planes, padded_weights,
        n_columns + 1, histograms,
    )  # fmt: skip
    return histograms


def _find_nearest_preceding_reference(codes: Any) -> np.ndarray:
    distances = ((codes[:i] != row).sum(axis=1) for i, row in enumerate(codes))
    return np.array([row.min(initial=NO_PRECEDING_ROW) for row in distances], np.int32)


@with_reference(_find_nearest_preceding_reference)
def find_nearest_preceding(backend: Backend, codes: Array) -> Array:
    """Return each row's minimum distance to any preceding row."""
    n, planes = len(codes), _pack_bit_planes(backend, codes)
    n_words, n_planes, stride = planes.shape
    nearest = backend.xp.empty(n, np.int32)
    backend.launch("find_nearest_preceding", n, planes, n, stride, n_words, n_planes, nearest)
    return nearest
