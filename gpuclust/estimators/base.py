"""The base class of every gpuclust estimator."""

import os
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin

from gpuclust import model_file
from gpuclust.backend import Backend, get_exporter, select_backend, to_host
from gpuclust.backend.memory import parse_bytes
from gpuclust.estimators.validation import OPTIONAL_COUNT, Options, validate_parameters
from gpuclust.partitioned.executor import map_leaves

VARIANTS = ("refined", "published")


class Clusterer(ClusterMixin, BaseEstimator):
    """A subclass stores these parameters in `__init__`, and brackets its fit with `_start_fit`
    and `_finish_fit`. Its fitted state is arrays and scalars, or lists and dicts of them.
    """

    n_clusters: int | None
    variant: str
    device: str
    n_jobs: int | None
    verbose: bool
    max_memory: int | str | None = None
    _is_linear = False  # see select_backend

    labels_: Any
    n_clusters_: int
    device_: str
    stage_seconds_: dict[str, float]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file, which `gpuclust.load` reads on any machine.

        Parameters
        ----------
        path : str or path-like
            The model file. An existing file is replaced atomically.
        """
        model_file.save_model(self, path)

    def _select_backend(self, X: Any) -> Backend:
        backend = select_backend(self.device, X, self.n_jobs, self.verbose, self._is_linear)
        backend.max_memory = parse_bytes(self.max_memory)
        return backend

    def _convert_numpy_parameters(self) -> None:
        """Replace NumPy scalars by equal Python values, whose arithmetic cannot overflow."""
        for name, value in list(vars(self).items()):
            if isinstance(value, np.generic) and not name.endswith("_"):
                setattr(self, name, float(value) if value.dtype.kind == "f" else value.item())

    def _validate_parameters(self) -> None:
        """A subclass extends this with its own parameters."""
        validate_parameters(self, variant=Options(VARIANTS), n_clusters=OPTIONAL_COUNT)

    def _start_fit(self, X: Any) -> Backend:
        """Validate the parameters, select the backend, and delete the attributes of a prior fit."""
        self._convert_numpy_parameters()
        self._validate_parameters()
        backend = self._select_backend(X)
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        return backend

    def _finish_fit(self, backend: Backend, X: Any, **fitted: Any) -> None:
        """Store the fitted attributes, converting the backend's arrays to the array type of X."""
        export, array_type = get_exporter(X), backend.xp.ndarray
        if export is not to_host or backend.on_gpu:
            fitted = map_leaves(lambda a: export(a) if isinstance(a, array_type) else a, fitted)
        self.__dict__.update(fitted)
        self.device_ = backend.name
        self.stage_seconds_ = dict(backend.stage_seconds)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "device_")

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds only NumPy arrays, so that it loads without CuPy."""
        return map_leaves(to_host, super().__getstate__())
