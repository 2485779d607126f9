"""Clustering without parameters, on the GPU or on all CPU cores."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Each name is imported when first used, so that `import gpuclust` is fast.
_MODULE_BY_NAME = {
    "AutoKModes": "gpuclust.modes",
    "hamming_matrix": "gpuclust.modes",
    "MixtureClustering": "gpuclust.mixture",
    "NaturalClustering": "gpuclust.natural",
    "GridDensityPeaks": "gpuclust.peaks",
    "grid_histogram": "gpuclust.grid",
    "TableClustering": "gpuclust.tables.estimator",
    "load": "gpuclust.model_file",
    "ModelFileError": "gpuclust.model_file",
    "pairwise_distances": "gpuclust.pairwise",
    "knn": "gpuclust.neighbors.public",
    "natural_neighbors": "gpuclust.natural",
    "natural_score": "gpuclust.selection",
    "select_clustering": "gpuclust.selection",
}

__all__ = sorted(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'gpuclust' has no attribute {name!r}")
    return getattr(import_module(_MODULE_BY_NAME[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
