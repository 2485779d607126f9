"""Plots and the HTML report. matplotlib is imported on first use."""

from importlib import import_module
from typing import Any

_MODULE_BY_NAME = {
    "plot_clusters": "scatter",
    "plot_decision_graph": "diagnostics",
    "plot_merge_tree": "diagnostics",
    "plot_scores": "diagnostics",
    "write_report": "page",
}

__all__ = sorted(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)
