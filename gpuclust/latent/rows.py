"""Chunked access to the rows of a fit.

Every pass returns a small, order-independent aggregate (integer counts, or rows selected by hash),
so results do not depend on the chunking.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np

from gpuclust.backend import Array, Backend

T = TypeVar("T")

# Maximum sum of weights; leaves 20 bits of an int64 for multiplication by a truncated hash.
MAX_TOTAL_WEIGHT = 2**42


@dataclass(frozen=True)
class Weighting:
    """How `sample_weight` maps to the integer weights that the passes accumulate."""

    counts_copies: bool = True  # the weights are the unscaled integer sample_weight
    unit_weight: int = 1  # a level with at most this integer weight counts as seen once


class Rows(Protocol):
    """A step receives the chunks of the method's `RowDecoder`."""

    weighting: Weighting
    names: list[Any] | None  # column names of a data frame
    n_columns: int

    def map_chunks(self, step: Callable[[Any], T]) -> Iterable[T]:
        """Yield the result of `step` on each non-empty chunk, in order."""

    def map_rows(self, step: Callable[[Any], Array], dtype: type, *row_shape: int) -> Array:
        """Concatenate the results of `step`, which returns an array of `row_shape` per row."""


def quantize_weights(backend: Backend, weights: Array | None) -> tuple[Array | None, Weighting]:
    """Convert `weights` to int64. Non-integer weights are scaled and rounded up."""
    if weights is None:
        return None, Weighting()
    xp, max_weight = backend.xp, float(weights.max())
    is_integer = max_weight <= MAX_TOTAL_WEIGHT and bool((weights == xp.rint(weights)).all())
    if is_integer and float(weights.sum()) <= MAX_TOTAL_WEIGHT:
        return weights.astype(np.int64), Weighting()
    steps = MAX_TOTAL_WEIGHT >> len(weights).bit_length()
    integers = xp.ceil(weights / max_weight * steps).astype(np.int64)
    mean = math.ceil(int(integers.sum()) / int(xp.count_nonzero(integers)))
    return integers, Weighting(False, mean)


def sum_by_key(xp: Any, keys: Array, weights: Array | None) -> tuple[Array, Array]:
    """Return the sorted distinct `keys` with positive total weight, and those totals."""
    if weights is None:
        return xp.unique(keys, return_counts=True)
    keys, inverse = xp.unique(keys, return_inverse=True)
    totals = xp.zeros(len(keys), np.int64)
    xp.add.at(totals, inverse, weights)
    has_weight = totals > 0
    return keys[has_weight], totals[has_weight]
