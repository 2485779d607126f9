"""Tests for a valley in a density along one axis."""

import numpy as np
from scipy.special import betainc

# The probability that a unimodal distribution is called multimodal.
SIGNIFICANCE = 1e-3
HISTOGRAM_BIN_COUNT = 64
WINDOW_WIDTHS = (2, 4, 8, 16)  # in bins
# The fraction at each end of a column that the histogram omits, so that outliers cannot stretch it.
TAIL_FRACTION = 0.005


def compute_valley_p_value(peak_count: np.ndarray, valley_count: np.ndarray) -> np.ndarray:
    """Return the one-sided binomial p-value that two equal windows have the same density."""
    return betainc(np.maximum(peak_count, 1e-9), valley_count + 1, 0.5)


def is_multimodal(values: np.ndarray, totals: np.ndarray) -> bool:
    """Return whether some window has fewer draws than a window on each side of it.

    `values` are sorted and distinct, and `totals` are their draws. Rounding and spikes, such as a
    column's many zeros, do not count as modes.
    """
    if len(values) < 3:
        return False
    totals = np.minimum(totals, np.maximum(np.append(0, totals[:-1]), np.append(totals[1:], 0)))
    cumulative = np.append(0, totals.cumsum())
    # A value stands for the interval that reaches halfway to its nearer neighbor.
    gaps = np.diff(values)
    radii = np.minimum(np.append(np.inf, gaps), np.append(gaps, np.inf)) / 2
    knots = np.c_[values - radii, values + radii].ravel()
    heights = np.c_[cumulative[:-1], cumulative[1:]].ravel()
    ends = np.interp(np.array([TAIL_FRACTION, 1 - TAIL_FRACTION]) * cumulative[-1], heights, knots)
    below = np.interp(np.linspace(ends[0], ends[1], HISTOGRAM_BIN_COUNT + 1), knots, heights)
    for width in WINDOW_WIDTHS:
        counts = below[width:] - below[:-width]
        left = np.maximum.accumulate(counts)[: -2 * width]
        right = np.maximum.accumulate(counts[::-1])[::-1][2 * width :]
        p_value = compute_valley_p_value(np.minimum(left, right), counts[width:-width]).min()
        if p_value * len(WINDOW_WIDTHS) * HISTOGRAM_BIN_COUNT / width < SIGNIFICANCE:
            return True
    return False
