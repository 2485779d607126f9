"""The scatter plot of the clusters. More than two columns are projected to two."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from scipy import sparse

from gpuclust.io import parsing
from gpuclust.io.frames import convert_to_table
from gpuclust.mixture import MixtureClustering
from gpuclust.primitives.validation import prepare_input
from gpuclust.reporting.style import BLACK, GRAY, assign_colors, draw_points, get_axes, label_axes
from gpuclust.selection.scoring import check_host_labels
from gpuclust.tables.encoding import MAX_LEVEL_AXES, SAME_UNIT_RATIO, TAIL_FRACTION
from gpuclust.tables.explanation import sample_by_cluster

# The number of cells sampled to estimate the principal components.
PROJECTION_CELLS = 2_000_000
MAX_NUMBERED_CLUSTERS = 40
# Points beyond this multiple of the central range are omitted, so outliers do not set the scale.
VIEW_MARGIN = 3.0
# Categorical rows often coincide. They are jittered by this fraction of the standard deviation.
JITTER = 0.03


class Projection(NamedTuple):
    xy: np.ndarray
    x_name: str
    y_name: str


def plot_clusters(X: Any, clustering: Any, ax: Axes | None = None) -> Axes:
    """Plot the rows of `X` in the colors of their clusters, with noise in gray.

    More than two columns are projected onto two principal components. More than 20,000 rows are
    drawn as a density image.

    Parameters
    ----------
    X : array-like or table of shape (n_rows, n_columns)
        The rows to draw.
    clustering : estimator or array-like of shape (n_rows,)
        An estimator that was fitted on `X`, or integer labels. A negative label is noise.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. Defaults to those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from sklearn.datasets import make_blobs
    >>> X, labels = make_blobs(300, random_state=1)
    >>> plot_clusters(X, labels, ax=Figure().subplots()).get_title("left")
    '3 clusters, 300 rows'
    """
    labels = check_host_labels(getattr(clustering, "labels_", clustering))
    projection = _project_input(X, clustering)
    if labels.shape != (len(projection.xy),) or labels.dtype.kind not in "iu":
        raise ValueError(f"expected one integer label for each of the {len(projection.xy)} rows")
    labels = np.maximum(labels.astype(np.int64), -1)
    n_rows, n_noise = len(labels), int(np.count_nonzero(labels < 0))
    is_shown = _is_in_view(projection.xy, labels)
    xy, shown_labels = projection.xy[is_shown], labels[is_shown]

    ax = get_axes(ax)
    spans = np.ptp(xy, axis=0)
    if projection.y_name and spans.max() <= SAME_UNIT_RATIO * spans.min():
        ax.set_aspect("equal")
    positions = _find_label_positions(xy, shown_labels)
    centers = np.zeros((labels.max() + 1, 2))
    centers[list(positions)] = np.reshape(list(positions.values()), (-1, 2))
    draw_points(ax, xy, shown_labels, assign_colors(centers))
    box = {"boxstyle": "round,pad=0.2", "facecolor": "white", "edgecolor": BLACK, "linewidth": 0.5}
    for label, (x, y) in list(positions.items())[:MAX_NUMBERED_CLUSTERS]:
        ax.text(x, y, str(label), ha="center", va="center", fontsize=8, color=BLACK, bbox=box)
    if n_noise:
        marker = Line2D([], [], color=GRAY, marker="o", linestyle="")
        style: Any = {"loc": "lower right", "bbox_to_anchor": (1, 1), "borderaxespad": 0}
        ax.legend([marker], [f"{n_noise:,} in no cluster"], frameon=False, handletextpad=0, **style)

    k = np.count_nonzero(np.bincount(labels + 1)[1:])
    hidden = f" ({n_rows - len(xy):,} off the plot)" if len(xy) < n_rows else ""
    title = f"{k:,} cluster{'s' * int(k != 1)}, {n_rows:,} rows{hidden}"
    label_axes(ax, title, projection.x_name, projection.y_name)
    if not projection.y_name:
        ax.set_yticks([])
    return ax


def _project_input(X: Any, clustering: Any) -> Projection:
    if hasattr(clustering, "encoder_"):
        matrix, encoder = clustering.encode(X), clustering.encoder_
        if clustering.method_ == "modes":
            return _project_codes(list(matrix.T))
        is_numeric = all(c.role == "number" for c in clustering.fitted_columns())
        if clustering.method_ == "mixture":
            return _project_mixture(
                matrix, clustering.estimator_, encoder.names if is_numeric else None
            )
        if len(encoder.names) == 2 and getattr(encoder, "latitude_names", None):
            x, y, z = matrix.T
            angles = np.degrees(np.c_[np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))])
            return Projection(angles, *next(iter(encoder.latitude_names.items())))
        if is_numeric and matrix.shape[1] <= 2:
            return _project_points(matrix * encoder.divisors, encoder.names)
        return _project_points(matrix, None)

    table = convert_to_table(prepare_input(X))
    columns = [parsing.normalize_type(column) for column in table.columns]
    if hasattr(clustering, "categories_") or not all(parsing.is_number(c.type) for c in columns):
        return _project_codes([parsing.read_levels(column, [])[1] for column in columns])
    names = table.column_names
    points = np.column_stack([parsing.read_numbers(name, table[name], []) for name in names])
    if isinstance(clustering, MixtureClustering):
        return _project_mixture(points, clustering, names)
    return _project_points(points, names if len(names) <= 2 else None)


def _project_mixture(
    X: np.ndarray, mixture: MixtureClustering, names: list[str] | None
) -> Projection:
    """Project the features that the mixture uses. A missing value is drawn at the center."""
    features = mixture._build_classifier().features
    if features.dimension and not (names and len(names) <= 2):
        return _project_points(np.nan_to_num(features.standardize_rows(X)), None)
    if features.discrete_count and not features.dimension:
        return _project_codes(list(features.find_known_values(X).T + 1))
    centers = np.ma.median(np.ma.masked_invalid(X), axis=0).filled(0)
    return _project_points(np.where(np.isnan(X), centers, X), names if X.shape[1] <= 2 else None)


def _project_points(points: np.ndarray, names: list[str] | None) -> Projection:
    if points.shape[1] == 1:
        heights = np.random.default_rng(0).random(len(points))
        return Projection(np.column_stack([points, heights]), names[0] if names else "", "")
    return Projection(points.astype(np.float64), *names) if names else _project_by_pca(points)


def _project_codes(columns: list[np.ndarray]) -> Projection:
    """Project one-hot indicators of the most frequent levels, as in correspondence analysis."""
    rows = np.arange(len(columns[0]))
    blocks = []
    for codes in columns:
        indicators = sparse.csc_array((np.ones(len(rows), np.float32), (rows, codes)))
        blocks.append(indicators[:, np.argsort(-np.bincount(codes))[:MAX_LEVEL_AXES]])
    projection = _project_by_pca(sparse.hstack(blocks, format="csr"))
    xy, rng = projection.xy, np.random.default_rng(0)
    return projection._replace(xy=xy + rng.normal(0, JITTER * (xy.std() or 1), xy.shape))


def _project_by_pca(points: Any) -> Projection:
    """Project `points` onto their first two principal components."""
    n_rows, n_axes = points.shape
    sample = points[:: n_rows * n_axes // PROJECTION_CELLS + 1]
    sample = (sample.toarray() if sparse.issparse(sample) else sample).astype(np.float64)
    center = sample.mean(axis=0)
    _, singular_values, directions = np.linalg.svd(sample - center, full_matrices=False)
    singular_values = np.pad(singular_values, (0, 1))
    directions = np.pad(directions, ((0, 1), (0, 0)))[:2]
    fractions = (singular_values / (np.linalg.norm(singular_values) or 1)) ** 2
    names = (f"component {axis + 1} ({fractions[axis]:.0%} of the variance)" for axis in (0, 1))
    return Projection(points @ directions.T - center @ directions.T, *names)


def _is_in_view(xy: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return a mask of the points to draw. The range weights all clusters equally."""
    rows, _ = sample_by_cluster(labels, budget=200)
    clustered = rows[labels[rows] >= 0]
    sample = xy[clustered if len(clustered) else rows]
    low, high = np.quantile(
        sample, [TAIL_FRACTION / 5, 1 - TAIL_FRACTION / 5], axis=0, method="nearest"
    )
    margin = VIEW_MARGIN * np.where(high > low, high - low, np.inf)
    return ((xy >= low - margin) & (xy <= high + margin)).all(axis=1)


def _find_label_positions(xy: np.ndarray, labels: np.ndarray) -> dict[int, np.ndarray]:
    """Return each cluster's member nearest to its median, which may itself lie outside it."""
    rows, _ = sample_by_cluster(labels, budget=500)
    rows = rows[labels[rows] >= 0]
    rows = rows[np.argsort(labels[rows], kind="stable")]
    clusters, starts = np.unique(labels[rows], return_index=True)
    span = np.ptp(xy, axis=0) + np.finfo(float).tiny
    positions = {}
    for label, members in zip(clusters.tolist(), np.split(xy[rows], starts[1:]), strict=False):
        offsets = (members - np.median(members, axis=0)) / span
        positions[label] = members[np.hypot(*offsets.T).argmin()]
    return positions
