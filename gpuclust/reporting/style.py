"""Axes, colors and point rendering, shared by the plots."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array

# Tableau 10, with navy in place of gray, which is reserved for noise.
PALETTE = (
    *("#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd"),
    *("#8c564b", "#e377c2", "#bcbd22", "#17becf", "#393b79"),
)
GRAY, BLACK = "#a6a6a6", "#222222"
# Above this many points, markers overlap, so a density image is drawn instead.
MAX_MARKERS = 20_000
IMAGE_WIDTH_PIXELS = 420


def get_axes(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def label_axes(ax: Axes, title: str, x: str, y: str) -> None:
    """Set the title and labels, without math parsing ("$") or control characters (invalid SVG)."""
    x, y = ("".join(c if c.isprintable() else " " for c in name) for name in (x, y))
    ax.set_title(title, loc="left", parse_math=False)
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)


def assign_colors(centers: np.ndarray) -> np.ndarray:
    """Return RGBA per cluster, then for noise. Clusters of one color are kept far apart."""
    color_indices = np.arange(len(centers)) % len(PALETTE)
    for cluster in range(len(PALETTE), min(len(centers), MAX_MARKERS // 10)):
        distances = np.hypot(*(centers[:cluster] - centers[cluster]).T)
        min_distances = np.full(len(PALETTE), np.inf)
        np.minimum.at(min_distances, color_indices[:cluster], distances)
        color_indices[cluster] = min_distances.argmax()
    return to_rgba_array([*PALETTE, GRAY])[np.append(color_indices, len(PALETTE))]


def draw_points(ax: Axes, xy: np.ndarray, labels: np.ndarray, colors: np.ndarray) -> Any:
    """Draw markers or, above `MAX_MARKERS`, an image with hue by label and opacity by density."""
    if len(xy) <= MAX_MARKERS:
        order = np.random.default_rng(0).permutation(len(xy))  # no cluster is always on top
        area = float(np.clip(12_000 / max(len(xy), 1), 3, 24))
        return ax.scatter(
            xy[order, 0], xy[order, 1], area, colors[labels[order]], lw=0, rasterized=True
        )

    low, span = xy.min(axis=0), np.ptp(xy, axis=0)
    span = np.where(span > 0, span, 1)
    fraction = span / span.max() if ax.get_aspect() == 1 else np.array([1, 0.7])
    shape = np.maximum(IMAGE_WIDTH_PIXELS * fraction, 8).astype(np.int64)
    cell = np.minimum((xy - low) / span * shape, shape - 1).astype(np.int64)
    pixel = cell[:, 1] * shape[0] + cell[:, 0]
    counts = np.bincount(pixel, minlength=shape.prod())
    hues = [np.bincount(pixel, channel[labels], len(counts)) for channel in colors.T[:3]]
    opacity = (counts > 0) * (0.3 + 0.7 * np.log1p(counts) / np.log1p(counts.max()))
    image = np.column_stack([*(hues / np.maximum(counts, 1)), opacity]).clip(0, 1)
    return ax.imshow(
        image.reshape(shape[1], shape[0], 4),
        origin="lower",
        extent=(low[0], low[0] + span[0], low[1], low[1] + span[1]),
        aspect=ax.get_aspect(),
    )
