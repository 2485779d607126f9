"""method="auto": the mixture on the relevant columns, unless another method fits them better."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backend import Backend
from gpuclust.latent.sampling import RowSample
from gpuclust.latent.sources import open_rows
from gpuclust.mixture.estimator import DEFAULT_SAMPLE_SIZE
from gpuclust.mixture.features import MAX_CONTINUOUS_COLUMNS, has_usable_range
from gpuclust.mixture.sampling import NUMBERS, build_sample, draw_rows, screen_columns
from gpuclust.tables.column import Column
from gpuclust.tables.comparison import Comparison
from gpuclust.tables.encoding import Encoder, Numbers, Values
from gpuclust.tables.geography import find_position_pairs
from gpuclust.tables.strategy import (
    MAX_POINT_DIMENSION,
    Plan,
    is_continuous,
    is_discrete,
    is_lattice,
    plan_method,
    select_axes,
)

# A covariance needs this many distinct rows for each continuous column, and the tests this many.
MIN_ROWS_PER_COLUMN, MIN_ROW_COUNT = 5, 32
# Screening compares all pairs of columns.
MAX_DISCRETE_COLUMNS = 256
# Beyond MAX_POINT_DIMENSION the neighbor search is slow, so the comparison uses this many rows.
TRIAL_ROW_COUNT = 2**14
# A value that holds more than this fraction of a column would form a cluster of its own.
MAX_TIED_FRACTION = 0.1


class TableFit(NamedTuple):
    plan: Plan
    encoder: Encoder
    estimator: Any
    labels: np.ndarray


Fitter = Callable[[Plan, Values, np.ndarray | None], TableFit]


def fit_best_method(
    host: Backend,
    used: list[Column],
    values: Values,
    weights: np.ndarray | None,
    total_weight: float,
    fit_plan: Fitter,
) -> TableFit:
    """Choose a method and its columns among `used`, and return its fit to all rows."""
    default = plan_method("auto", used, total_weight)
    continuous_count = sum(map(is_continuous, used))
    if (
        default.columns[0].role != "vector"
        and not is_lattice(used)
        and all(has_usable_range(*c.quantiles[[0, -1]]) for c in used if is_continuous(c))
        and 0 < continuous_count <= MAX_CONTINUOUS_COLUMNS
        and len(used) - continuous_count <= MAX_DISCRETE_COLUMNS
    ):
        columns = plan_method("mixture", used, total_weight).columns
        selection = _Selection(host, columns, values, weights, total_weight, fit_plan)
        drawn = selection.draw_rows(columns, DEFAULT_SAMPLE_SIZE)
        if len(drawn.values) >= max(MIN_ROW_COUNT, MIN_ROWS_PER_COLUMN * continuous_count):
            return selection.fit(drawn)
    return fit_plan(default, values, weights)


class _Selection:
    def __init__(
        self,
        host: Backend,
        columns: list[Column],
        values: Values,
        weights: np.ndarray | None,
        total_weight: float,
        fit_plan: Fitter,
    ) -> None:
        self.host, self.columns, self.values, self.weights = host, columns, values, weights
        self.total_weight, self.fit_plan = total_weight, fit_plan
        self.names = [column.name for column in columns]
        self.is_discrete = np.array([is_discrete(column) for column in columns])
        matrix = Numbers.from_columns(columns).encode_values(host, values)
        self.rows = open_rows(host, matrix, NUMBERS, None, ("cpu", host.n_workers), weights)

    def get_indices(self, columns: list[Column]) -> np.ndarray:
        return np.array([self.names.index(column.name) for column in columns])

    def draw_rows(self, columns: list[Column], size: int) -> RowSample:
        return draw_rows(self.rows, self.get_indices(columns), size)

    def fit(self, drawn: RowSample) -> TableFit:
        screening = screen_columns(drawn, self.is_discrete, DEFAULT_SAMPLE_SIZE)
        linked = [self.columns[index] for index in np.flatnonzero(screening.is_linked)]
        if (screening.is_relevant == screening.is_linked).all():
            return self._fit_continuous(linked)
        if linked and (fit := self._fit_continuous(linked)).estimator.n_clusters_ > 1:
            return fit
        reason = "the discrete columns depend on each other, and the others show no clusters"
        return self._fit_all_rows(Plan("modes", list(filter(is_discrete, self.columns)), reason))

    def _fit_all_rows(self, plan: Plan) -> TableFit:
        return self.fit_plan(plan, self.values, self.weights)

    def _fit_continuous(self, linked: list[Column]) -> TableFit:
        """Choose between the mixture on the columns `linked` and the natural-core method."""

        @cache
        def fit_mixture() -> TableFit:
            if linked:
                reason = "the clusters are ellipsoids, or overlap, in the columns that show them"
                return self._fit_all_rows(Plan("mixture", linked, reason))
            reason = "no column has several modes or depends on another"
            axes = select_axes(self.columns, self.total_weight)
            return self._fit_all_rows(Plan("mixture", axes, reason))

        axes = self._select_natural_axes(linked)
        if not axes or MAX_POINT_DIMENSION < len(axes) < sum(map(is_discrete, linked)):
            return fit_mixture()
        if 2 * len(find_position_pairs(axes)) == len(axes):
            return self._fit_all_rows(Plan("natural", axes, "the axes are positions on a globe"))

        plan, values, weights = Plan("natural", axes, ""), self.values, self.weights
        if len(axes) > MAX_POINT_DIMENSION and len(values[self.names[0]]) > 2 * TRIAL_ROW_COUNT:
            trial = self.draw_rows(axes, TRIAL_ROW_COUNT)
            values = dict(zip(self.names, trial.values.T, strict=True))
            weights = trial.weights / (trial.row_weight or trial.weights.mean())
        natural = self.fit_plan(plan, values, weights)
        # Clusters of imputed rows are no evidence against the mixture.
        is_complete = ~np.any([np.isnan(values[column.name]) for column in axes], axis=0)
        sizes = np.bincount((natural.labels + 1) * is_complete, weights)[1:]
        if len(sizes) < 2 or not (reason := self._compare_fits(natural, sizes, fit_mixture)):
            return fit_mixture()
        plan = plan._replace(reason=reason)
        return natural._replace(plan=plan) if values is self.values else self._fit_all_rows(plan)

    def _select_natural_axes(self, linked: list[Column]) -> list[Column]:
        """Return the continuous columns that are linked, with both halves of a position.

        The screening can miss a shape among few rows, so a table of points keeps all its axes
        unless two are linked.
        """
        candidates = select_axes(self.columns, self.total_weight)
        names = {column.name for column in linked}
        for pair in find_position_pairs(candidates):
            if not names.isdisjoint(pair_names := [candidates[index].name for index in pair]):
                names.update(pair_names)
        axes = [column for column in candidates if column.name in names]
        untied = [c for c in candidates if c.name in names or not _has_spike(c)]
        return untied if len(axes) < 2 and len(untied) <= MAX_POINT_DIMENSION else axes

    def _compare_fits(
        self, natural: TableFit, sizes: np.ndarray, fit_mixture: Callable[[], TableFit]
    ) -> str | None:
        axes, size = natural.plan.columns, DEFAULT_SAMPLE_SIZE
        indices = self.get_indices(axes)
        sample = build_sample(
            self.host, self.draw_rows(axes, size), indices, self.is_discrete, size
        )
        sample = sample.select_rows(~np.isnan(sample.X[:, indices]).any(axis=1))
        if not len(sample.X):
            return None
        values = dict(zip(self.names, sample.X.T, strict=True))

        def label_sample(fit: TableFit) -> np.ndarray:
            return fit.estimator.predict(fit.encoder.encode_values(self.host, values))

        # Natural-core also gives a merge tree and needs fewer columns to predict. But noise is
        # only meaningful among coordinates, and after a trial it would still have to be fitted.
        is_fitted = len(natural.labels) == len(self.values[self.names[0]])
        has_noise = (natural.estimator.point_labels_ < 0).any()
        wins_ties = is_fitted and (not has_noise or all(column.is_axis for column in axes))
        return Comparison(sample, label_sample(natural), sizes, wins_ties).find_reason(
            lambda: (fit_mixture().estimator.n_clusters_, label_sample(fit_mixture()))
        )


def _has_spike(column: Column) -> bool:
    counts = np.unique(column.quantiles, return_counts=True)[1]
    return bool(counts.max() > MAX_TIED_FRACTION * counts.sum())
