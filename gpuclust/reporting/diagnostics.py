"""Diagnostic plots: decision graphs, the merge tree and candidate scores."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba_array
from matplotlib.ticker import MaxNLocator

from gpuclust.backend import to_host
from gpuclust.reporting.style import BLACK, GRAY, PALETTE, draw_points, get_axes, label_axes
from gpuclust.tables.stability import EVIDENCE, NATURAL_SCORE, Verdict, get_evidence_by_k

MAX_NUMBERED_CENTERS = 10
# The minimum distance between tick labels of the merge tree, in branches.
MIN_TICK_GAP = 2.5
# The merge tree is drawn down to this many branches; it can have a million leaves.
MAX_BRANCHES = 60
CENTER_MARKER: Any = {"s": 45, "edgecolors": BLACK, "linewidths": 0.6, "zorder": 3}
UNIFORM_GRAY = to_rgba_array(["#777777"])


def plot_decision_graph(model: Any, ax: Axes | None = None) -> Axes:
    """Plot each row's density against its distance to the nearest denser row.

    Cluster centers have both a high density and a large distance, and are marked.

    Parameters
    ----------
    model : GridDensityPeaks, AutoKModes or TableClustering
        A fitted model. A `TableClustering` must have used the peaks or the modes method.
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
    >>> from gpuclust import GridDensityPeaks
    >>> model = GridDensityPeaks().fit(make_blobs(300, random_state=1)[0])
    >>> plot_decision_graph(model, ax=Figure().subplots()).get_title("left")
    'Decision graph'
    """
    fitted = _get_method_estimator(model)
    is_categorical = hasattr(fitted, "decision_graph_")
    if not (is_categorical or hasattr(fitted, "log_rho_")):
        raise ValueError("only a fitted GridDensityPeaks or AutoKModes has a decision graph")
    ax = get_axes(ax)
    ax.use_sticky_edges = False
    (_plot_categorical_graph if is_categorical else _plot_peaks_graph)(fitted, ax)
    ax.legend(frameon=False, loc="upper left")
    return ax


def _plot_peaks_graph(fitted: Any, ax: Axes) -> None:
    graph = np.column_stack([to_host(fitted.log_rho_), to_host(fitted.delta_)])
    finite = graph[np.isfinite(graph).all(axis=1)]  # rows of weight 0 are not finite
    draw_points(ax, finite, np.zeros(len(finite), np.int64), UNIFORM_GRAY)
    centers = graph[to_host(fitted.centers_)]
    colors = [_get_color(label) for label in range(len(centers))]
    ax.scatter(centers[:, 0], centers[:, 1], c=colors, label="center", **CENTER_MARKER)
    for label, center in enumerate(centers if len(centers) <= MAX_NUMBERED_CENTERS else []):
        ax.annotate(str(label), center, (5, 4), textcoords="offset points", fontsize=8)
    ax.margins(0.06)
    label_axes(ax, "Decision graph", "log density (log rho)", "distance to a denser row (delta)")


def _plot_categorical_graph(fitted: Any, ax: Axes) -> None:
    graph = {name: to_host(values) for name, values in fitted.decision_graph_.items()}
    xy, k = np.column_stack([graph["density"], graph["distance"]]), fitted.n_clusters_
    draw_points(ax, xy, np.zeros(len(xy), np.int64), UNIFORM_GRAY)
    label = f"the {k} of highest density x distance"
    ax.scatter(xy[:k, 0], xy[:k, 1], c=PALETTE[0], label=label, **CENTER_MARKER)
    ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    ax.margins(0.05, 0.15)
    label_axes(ax, "Decision graph", "density", "columns that differ from a denser row")


def plot_merge_tree(model: Any, ax: Axes | None = None) -> Axes:
    """Plot the top 60 branches of the natural-core method's merge tree.

    A branch that lies within one cluster has that cluster's color.

    Parameters
    ----------
    model : NaturalClustering or TableClustering
        A fitted model. A `TableClustering` must have used the natural method.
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
    >>> from gpuclust import NaturalClustering
    >>> model = NaturalClustering().fit(make_blobs(300, random_state=1)[0])
    >>> plot_merge_tree(model, ax=Figure().subplots()).get_xlabel()
    'cluster'
    """
    fitted = _get_method_estimator(model)
    if not hasattr(fitted, "linkage_"):
        raise ValueError("only a fitted NaturalClustering has a merge tree")
    linkage = to_host(fitted.linkage_)
    n_leaves, children = len(linkage) + 1, linkage[:, :2].astype(np.int64).tolist()
    first_drawn = n_leaves + max(0, n_leaves - MAX_BRANCHES)  # nodes below this are branches

    # A leaf has the label of its core; a node has its children's common label, or `mixed`.
    mixed = -2
    node_labels = to_host(fitted.labels_)[to_host(fitted.core_indices_)].tolist()
    for left, right in children:
        child_labels = {node_labels[left], node_labels[right]} - {-1}
        node_labels.append(mixed if len(child_labels) > 1 else max(child_labels, default=-1))

    heights = linkage[first_drawn - n_leaves :, 2]
    is_positive = len(heights) > 0 and heights.min() > 0  # they span orders of magnitude
    floor = heights.min() / 1.5 if is_positive else 0.0
    branches, lines, colors = list[int](), [], []

    def add_subtree(node: int) -> tuple[float, float]:
        if node < first_drawn:
            branches.append(node)
            return len(branches) - 1, floor
        height, pair = linkage[node - n_leaves, 2], children[node - n_leaves]
        positions = [add_subtree(child) for child in pair]
        middle = (positions[0][0] + positions[1][0]) / 2
        for child, (x, y) in zip(pair, positions, strict=True):
            lines.append([(x, y), (x, height), (middle, height)])
            label = node_labels[child]
            colors.append(BLACK if label == mixed else _get_color(label))
        return middle, height

    add_subtree(2 * n_leaves - 2)
    ax = get_axes(ax)
    ax.add_collection(LineCollection(lines, colors=colors, linewidths=1.3))
    ax.set_yscale("log" if is_positive else "linear")
    ax.autoscale_view()
    branch_labels = np.array([node_labels[branch] for branch in branches])
    ticks: dict[float, str] = {}
    for label in np.unique(branch_labels[branch_labels >= 0]):
        x = float(np.median(np.flatnonzero(branch_labels == label)))
        if all(abs(x - other) >= MIN_TICK_GAP * len(branches) / MAX_BRANCHES for other in ticks):
            ticks[x] = str(label)
    ax.set_xticks(list(ticks), list(ticks.values()))
    title = f"Merge tree: top {len(branches)} branches of {n_leaves:,} initial clusters"
    label_axes(ax, title, "cluster", "height of the merge")
    return ax


def plot_scores(candidates: Any, ax: Axes | None = None) -> Axes:
    """Plot the score of each candidate clustering, and mark the selected one.

    Parameters
    ----------
    candidates : object
        The result of `select_clustering` or of `TableClustering.assess`, a fitted categorical
        model, or a mapping from names to scores.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. Defaults to those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> ax = plot_scores({"k-means": 0.4, "natural": 0.7}, ax=Figure().subplots())
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['k-means', 'natural']
    """
    fitted = getattr(candidates, "estimator_", candidates)
    if hasattr(fitted, "evidence_"):
        scores, name, selected_k = get_evidence_by_k(fitted), EVIDENCE, fitted.n_clusters_
    else:
        scores = getattr(candidates, "scores", candidates)
        scores = dict(scores) if isinstance(scores, Mapping) else dict(enumerate(scores))
        name = getattr(candidates, "score_name", NATURAL_SCORE)
        selected_k = candidates.n_clusters if isinstance(candidates, Verdict) else None
    ax = get_axes(ax)
    if selected_k is not None:
        ax.plot(list(scores), list(scores.values()), "o-", color=GRAY, markersize=4)
        ax.axvline(selected_k, color=PALETTE[0], linewidth=1, label=f"chosen: k = {selected_k}")
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.legend(frameon=False)
        label_axes(ax, "Score of each number of clusters", "clusters", name)
    else:
        best = max(scores, key=scores.__getitem__)
        colors = [PALETTE[0] if candidate == best else GRAY for candidate in scores]
        ax.barh(range(len(scores)), list(scores.values()), color=colors)
        ax.set_yticks(range(len(scores)), list(map(str, scores)), parse_math=False)
        ax.invert_yaxis()
        ax.axvline(0, color=BLACK, linewidth=0.6)
        label_axes(ax, "Score of each candidate", f"{name} (higher is better)", "")
    return ax


def _get_method_estimator(model: Any) -> Any:
    """Return the estimator that ran the method, unwrapping a table model or a sampled fit."""
    fitted = getattr(model, "estimator_", model)
    return getattr(fitted, "sample_fit_", fitted)


def _get_color(label: int) -> str:
    return GRAY if label < 0 else PALETTE[label % len(PALETTE)]
