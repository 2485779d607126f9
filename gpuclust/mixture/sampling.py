"""Rows of numbers, and the sample of them on which the mixture is searched."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gpuclust.backend import Array, Backend, is_device_array, with_reference
from gpuclust.io import sources
from gpuclust.latent.columns import find_column_indices, get_column_names
from gpuclust.latent.redundant_columns import find_distinct_columns, find_redundant_columns
from gpuclust.latent.rows import Rows
from gpuclust.latent.sampling import RowSample, draw_sample
from gpuclust.latent.sources import GPU_CHUNKS_AT_ONCE, RowDecoder
from gpuclust.mixture.features import (
    MAX_CONTINUOUS_COLUMNS,
    count_values,
    fit_features,
    has_usable_range,
)
from gpuclust.mixture.path import Sample
from gpuclust.mixture.screening import Screening, find_relevant_columns
from gpuclust.primitives.validation import check_points, fill_masked

# Repeats occur by chance, and are evidence, among this few distinct rows, or if the distinct rows
# occupy more than this fraction of their lattice.
FEW_ROW_COUNT = 16
DENSE_FRACTION = 0.2
# A row counts as at most this many times the median row, unless it has this fraction of the weight.
MAX_WEIGHT_RATIO = 16
POINT_MASS_FRACTION = 0.05


@dataclass
class NumberChunk:
    backend: Backend
    X: Array
    weights: Array | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.X.shape


def _decode_numbers(backend: Backend, chunk: sources.Chunk, names: Any) -> NumberChunk:
    X, present = fill_masked(chunk.X), get_column_names(chunk.X)
    if present and names and present != names:
        find_column_indices(present, names)
        X = X.select(names) if hasattr(type(X), "select") else X[names]
    return NumberChunk(backend, check_points(backend, X, first_row=chunk.first_row, allow_nan=True))


def _estimate_cell_bytes(backend: Backend, X: Any) -> int:
    """Return the bytes for a value's validity flags, and for its copies."""
    is_matrix = getattr(X, "dtype", None) in ("float32", "float64") and hasattr(X, "flags")
    is_in_place = is_matrix and X.flags.c_contiguous and is_device_array(X) == backend.on_gpu
    return 2 if is_in_place else 2 + 8 * GPU_CHUNKS_AT_ONCE


NUMBERS = RowDecoder(_decode_numbers, _estimate_cell_bytes, is_categorical=False)


def _hash_values_reference(X: np.ndarray, columns: np.ndarray) -> np.ndarray:
    hashes = np.zeros(len(X), np.uint64)
    for values in X[:, columns].T.astype(np.float64):
        bits = np.where(np.isnan(values), ~np.uint64(0), (values + 0.0).view(np.uint64))
        hashes = (hashes + (bits ^ (bits >> 32)) + 1) * np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> 29
    return (hashes * np.uint64(0xBF58476D1CE4E5B9) >> 1).astype(np.int64)


@with_reference(_hash_values_reference)
def hash_values(backend: Backend, X: Array, columns: np.ndarray) -> Array:
    hashes, indices = backend.xp.empty(len(X), np.int64), backend.asarray(columns, np.int32)
    backend.launch("hash_values", len(X), X, *X.shape, indices, len(columns), hashes)
    return hashes


def _hash_slice(columns: np.ndarray, chunk: NumberChunk, rows: slice) -> tuple[Array, Array]:
    return chunk.X[rows], hash_values(chunk.backend, chunk.X[rows], columns)


def draw_rows(rows: Rows, columns: np.ndarray, size: int) -> RowSample:
    """Return about `size` rows that are distinct in `columns`. Other columns are arbitrary."""
    return draw_sample(rows, partial(_hash_slice, columns), size, np.float64)


def screen_columns(drawn: RowSample, is_discrete: np.ndarray, size: int) -> Screening:
    """Screen all columns of the sample `drawn`. Constant and redundant ones are not relevant."""
    varying = _find_varying(drawn, np.arange(len(is_discrete)))
    if (continuous_count := np.count_nonzero(~is_discrete[varying])) > MAX_CONTINUOUS_COLUMNS:
        raise ValueError(
            f"X has {continuous_count} continuous columns, and the mixture's limit is "
            f"{MAX_CONTINUOUS_COLUMNS}. Reduce them, or use the natural-core method."
        )
    for column in varying[~is_discrete[varying]]:
        low, high = np.nanmin(drawn.values[:, column]), np.nanmax(drawn.values[:, column])
        if not has_usable_range(low, high):
            raise ValueError(f"Column {column} of X ranges from {low:g} to {high:g}; rescale it")
    columns = np.setdiff1d(varying, _find_redundant(drawn.values, varying[is_discrete[varying]]))
    draws = estimate_draws(drawn, columns, is_discrete, size)
    masks = find_relevant_columns(drawn.values[:, columns], draws, is_discrete[columns])
    return Screening(*(np.isin(np.arange(len(is_discrete)), columns[mask]) for mask in masks))


def draw_relevant_rows(
    rows: Rows, is_discrete: np.ndarray, size: int, n_clusters: int | None
) -> tuple[RowSample, np.ndarray]:
    """Return a sample that depends only on the relevant columns, and those columns.

    If they have fewer than `n_clusters` distinct rows, the continuous columns, or all, are used.
    """
    all_columns = np.arange(len(is_discrete))
    first_drawn = draw_rows(rows, all_columns, size)
    relevant = all_columns[screen_columns(first_drawn, is_discrete, size).is_relevant]
    if not len(relevant) and n_clusters is None:
        return first_drawn, relevant
    for columns in (relevant, all_columns[~is_discrete]):
        if len(columns):
            drawn = (
                first_drawn if len(columns) == len(all_columns) else draw_rows(rows, columns, size)
            )
            if len(drawn.values) >= (n_clusters or 1):
                return drawn, columns
    return first_drawn, all_columns


def build_sample(
    host: Backend, drawn: RowSample, columns: np.ndarray, is_discrete: np.ndarray, size: int
) -> Sample:
    """Return the rows `drawn` with their draws, and the features of those `columns` that vary."""
    columns = _find_varying(drawn, columns)
    draws = estimate_draws(drawn, columns, is_discrete, size)
    continuous, discrete = columns[~is_discrete[columns]], columns[is_discrete[columns]]
    return Sample(
        host, drawn.values, draws, fit_features(drawn.values, draws, continuous, discrete)
    )


def _find_varying(drawn: RowSample, columns: np.ndarray) -> np.ndarray:
    values = drawn.values[:, columns]
    return columns[np.fmin.reduce(values) < np.fmax.reduce(values)]


def _find_redundant(X: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return the discrete `columns` that are recodings or coarser versions of another."""
    if len(columns) < 2:
        return columns[:0]
    # A level's code is the index of its first row, so that recodings become equal.
    uniques = (np.unique(x, return_index=True, return_inverse=True) for x in X.T[columns])
    codes = np.transpose([first_rows[inverse] for _, first_rows, inverse in uniques])
    kept = find_distinct_columns(codes)
    return np.delete(columns, np.delete(kept, find_redundant_columns(codes[:, kept]).columns))


def estimate_draws(
    drawn: RowSample, columns: np.ndarray, is_discrete: np.ndarray, max_total: int
) -> np.ndarray:
    """Return the independent draws that each distinct row stands for.

    Five copies of a random row are not a tight cluster. Unless chance explains the repeats, the
    weights are scaled to Kish's effective sample size.
    """
    weights = drawn.weights.astype(np.float64)
    lattice_size = 1.0
    for column in columns:
        values = count_values(drawn.values[:, column], weights)[0]
        is_counted = is_discrete[column] or len(values) < 2
        lattice_size *= (
            len(values) if is_counted else float(np.ptp(values) / np.diff(values).min() + 1)
        )
    if len(weights) <= FEW_ROW_COUNT and drawn.row_weight:
        draws = weights / drawn.row_weight
    elif len(weights) > DENSE_FRACTION * lattice_size and drawn.row_weight:
        draws = weights / max(drawn.row_weight, math.gcd(*drawn.weights.tolist()))
    else:
        capped = np.minimum(weights, MAX_WEIGHT_RATIO * np.median(weights))
        is_point_mass = (weights > capped) & (weights >= POINT_MASS_FRACTION * weights.sum())
        others = capped[~is_point_mass]
        draws = np.where(is_point_mass, weights, capped) * others.sum() / (others**2).sum()
    return draws * min(1, max_total / draws.sum())
