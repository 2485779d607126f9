"""The MixtureClustering estimator."""

from collections.abc import Sequence
from dataclasses import asdict
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from gpuclust.backend import Backend, get_exporter, select_backend
from gpuclust.estimators.base import Clusterer
from gpuclust.estimators.validation import Interval, validate_parameters
from gpuclust.latent.rows import Rows
from gpuclust.latent.sources import open_rows
from gpuclust.mixture.em_pass import MAX_COMPONENTS, Components
from gpuclust.mixture.features import Features
from gpuclust.mixture.model_selection import select_components
from gpuclust.mixture.passes import Classifier, refine_components
from gpuclust.mixture.sampling import NUMBERS, build_sample, draw_relevant_rows
from gpuclust.primitives.validation import prepare_input

DEFAULT_SAMPLE_SIZE = 2048
DEFAULT_MAX_CLUSTERS = 64
MAX_SAMPLE_SIZE = 65_536


class MixtureClustering(Clusterer):
    """Cluster overlapping groups in continuous and discrete columns, and find their number.

    Each cluster is a Student-t distribution over the continuous columns, times a frequency table
    for each discrete column. Units and skew do not matter, NaN is a missing value, and a column
    that shows no cluster is left out. See docs/mixture.md.

    Parameters
    ----------
    n_clusters : int, optional
        The number of clusters, at most 256. By default it is found.
    categorical_features : sequence of int or str, optional
        The indices or names of the columns whose numbers are codes of categories. At most 100
        other columns may vary.
    max_clusters : int, default=64
        The largest number of clusters that can be found, at most 256.
    sample_size : int, default=2048
        The approximate number of distinct rows that the search uses, at most 65,536.
    max_iter : int, default=4
        The largest number of EM passes over all rows, if the sample omits some.
    device : {"auto", "cuda", "cpu", "numpy"}, default="auto"
        The device of the passes over all rows. The sample is searched on the host.
    n_jobs : int, optional
        The number of CPU threads; by default, all.
    max_memory : int or str, optional
        Bytes, or an amount such as "2GB"; by default, the free memory. Rows that do not fit are
        read in chunks, with the same result.
    verbose : bool, default=False
        Whether to log the stages of a fit.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        The cluster of each row, numbered by decreasing weight. No row is noise.
    n_clusters_ : int
        The number of clusters.
    used_features_ : ndarray of shape (n_features,)
        Whether each column takes part in the model.
    evidence_ : dict
        The arrays "k" and "log_odds": each cluster count that was fitted, and its log marginal
        likelihood on the sample less that of one cluster.
    n_iter_ : int
        The number of EM passes over all rows.
    model_ : dict
        The arrays that `predict` reads.

    Examples
    --------
    >>> import numpy as np
    >>> from gpuclust import MixtureClustering
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(900, 4)) + 3 * np.eye(4)[np.arange(900) % 3]
    >>> X[::10, 0] = np.nan
    >>> model = MixtureClustering().fit(X)
    >>> model.n_clusters_, model.used_features_.tolist()
    (3, [True, True, True, False])
    """

    model_: dict[str, Any]
    n_features_in_: int

    variant = "refined"  # no patent describes this method
    _is_linear = True

    def __init__(
        self,
        n_clusters: int | None = None,
        *,
        categorical_features: Sequence[int | str] | None = None,
        max_clusters: int = DEFAULT_MAX_CLUSTERS,
        sample_size: int = DEFAULT_SAMPLE_SIZE,
        max_iter: int = 4,
        device: str = "auto",
        n_jobs: int | None = None,
        max_memory: int | str | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.categorical_features = categorical_features
        self.max_clusters = max_clusters
        self.sample_size = sample_size
        self.max_iter = max_iter
        self.device = device
        self.n_jobs = n_jobs
        self.max_memory = max_memory
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Numbers, with NaN where missing: an array, a frame, a memory map, the path of a Parquet
            file or directory, or a Dask collection, for which `labels_` is a lazy array.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            A weight of w counts as w copies of its row.

        Returns
        -------
        self : MixtureClustering
        """
        X = prepare_input(X)
        backend = self._start_fit(X)
        # A pass over the sample is shorter than a launch and a synchronization on a GPU.
        host = select_backend("cpu", n_jobs=self.n_jobs) if backend.on_gpu else backend
        with backend.time_stage("reading"):
            rows = self._open_rows(backend, X, None, sample_weight=sample_weight)
        is_discrete = self._get_discrete_mask(rows)
        with backend.time_stage("sample"), host.limit_blas_threads():
            size = self.sample_size
            drawn, columns = draw_relevant_rows(rows, is_discrete, size, self.n_clusters)
            sample = build_sample(host, drawn, columns, is_discrete, size)
        with backend.time_stage("search"), host.limit_blas_threads():
            features, components, log_odds = select_components(
                sample, self.n_clusters, self.max_clusters
            )
        with backend.time_stage("passes"):
            max_iter = 1 if drawn.is_complete else self.max_iter
            classifier, pass_count = refine_components(
                rows, drawn.total_weight, features, components, max_iter
            )
        with backend.time_stage("labels"):
            labels = rows.map_rows(classifier.assign_labels, np.int32)

        self.n_clusters_, self.n_iter_ = len(components.means), pass_count
        self.n_features_in_ = len(is_discrete)
        if rows.names is not None and all(isinstance(name, str) for name in rows.names):
            self.feature_names_in_ = np.array(rows.names, object)
        self.used_features_ = np.isin(np.arange(len(is_discrete)), features.columns)
        self.evidence_ = {"k": np.array([*log_odds]), "log_odds": np.array([*log_odds.values()])}
        self.model_ = {
            "names": rows.names,
            "component_labels": classifier.component_labels,
            **asdict(classifier.features),
            **classifier.components._asdict(),
        }
        self._finish_fit(backend, X, labels_=labels)
        return self

    def predict(self, X: Any) -> Any:
        """Return each row's likeliest cluster.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            As for `fit`. A frame's columns are matched by name. An unseen code counts as missing.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
        """
        classifier, X = self._build_classifier(), prepare_input(X)
        return get_exporter(X)(
            self._open_new_rows(X, 4).map_rows(classifier.assign_labels, np.int32)
        )

    def predict_proba(self, X: Any) -> Any:
        """Return each row's posterior probability of each cluster.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            As for `predict`. A row with no values gets the clusters' mixing weights.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_clusters_)
        """
        classifier, X = self._build_classifier(), prepare_input(X)
        rows = self._open_new_rows(X, 8 * self.n_clusters_)
        return get_exporter(X)(
            rows.map_rows(classifier.compute_memberships, np.float64, self.n_clusters_)
        )

    def _validate_parameters(self) -> None:
        super()._validate_parameters()
        validate_parameters(
            self,
            n_clusters=Interval(Integral, 1, MAX_COMPONENTS, is_optional=True),
            max_clusters=Interval(Integral, 1, MAX_COMPONENTS),
            sample_size=Interval(Integral, 64, MAX_SAMPLE_SIZE),
            max_iter=Interval(Integral, 1),
        )

    def _get_discrete_mask(self, rows: Rows) -> np.ndarray:
        is_discrete, names = np.zeros(rows.n_columns, bool), rows.names or []
        for feature in () if self.categorical_features is None else self.categorical_features:
            index = (
                names.index(feature) if isinstance(feature, str) and feature in names else feature
            )
            if (
                not isinstance(index, Integral)
                or isinstance(index, bool)
                or not 0 <= index < rows.n_columns
            ):
                raise ValueError(
                    f"categorical_features must hold names or indices of the {rows.n_columns} "
                    f"columns of X; got {feature!r}"
                )
            is_discrete[index] = True
        return is_discrete

    def _build_classifier(self) -> Classifier:
        """Return the stored model, after checking the arrays by which the kernel indexes."""
        check_is_fitted(self)
        stored = self.model_
        features = Features(*(stored[name] for name in Features.__dataclass_fields__))
        components = Components(*(stored[name] for name in Components._fields))
        k, d = self.n_clusters_, features.dimension
        shapes = [(k,), (k, d), (k, d, d), (k, features.level_starts[-1])]
        is_valid = (
            features.is_valid(self.n_features_in_)
            and 1 <= k <= MAX_COMPONENTS
            and components.degrees > 0
            and [array.shape for array in components[1:]] == shapes
            and all(np.isfinite(array).all() for array in components)
            and (np.linalg.eigvalsh(components.covariances) > 0).all()
            and sorted(stored["component_labels"].tolist()) == list(range(k))
        )
        if not is_valid:
            raise ValueError("model_ is invalid; fit the estimator again")
        return Classifier(features, components, stored["component_labels"])

    def _open_rows(self, backend: Backend, X: Any, names: Any, **options: Any) -> Rows:
        return open_rows(backend, X, NUMBERS, names, (self.device, self.n_jobs), **options)

    def _open_new_rows(self, X: Any, result_bytes: int) -> Rows:
        backend = self._select_backend(X)
        rows = self._open_rows(backend, X, self.model_["names"], result_bytes=result_bytes)
        if rows.n_columns != self.n_features_in_:
            raise ValueError(
                f"X has {rows.n_columns} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return rows

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
