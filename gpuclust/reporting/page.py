"""The report: one self-contained HTML page without scripts."""

import base64
import io
import json
import os
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure

from gpuclust import __version__
from gpuclust.io.atomic import AtomicWriter
from gpuclust.io.permissions import InputAccess
from gpuclust.reporting.diagnostics import plot_decision_graph, plot_merge_tree, plot_scores
from gpuclust.reporting.disclosure import build_explanation
from gpuclust.reporting.record import describe_fit
from gpuclust.reporting.scatter import plot_clusters
from gpuclust.reporting.style import GRAY, PALETTE
from gpuclust.tables.explanation import format_value
from gpuclust.tables.stability import Verdict

MAX_DESCRIBED_CLUSTERS = 50
MAX_CELL_CHARACTERS = 120


def write_report(
    path: str | os.PathLike[str],
    model: Any,
    table: Any,
    verdict: Verdict | None = None,
    record: dict[str, Any] | None = None,
    *,
    show: str | Sequence[str] = (),
) -> None:
    """Write an HTML page that describes the clusters of a table.

    Parameters
    ----------
    path : str or path-like
        The file to write. It is replaced atomically, and has mode 600 if `show` names a column.
    model : TableClustering
        The fitted model.
    table : table of shape (n_rows, n_columns)
        The table that `model` was fitted on.
    verdict : object, optional
        The result of ``model.assess(table)``, which adds the stability of each cluster.
    record : dict, optional
        The run's record, as ``gpuclust fit --json`` prints it. Defaults to a summary of `model`.
    show : str or sequence of str, default=()
        The columns whose cells are shown. Without any, typical rows appear as row numbers only.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from gpuclust import TableClustering
    >>> from gpuclust.tables.students import student_table
    >>> table, _ = student_table(300)
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "report.html")
    ...     write_report(path, TableClustering().fit(table), table, show="student_id")
    ...     "Cluster 0" in path.read_text(encoding="utf-8")
    True
    """
    show = [show] if isinstance(show, str) else list(show)
    page = render_report(model, table, verdict, record or describe_fit(model), show)
    # The permissions of the source of the shown cells are unknown here.
    with AtomicWriter(InputAccess(is_private=bool(show))) as files:
        files.create_temp_file(path).write_bytes(page)


def render_report(
    model: Any, table: Any, verdict: Verdict | None, record: dict[str, Any], show: list[str]
) -> bytes:
    """Return the page of `write_report`, in UTF-8."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gpuclust.reporting", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["cell"] = _format_cell
    explanation = build_explanation(model, table, show)
    plots = _list_plots(model, verdict)
    page = environment.get_template("page.html").render(
        version=__version__,
        record=record,
        record_text=json.dumps(record, indent=2, ensure_ascii=False, default=str),
        clusters=explanation.clusters[:MAX_DESCRIBED_CLUSTERS],
        other_clusters=explanation.clusters[MAX_DESCRIBED_CLUSTERS:],
        columns=model.columns_,
        names=list(dict.fromkeys(show)),
        palette=PALETTE,
        gray=GRAY,
        verdict=verdict,
        overview=_render_image(partial(plot_clusters, table, model), (8.5, 5.2)),
        images=[(text, _render_image(plot, (5.8, 3.8))) for text, plot in plots],
    )
    return page.encode(errors="replace")


def _list_plots(model: Any, verdict: Verdict | None) -> list[tuple[str, Callable[..., Any]]]:
    plots: list[tuple[str, Callable[..., Any]]] = []
    if model.method_ == "natural":
        caption = "Small dense groups merge from the bottom up. A long branch is a distinct group."
        plots.append((caption, partial(plot_merge_tree, model)))
    elif model.method_ != "mixture":
        caption = "Rows that are dense, and far from any denser row, are where clusters start."
        plots.append((caption, partial(plot_decision_graph, model)))
    has_evidence = len(getattr(model.estimator_, "evidence_", {"k": ()})["k"]) > 1
    if (verdict and len(verdict.scores) > 1) or has_evidence:
        caption = "How other numbers of clusters score. Higher is better."
        plots.append((caption, partial(plot_scores, verdict or model)))
    return plots


def _render_image(plot: Callable[..., Any], inches: tuple[float, float]) -> str:
    """Return the plot as an SVG data URL. Text stays text, so the browser selects the fonts."""
    figure, image = Figure(inches, layout="constrained"), io.BytesIO()
    settings: Any = {"svg.fonttype": "none", "font.size": 9.5, "axes.titlesize": 10.5}
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        plot(ax=figure.subplots())
        figure.savefig(image, format="svg", dpi=170, bbox_inches="tight")
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"


def _format_cell(value: Any) -> str:
    text = format_value(value)
    return text if len(text) <= MAX_CELL_CHARACTERS else text[:MAX_CELL_CHARACTERS] + "..."
