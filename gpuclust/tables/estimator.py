"""The TableClustering estimator: role inference, encoding, and method selection."""

import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa
from sklearn.utils.validation import check_is_fitted

from gpuclust.backend import Backend, is_dask
from gpuclust.backend.memory import parse_bytes
from gpuclust.estimators.base import Clusterer
from gpuclust.estimators.validation import POSITIVE
from gpuclust.graph.resolution import scale_cluster_count
from gpuclust.io import parsing
from gpuclust.io.dialect import normalize_decimal_marks
from gpuclust.io.errors import DataError, UsageError, join_names, offset_rows
from gpuclust.io.frames import convert_to_table, generate_names, get_decimal_mark
from gpuclust.io.options import ReadOptions
from gpuclust.io.readers import iterate_batches
from gpuclust.mixture import MixtureClustering
from gpuclust.modes import AutoKModes
from gpuclust.natural import NaturalClustering
from gpuclust.peaks import GridDensityPeaks
from gpuclust.primitives.validation import check_row_count
from gpuclust.selection import natural_score
from gpuclust.tables import preprocessing
from gpuclust.tables.column import Column, describe_roles
from gpuclust.tables.encoding import Encoder, Values
from gpuclust.tables.explanation import Explanation, profile_clusters
from gpuclust.tables.method_selection import TableFit, fit_best_method
from gpuclust.tables.roles import RoleFinder
from gpuclust.tables.stability import (
    EVIDENCE,
    NATURAL_SCORE,
    Verdict,
    assess_stability,
    get_evidence_by_k,
)
from gpuclust.tables.strategy import METHODS, Plan, is_discrete, plan_method

NUMERIC_ESTIMATORS = {"natural": NaturalClustering, "peaks": GridDensityPeaks}


def _find_decimal_mark(table: pa.Table, columns: list[Column]) -> str | None:
    """Return the decimal mark of the numbers that `table` holds as text, if they show one."""
    numbers = (table[column.name] for column in columns if column.role == "number")
    texts = (cells for cells in numbers if parsing.is_text(cells.type))
    has_points = any(parsing.contains_any(text, ".") for text in texts)
    return get_decimal_mark(table) or ("." if has_points else None)


class TableClustering(Clusterer):
    """Cluster the rows of a pandas, Polars or Arrow table with mixed column types.

    Parameters
    ----------
    n_clusters : int, optional
        Number of clusters. Selected automatically by default.
    method : {"auto", "natural", "peaks", "modes", "mixture"}, default="auto"
        Clustering method; "auto" selects it, and its columns, from the data.
    roles : mapping of str to str, optional
        Overrides the inferred role of a column with "number", "category", "date", "vector", "id",
        "text" or "ignore".
    scale : bool or "auto", default="auto"
        Whether to divide numbers by their spread; "auto" does if their units appear to differ.
    missing : sequence of str, default=("NaN",)
        Strings and numbers that denote a missing value, in addition to nulls and empty cells.
    date_format : str, optional
        A strptime format for dates in text; required only for ambiguous dates such as 01/02/2024.
    metric : str, default="euclidean"
        Distance metric of the "natural" and "peaks" methods: "euclidean", "cosine" or "haversine".
        Columns named like lat and lon use the great-circle distance under "euclidean" too.
    neighbors : str, default="exact"
        Neighbor search of the "natural" and "peaks" methods.
    resolution : float, default=1.0
        Multiplies the number of clusters that the method selects. Requires `n_clusters=None`.
    sample_size : int, optional
        Sample size of the "natural" and "peaks" methods.
    method_params : mapping, optional
        Additional parameters of the method's estimator.
    variant : {"refined", "published"}, default="refined"
        Variant of the method.
    device : {"auto", "cuda", "cpu", "numpy"}, default="auto"
        Compute backend.
    n_jobs : int, optional
        Number of CPU threads; all cores by default.
    max_memory : int or str, optional
        Memory limit in bytes, or a string such as "2GB"; the available memory by default.
    scheduler : str, optional
        Address of a Dask scheduler whose workers run the method.
    verbose : bool, default=False
        Log the stages of a fit.

    Attributes
    ----------
    labels_ : ndarray of shape (n_rows,)
        Cluster of each row, 0 for the largest; -1 for noise or a row without values.
    n_clusters_ : int
        Number of clusters.
    roles_ : dict of str to str
        Role of each column.
    columns_ : list of Column
        Role, reason for the role, and training statistics of each column.
    method_ : str
        The method that ran.
    method_reason_ : str
        Why that method was selected.
    estimator_ : estimator
        The method's fitted estimator, whose rows are the table's rows.
    decimal_mark_ : {".", ",", None}
        Decimal mark of numbers stored as text in the training table; `predict` reuses it.
    encoder_ : object
        Converts the columns `encoder_.names` to the input of `estimator_`.

    Examples
    --------
    >>> from gpuclust import TableClustering
    >>> from gpuclust.tables.students import student_table
    >>> model = TableClustering().fit(student_table(2000)[0])
    >>> model.n_clusters_, model.roles_["student_id"]
    (4, 'id')
    """

    columns_: list[Column]
    roles_: dict[str, str]
    method_: str
    method_reason_: str
    estimator_: Any
    encoder_: Encoder
    profile_: list[dict[str, Any]]
    n_features_in_: int
    decimal_mark_: str | None = None

    def __init__(
        self,
        n_clusters: int | None = None,
        *,
        method: str = "auto",
        roles: Mapping[str, str] | None = None,
        scale: bool | str = "auto",
        missing: Sequence[str] = ("NaN",),
        date_format: str | None = None,
        metric: str = "euclidean",
        neighbors: str = "exact",
        resolution: float = 1.0,
        sample_size: int | None = None,
        method_params: Mapping[str, Any] | None = None,
        variant: str = "refined",
        device: str = "auto",
        n_jobs: int | None = None,
        max_memory: int | str | None = None,
        scheduler: str | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.method = method
        self.roles = roles
        self.scale = scale
        self.missing = missing
        self.date_format = date_format
        self.metric = metric
        self.neighbors = neighbors
        self.resolution = resolution
        self.sample_size = sample_size
        self.method_params = method_params
        self.variant = variant
        self.device = device
        self.n_jobs = n_jobs
        self.max_memory = max_memory
        self.scheduler = scheduler
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X.

        Parameters
        ----------
        X : data frame, dict of columns or array of shape (n_rows, n_columns)
        y : None
            Ignored.
        sample_weight : array-like of shape (n_rows,), optional
            A weight of w is equivalent to w copies of the row.

        Returns
        -------
        self : TableClustering
        """
        backend = self._start_fit(None)
        if not is_dask(X) and len(getattr(X, "shape", ())) > 0:
            check_row_count(X.shape[0])
        table = convert_to_table(X)
        self._check_parameters()
        weights = preprocessing.check_host_weights(sample_weight, len(table))
        # This stage is logged after it succeeds, so that invalid input prints only its error.
        start = time.perf_counter()
        finder = RoleFinder(self.missing_words(), self.date_format, weights)
        columns, values = finder.examine_table(table, self.roles or {}, backend.n_workers)
        backend.stage_seconds["column roles"] = time.perf_counter() - start
        backend.log_message(f"{len(table):,} rows; the columns' roles:\n{describe_roles(columns)}")

        used = [column for column in columns if column.is_used]
        total_weight = len(table) if weights is None else float(weights.sum())
        plan, encoder, estimator, labels = self._fit_method(
            backend, used, values, weights, total_weight
        )
        backend.log_message(f"method {plan.method}: {plan.reason}")
        with backend.time_stage("explanation"):
            profile = profile_clusters(columns, values, labels, estimator.n_clusters_, weights)
        self._finish_fit(
            backend,
            None,
            labels_=labels,
            n_clusters_=estimator.n_clusters_,
            n_features_in_=len(columns),
            feature_names_in_=np.array(table.column_names, dtype=object),
            columns_=columns,
            roles_={column.name: column.role for column in columns},
            decimal_mark_=_find_decimal_mark(table, columns),
            method_=plan.method,
            method_reason_=plan.reason,
            encoder_=encoder,
            estimator_=estimator,
            profile_=profile,
        )
        self.device_ = estimator.device_
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Assign each row to a cluster.

        Parameters
        ----------
        X : table with n_rows rows, or path of a Parquet file or directory
            Columns are matched by name. Files and arrays are read in batches.

        Returns
        -------
        labels : ndarray of shape (n_rows,)
            -1 for a row outside the training distribution.
        """
        check_is_fitted(self)
        labels, n_rows = [], 0
        options = ReadOptions(decimal=self.decimal_mark_)
        for batch in iterate_batches(X, parse_bytes(self.max_memory), options):
            with offset_rows(n_rows):
                labels.append(self.predict_with_flags(batch)[0])
            n_rows += len(labels[-1])
        return np.concatenate(labels)

    def predict_with_flags(self, X: Any) -> tuple[np.ndarray, pa.Array]:
        """Assign each row to a cluster and flag out-of-distribution rows.

        Parameters
        ----------
        X : table with n_rows rows
            An unseen level flags its row and does not affect the assignment.

        Returns
        -------
        labels : ndarray of shape (n_rows,)
        flags : pyarrow.StringArray of length n_rows
            The reason why a row is flagged, or null.
        """
        values = self._read_values(X)
        matrix = self.encoder_.encode_values(preprocessing.select_host_backend(self.n_jobs), values)
        labels = self._sync_params(self.estimator_).predict(matrix)
        masks = {"in no cluster": labels < 0}
        longitudes = getattr(self.encoder_, "longitude_names", ())  # they wrap, so have no range
        for column in (c for c in self.fitted_columns() if c.name not in longitudes):
            is_new = column.is_out_of_distribution(values[column.name])
            if column.role == "category":
                masks[f"new level of {column.name}"] = is_new
            else:
                masks[f"{column.name} is far out of range"] = is_new
                if column.role == "number":  # dates after the training range are expected
                    labels[is_new] = -1
        masks["no values"] = preprocessing.find_blank_rows(self.fitted_columns(), values)
        labels[masks["no values"]] = -1

        flag = np.full(len(labels), -1, np.int32)
        for number, is_flagged in enumerate(masks.values()):
            flag[is_flagged] = number
        return labels, pa.array(list(masks)).take(pa.array(flag, mask=flag < 0))

    def encode(self, X: Any) -> np.ndarray:
        """Convert rows to the input of `estimator_`.

        Parameters
        ----------
        X : table with n_rows rows

        Returns
        -------
        matrix : ndarray of shape (n_rows, n_encoded_features)
            Points; integer codes for "modes"; unscaled numbers and level indices for "mixture".
        """
        values = self._read_values(X)
        return self.encoder_.encode_values(preprocessing.select_host_backend(self.n_jobs), values)

    def explain(self, X: Any = None) -> Explanation:
        """Describe each cluster's size, typical rows and distinguishing columns.

        Parameters
        ----------
        X : table, optional
            The training table. The model stores no ids or free text; pass X to include them.

        Returns
        -------
        explanation : Explanation
            Prints as text; `clusters` holds the same data.
        """
        check_is_fitted(self)
        table = None
        if X is not None:
            table = self._check_training_table(X)
            hidden = {name for name, role in self.roles_.items() if role in ("ignore", "vector")}
            table = table.select([name for name in table.column_names if name not in hidden])
        return Explanation.from_profile(self.profile_, self.labels_, table)

    def assess(self, X: Any, sample_weight: Any = None) -> Verdict:
        """Measure the stability of the clusters under resampling, with up to 13 refits.

        Parameters
        ----------
        X : table with n_rows rows
            The training table.
        sample_weight : array-like of shape (n_rows,), optional
            The training weights.

        Returns
        -------
        verdict : Verdict
        """
        values = self._read_values(self._check_training_table(X))
        plan = Plan(self.method_, self.fitted_columns(), self.method_reason_)
        weights = preprocessing.check_host_weights(sample_weight, len(self.labels_))
        _, matrix, weights, _ = self._encode_values(plan, values, weights)
        weights = np.ones(len(matrix)) if weights is None else weights
        return assess_stability(
            self._sync_params(self.estimator_), matrix, weights, self._can_score(matrix)
        )

    def training_score(self) -> tuple[str, float | None]:
        """Score the fitted clustering; for numeric methods this costs about one more fit.

        Returns
        -------
        name : str
        score : float or None
            None if the method has no score, or computing it would exceed the memory limit.
        """
        check_is_fitted(self)
        fitted = self.estimator_
        if self.method_ in ("modes", "mixture"):
            return EVIDENCE, get_evidence_by_k(fitted).get(self.n_clusters_)
        if not self._can_score(fitted.points_):
            return NATURAL_SCORE, None
        score = natural_score(
            fitted.points_,
            fitted.point_labels_,
            metric=fitted.metric,
            device=self.device,
            n_jobs=self.n_jobs,
        )
        return NATURAL_SCORE, float(score)

    def fitted_columns(self) -> list[Column]:
        """Return the columns that the encoder uses, which `predict` requires."""
        check_is_fitted(self)
        names = set(self.encoder_.names)
        return [column for column in self.columns_ if column.name in names]

    def _check_parameters(self) -> None:
        if self.method not in METHODS:
            raise UsageError(f"method must be one of {', '.join(METHODS)}; got {self.method!r}")
        if self.method == "mixture" and self.variant != "refined":
            raise UsageError(f"method 'mixture' has no variant {self.variant!r}")
        if self.resolution not in POSITIVE or (
            self.resolution != 1 and self.n_clusters is not None
        ):
            raise UsageError(
                f"resolution must be {POSITIVE}, and 1 with n_clusters; got {self.resolution!r}"
            )
        if self.scale not in ("auto", True, False):
            raise UsageError(f"scale must be 'auto', True or False; got {self.scale!r}")

    def missing_words(self) -> list[str]:
        return list(map(str, [self.missing] if np.isscalar(self.missing) else self.missing))

    def _fit_method(
        self,
        backend: Backend,
        used: list[Column],
        values: Values,
        weights: np.ndarray | None,
        total_weight: float,
    ) -> TableFit:
        """Select the method at resolution 1, and then apply `resolution`."""
        fit_plan = partial(self._fit_plan, backend)
        # These settings are for the other methods, so with them "auto" does not try the mixture.
        settings = (self.variant, self.metric, self.scale, self.method_params or None)
        if self.method != "auto" or settings != ("refined", "euclidean", "auto", None):
            is_spherical = (self.method, self.metric) == ("auto", "haversine")
            plan = plan_method("natural" if is_spherical else self.method, used, total_weight)
            fit = None
        else:
            host = preprocessing.select_host_backend(self.n_jobs)
            fit = fit_best_method(host, used, values, weights, total_weight, fit_plan)
            plan = fit.plan
        if self.resolution != 1 and plan.method in NUMERIC_ESTIMATORS:
            return fit_plan(plan, values, weights, resolution=self.resolution)
        fit = fit or fit_plan(plan, values, weights)
        if self.resolution == 1:
            return fit
        n_clusters = scale_cluster_count(fit.estimator.n_clusters_, self.resolution)
        return fit_plan(plan, values, weights, n_clusters=n_clusters)

    def _create_estimator(self, plan: Plan) -> Any:
        params = dict(self.method_params or {})
        if plan.method == "mixture":
            discrete = [index for index, column in enumerate(plan.columns) if is_discrete(column)]
            return MixtureClustering(self.n_clusters, categorical_features=discrete, **params)
        if plan.method == "modes":
            return AutoKModes(self.n_clusters, variant=self.variant, **params)
        return NUMERIC_ESTIMATORS[plan.method](
            self.n_clusters,
            variant=self.variant,
            metric=preprocessing.get_estimator_metric(self.metric),
            neighbors=self.neighbors,
            sample_size=self.sample_size,
            **params,
        )

    def _fit_plan(
        self,
        backend: Backend,
        plan: Plan,
        values: Values,
        weights: np.ndarray | None,
        **params: Any,
    ) -> TableFit:
        with backend.time_stage("encoding"):
            encoder, matrix, weights, is_blank = self._encode_values(plan, values, weights)
        estimator = self._create_estimator(plan).set_params(**params)
        self._sync_params(estimator)
        if self.scheduler is None:
            estimator.fit(matrix, sample_weight=weights)
        else:
            from gpuclust.partitioned.dask.workers import fit_on_workers

            fit_on_workers(self.scheduler, estimator, matrix, weights)
        labels = np.where(is_blank, -1, estimator.labels_)
        if backend is not self.device:  # a Backend passed as `device` already has both timings
            for stage, seconds in estimator.stage_seconds_.items():
                backend.stage_seconds[stage] = backend.stage_seconds.get(stage, 0.0) + seconds
        return TableFit(plan, encoder, estimator, labels)

    def _encode_values(self, plan: Plan, values: Values, weights: Any) -> tuple[Any, ...]:
        return preprocessing.encode_plan(
            plan, values, weights, self.scale, self.metric, self.n_jobs
        )

    def _can_score(self, points: np.ndarray) -> bool:
        """Return whether the natural score, which cannot be partitioned, fits in memory."""
        required_bytes = NaturalClustering().estimate_memory(points)
        return self._select_backend(points).can_allocate(required_bytes)

    def _sync_params(self, estimator: Any) -> Any:
        """Copy the runtime parameters, which may have changed since the fit, to `estimator`."""
        for name in ("device", "n_jobs", "max_memory", "verbose"):
            setattr(estimator, name, getattr(self, name))
        return estimator

    def _read_values(self, X: Any) -> Values:
        columns, table = self.fitted_columns(), convert_to_table(X)
        is_array = not (isinstance(X, dict) or hasattr(type(X), "schema") or hasattr(X, "columns"))
        is_unnamed = is_array and table.column_names == generate_names(table.num_columns)
        if is_unnamed and table.num_columns != self.n_features_in_:
            raise DataError(
                f"X has {table.num_columns} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input"
            )
        names = set(table.column_names)
        if absent := [column.name for column in columns if column.name not in names]:
            raise DataError(f"the model needs columns that the table lacks: {join_names(absent)}")
        if self.decimal_mark_ == "," and get_decimal_mark(table) is None:
            table = table.select([column.name for column in columns])
            table = normalize_decimal_marks(table, self.decimal_mark_)
        missing = self.missing_words()
        return {c.name: c.parse_values(table[c.name], missing, self.date_format) for c in columns}

    def _check_training_table(self, X: Any) -> pa.Table:
        check_is_fitted(self)
        table = convert_to_table(X)
        if len(table) != len(self.labels_):
            raise DataError(f"the training table had {len(self.labels_)} rows; got {len(table)}")
        return table

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags
