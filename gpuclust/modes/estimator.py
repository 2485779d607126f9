"""The AutoKModes estimator."""

import warnings
from functools import partial
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from gpuclust.backend import Backend, get_exporter
from gpuclust.estimators.base import Clusterer
from gpuclust.estimators.validation import Interval, Options, validate_parameters
from gpuclust.latent.rows import Rows
from gpuclust.latent.sampling import RowSample, draw_sample
from gpuclust.latent.sources import estimate_call_memory, open_rows
from gpuclust.modes.centers import compute_cluster_modes
from gpuclust.modes.chunks import CATEGORIES, hash_slice
from gpuclust.modes.codebook import Codebook
from gpuclust.modes.coding import build_exact_codebook, build_pooled_codebook, count_all_levels
from gpuclust.modes.cost_table import (
    CostTable,
    FitResult,
    FitSettings,
    find_modal_codes,
    get_cluster_sizes,
)
from gpuclust.modes.em import estimate_search_bytes
from gpuclust.modes.model_selection import INITIAL_SEED_RANGE, get_seed_count
from gpuclust.modes.published import estimate_published_bytes, fit_published
from gpuclust.modes.refined import fit_refined
from gpuclust.primitives.validation import prepare_input

MAX_CLUSTERS = 2048
MAX_SAMPLE = 60_000


class AutoKModes(Clusterer):
    """Cluster categorical data and select the number of clusters.

    Every column is categorical, regardless of dtype. Missing values form one additional level.

    Parameters
    ----------
    n_clusters : int, optional
        Number of clusters, at most 2048. Selected automatically by default.
    variant : {"refined", "published"}, default="refined"
        "refined" fits a latent class model. "published" follows the patent's steps and is
        quadratic in the number of distinct rows.
    max_clusters : int, default=1024
        Upper bound on the selected number of clusters, at most 2048.
    sample_size : int, default=16384
        Approximate number of distinct rows that the refined variant searches, 64 to 60,000.
    max_iter : int, default=20
        Maximum number of passes over all rows.
    tol : float, default=1e-5
        Iteration stops when the relative decrease in cost is below `tol`.
    density_kernel : {"gaussian", "square"}, default="gaussian"
        Density kernel of the published variant.
    dissimilarity : {"frequency", "hamming"}, default="frequency"
        Dissimilarity of the published variant; "hamming" gives Huang's k-modes.
    device : {"auto", "cuda", "cpu", "numpy"}, default="auto"
        Compute backend.
    n_jobs : int, optional
        Number of CPU threads; all cores by default.
    max_memory : int or str, optional
        Memory limit in bytes, or a string such as "2GB"; the available memory by default. Larger
        input is processed in chunks, with the same result.
    verbose : bool, default=False
        Log the stages of a fit.

    Attributes
    ----------
    labels_ : int32 array of shape (n_rows,)
        Cluster of each row, numbered by descending weight.
    n_clusters_ : int
        Number of clusters.
    cluster_centers_ : ndarray of shape (n_clusters_, n_columns)
        Modes of each cluster, as original column values.
    categories_ : list of n_columns ndarrays
        Non-missing levels of each column.
    evidence_ : dict of ndarrays
        "k" and "log_odds" of each candidate model.
    decision_graph_ : dict of ndarrays
        "density", "distance" and "score" of distinct rows, by descending score.
    n_iter_ : int
        Number of passes over all rows.
    rule_ : dict
        Codebook and cost table used by `predict`.

    Examples
    --------
    >>> from gpuclust import AutoKModes
    >>> X = [["red", "round"]] * 6 + [["green", "long"]] * 4
    >>> AutoKModes(n_clusters=2).fit(X).cluster_centers_.tolist()
    [['red', 'round'], ['green', 'long']]
    """

    categories_: list[np.ndarray]
    rule_: dict[str, Any]

    _is_linear = True

    def __init__(
        self,
        n_clusters: int | None = None,
        *,
        variant: str = "refined",
        max_clusters: int = 1024,
        sample_size: int = 16_384,
        max_iter: int = 20,
        tol: float = 1e-5,
        density_kernel: str = "gaussian",
        dissimilarity: str = "frequency",
        device: str = "auto",
        n_jobs: int | None = None,
        max_memory: int | str | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.variant = variant
        self.max_clusters = max_clusters
        self.sample_size = sample_size
        self.max_iter = max_iter
        self.tol = tol
        self.density_kernel = density_kernel
        self.dissimilarity = dissimilarity
        self.device = device
        self.n_jobs = n_jobs
        self.max_memory = max_memory
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_columns)
            An array, data frame, memory map, Parquet file or directory, or Arrow dataset. For a
            Dask array or data frame, `labels_` is a lazy array.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_rows,), optional
            A weight of w is equivalent to w copies of the row.

        Returns
        -------
        self : AutoKModes
        """
        X = prepare_input(X)
        backend = self._start_fit(X)
        with backend.time_stage("reading"):
            rows = self._open_rows(backend, X, None, sample_weight=sample_weight)
        fit = self._fit_rows(backend, rows)
        with backend.time_stage("labels"):
            table, numbers = self._store_model(rows, fit)
            labels = rows.map_rows(partial(table.label_rows, numbers), np.int32)
        self._finish_fit(backend, X, labels_=labels)
        return self

    def _validate_parameters(self) -> None:
        super()._validate_parameters()
        validate_parameters(
            self,
            n_clusters=Interval(Integral, 1, MAX_CLUSTERS, is_optional=True),
            max_clusters=Interval(Integral, 1, MAX_CLUSTERS),
            sample_size=Interval(Integral, 64, MAX_SAMPLE),
            max_iter=Interval(Integral, 1),
            tol=Interval(Real, 0),
            density_kernel=Options(("gaussian", "square")),
            dissimilarity=Options(("frequency", "hamming")),
        )

    def estimate_memory(self, X: Any) -> int:
        """Estimate the peak memory of an in-memory fit, excluding X itself.

        Parameters
        ----------
        X : array or data frame of shape (n_rows, n_columns)

        Returns
        -------
        n_bytes : int
            If `n_clusters` is None, assumes that the initial number of seeds suffices.
        """
        self._convert_numpy_parameters()
        X = prepare_input(X)
        n_rows, n_columns = np.shape(X)
        need = estimate_call_memory(
            self._select_backend(X), X, CATEGORIES, (n_rows, n_columns), 4, False
        )
        if self.variant == "published":
            method = estimate_published_bytes(n_rows, n_columns)
        else:
            n_seeds = max(get_seed_count(self.n_clusters or 1), INITIAL_SEED_RANGE[1])
            method = estimate_search_bytes(min(n_rows, self.sample_size), n_columns, n_seeds)
        return int(need.get_bytes(n_rows) + method)

    def _open_rows(self, backend: Backend, X: Any, names: list[Any] | None, **options: Any) -> Rows:
        return open_rows(backend, X, CATEGORIES, names, (self.device, self.n_jobs), **options)

    def _fit_rows(self, backend: Backend, rows: Rows) -> FitResult:
        codebook, sample = self._encode_and_sample(backend, rows)
        if self.n_clusters is not None and self.n_clusters > len(sample.values):
            raise ValueError(
                f"n_clusters={self.n_clusters} is more than the {len(sample.values)} distinct rows "
                + ("of X" if sample.is_complete else f"at sample_size={self.sample_size}; raise it")
            )
        settings = FitSettings(self.n_clusters, self.max_clusters, self.max_iter, self.tol)
        if self.variant == "published":
            choices = self.density_kernel, self.dissimilarity
            return fit_published(backend, rows, codebook, sample, settings, *choices)
        return fit_refined(backend, rows, codebook, sample, settings)

    def _encode_and_sample(self, backend: Backend, rows: Rows) -> tuple[Codebook, RowSample]:
        with backend.time_stage("codes"):
            levels = count_all_levels(rows)
            if self.variant == "refined":
                codebook = build_pooled_codebook(rows, levels, self.sample_size)
            else:
                codebook = build_exact_codebook(rows, levels, rows.weighting.unit_weight)
        size = self.sample_size if self.variant == "refined" else None
        with backend.time_stage("sample"):
            sample = draw_sample(rows, partial(hash_slice, codebook), size, codebook.dtype)
            is_small = max(len(column.levels) for column in levels) <= self.sample_size
            if is_small and sample.is_complete and len(sample.values) < (self.n_clusters or 1):
                codebook = build_exact_codebook(rows, levels, 0)  # distinguish rare levels too
                sample = draw_sample(rows, partial(hash_slice, codebook), size, codebook.dtype)
        return codebook, sample

    def _store_model(self, rows: Rows, fit: FitResult) -> tuple[CostTable, np.ndarray]:
        """Set the fitted attributes. Return the cost table and the label of each of its columns."""
        codebook = fit.table.codebook
        sizes = get_cluster_sizes(codebook, fit.counts)
        kept = np.flatnonzero(sizes)
        table, counts = CostTable(codebook, fit.table.costs[:, kept]), fit.counts[:, kept]
        by_weight = np.lexsort((*find_modal_codes(codebook, counts).T[::-1], -sizes[kept]))
        numbers = np.argsort(by_weight).astype(np.int32)
        if self.n_clusters is None and 1 < self.max_clusters <= len(kept) / 0.9:
            warnings.warn(
                f"Found {len(kept)} clusters at max_clusters={self.max_clusters}; there may "
                "be more: raise max_clusters.",
                stacklevel=3,
            )

        names = rows.names
        self.n_clusters_ = len(kept)
        self.n_iter_ = fit.n_iter
        self.n_features_in_ = len(codebook.order)
        if names is not None and all(isinstance(name, str) for name in names):
            self.feature_names_in_ = np.array(names, object)
        self.cluster_centers_ = compute_cluster_modes(rows, table, counts, by_weight)
        self.categories_ = codebook.levels
        self.evidence_ = {
            "k": np.array(list(fit.evidence), np.int64),
            "log_odds": np.array(list(fit.evidence.values()), np.float64),
        }
        self.decision_graph_ = {
            name: getattr(fit.graph, name) for name in ("density", "distance", "score")
        }
        self.rule_ = {
            "names": names,
            "codes": codebook.codes,
            "order": codebook.order,
            "start": codebook.start,
            "counts": codebook.counts,
            "costs": table.costs,
            "numbers": numbers,
        }
        return table, numbers

    def predict(self, X: Any) -> Any:
        """Assign each row to its nearest cluster.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_columns)
            Any input that `fit` accepts. Data frame columns are aligned by name. Levels not seen
            in the fit are ignored.

        Returns
        -------
        labels : int32 array of shape (n_rows,)
            -1 for a row whose values were all unseen.
        """
        table, rows = self._read_new_rows(X, result_bytes=4)
        return get_exporter(X)(
            rows.map_rows(partial(table.label_rows, self.rule_["numbers"]), np.int32)
        )

    def predict_proba(self, X: Any) -> Any:
        """Compute cluster probabilities, proportional to exp(-dissimilarity).

        Parameters
        ----------
        X : array-like of shape (n_rows, n_columns)
            As for `predict`.

        Returns
        -------
        probabilities : float64 array of shape (n_rows, n_clusters_)
            A row whose values were all unseen gets the cluster priors.
        """
        check_is_fitted(self)
        table, rows = self._read_new_rows(X, result_bytes=8 * self.n_clusters_)
        step = partial(table.compute_probabilities, self.rule_["numbers"])
        return get_exporter(X)(rows.map_rows(step, np.float64, table.k))

    def _load_cost_table(self) -> CostTable:
        stored = self.rule_
        parts = (stored[name] for name in ("codes", "order", "start", "counts"))
        table = CostTable(Codebook(self.categories_, *parts), stored["costs"])
        table.validate_arrays(stored["numbers"])
        return table

    def _read_new_rows(self, X: Any, result_bytes: int) -> tuple[CostTable, Rows]:
        check_is_fitted(self)
        table, X = self._load_cost_table(), prepare_input(X)
        names = self.rule_["names"]
        rows = self._open_rows(self._select_backend(X), X, names, result_bytes=result_bytes)
        if rows.n_columns != len(self.categories_):
            raise ValueError(
                f"X has {rows.n_columns} features, but {type(self).__name__} is expecting "
                f"{len(self.categories_)} features as input."
            )
        return table, rows

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = True
        tags.input_tags.allow_nan = True
        return tags
