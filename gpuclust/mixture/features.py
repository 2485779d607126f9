"""The mixture's view of the columns: standardizing transforms, tie variances and levels."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from gpuclust.mixture.modality import is_multimodal

# As in kernels/mixture/em_pass.cu.
MAX_CONTINUOUS_COLUMNS = 100
MAX_STANDARD_SCORE = 1e6
MAX_RANGE = 1e290
# A transform is fitted to these quantiles, so that outliers cannot choose it.
FITTED_QUANTILES = np.linspace(0.01, 0.99, 197)
# The shifts of the candidate logarithms, relative to the range of the fitted quantiles.
LOGARITHM_SHIFTS = 2.0 ** np.arange(-10, 3)
# A logarithm must reduce 1 - corr(column, normal scores) by this factor, from at least this
# value. Milder skew, up to about 0.6, also comes from the positions of symmetric groups.
MIN_SKEW_REDUCTION, MIN_SKEW_ERROR = 2, 0.01
# The variance within a narrower rank interval is negligible.
MIN_TIE_FRACTION = 1 / 256


@dataclass(eq=False)
class Features:
    """Feature j is the input column `columns[j]`. The continuous features come first.

    Its tied values, or its levels if it is discrete, are `known_values[starts[j]:starts[j + 1]]`,
    sorted. A level that is not among them is treated as missing.
    """

    columns: np.ndarray  # int32
    transforms: np.ndarray  # (d, 5): origin, 1 / unit, whether logarithmic, slope, intercept
    starts: np.ndarray  # int32
    known_values: np.ndarray
    tie_variances: np.ndarray  # float32, one for each known value of a continuous feature

    @property
    def dimension(self) -> int:
        return len(self.transforms)

    @property
    def discrete_count(self) -> int:
        return len(self.columns) - self.dimension

    @property
    def level_starts(self) -> np.ndarray:
        """The index of each discrete feature's first level, and then the level count."""
        return self.starts[self.dimension :] - self.starts[self.dimension]

    def is_valid(self, column_count: int) -> bool:
        """Return whether the arrays are consistent with each other and with `column_count`."""
        d, starts = self.dimension, self.starts
        dtypes = [getattr(self, name).dtype.name for name in self.__dataclass_fields__]
        return bool(
            dtypes == ["int32", "float64", "int32", "float64", "float32"]
            and self.transforms.shape == (d, 5)
            and d <= min(len(self.columns), MAX_CONTINUOUS_COLUMNS)
            and np.isin(self.columns, np.arange(column_count)).all()
            and (self.columns.ndim, starts.shape, starts[0]) == (1, (len(self.columns) + 1,), 0)
            and (np.diff(starts) >= 0).all()
            and (self.known_values.shape, self.tie_variances.shape) == ((starts[-1],), (starts[d],))
        )

    def select_discrete(self, is_kept: np.ndarray) -> "Features":
        """Return the continuous features, and the discrete ones in the mask `is_kept`."""
        mask, lengths = np.append(np.ones(self.dimension, bool), is_kept), np.diff(self.starts)
        return replace(
            self,
            columns=self.columns[mask],
            starts=np.cumsum([0, *lengths[mask]], dtype=np.int32),
            known_values=self.known_values[np.repeat(mask, lengths)],
        )

    def standardize_rows(self, X: np.ndarray) -> np.ndarray:
        """Return the (row_count, d) transformed continuous features; NaN where missing."""
        origin, inverse_unit, is_logarithmic, slope, intercept = self.transforms.T
        with np.errstate(over="ignore"):
            scaled = (X[:, self.columns[: self.dimension]] - origin) * inverse_unit
        scaled = np.where(is_logarithmic, np.sign(scaled) * np.log1p(np.abs(scaled)), scaled)
        return np.clip(scaled * slope + intercept, -MAX_STANDARD_SCORE, MAX_STANDARD_SCORE)

    def find_known_values(self, X: np.ndarray) -> np.ndarray:
        """Return each feature value's index in `known_values`, or -1."""
        indices = np.full((len(X), len(self.columns)), -1)
        for feature in np.flatnonzero(np.diff(self.starts)):
            first, stop = self.starts[feature : feature + 2]
            values = X[:, self.columns[feature]]
            found = first + np.searchsorted(self.known_values[first : stop - 1], values)
            indices[:, feature] = np.where(self.known_values[found] == values, found, -1)
        return indices

    def get_tie_variances(self, X: np.ndarray) -> np.ndarray:
        """Return the (row_count, d) variances that rounding adds to the standardized values."""
        return np.append(self.tie_variances, 0)[self.find_known_values(X)[:, : self.dimension]]

    def encode_levels(self, X: np.ndarray) -> np.ndarray:
        """Return the (row_count, level_count) one-hot matrix of the discrete features."""
        indices = self.find_known_values(X)[:, self.dimension :]
        indicators = np.zeros((len(X), self.level_starts[-1]))
        indicators[np.nonzero(indices >= 0)[0], indices[indices >= 0] - len(self.tie_variances)] = 1
        return indicators


def has_usable_range(low: float, high: float) -> bool:
    """Return whether the range of a column's values, and its inverse, are far from overflow."""
    return 1 / MAX_RANGE < float(high) - float(low) < MAX_RANGE


def count_values(column: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted distinct values of `column` other than NaN, and their total weights."""
    is_observed = ~np.isnan(column)
    values, inverse = np.unique(column[is_observed], return_inverse=True)
    return values, np.bincount(inverse, weights[is_observed], len(values))


def compute_normal_scores(totals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the variance of a standard normal over each value's rank interval."""
    fractions = totals / totals.sum()
    edges = ndtri(np.clip(np.append(0, fractions.cumsum()), 1e-12, 1 - 1e-12))
    density = np.exp(-(edges**2) / 2) / np.sqrt(2 * np.pi)
    means = -np.diff(density) / fractions
    return means, np.maximum(1 - np.diff(edges * density) / fractions - means**2, 0)


def fit_features(
    X: np.ndarray, weights: np.ndarray, continuous: np.ndarray, discrete: np.ndarray
) -> Features:
    """Fit the columns `continuous` and `discrete` of the weighted sample X. Each must vary."""
    transforms, known_values, tie_variances = [], [], [np.empty(0)]
    for column in continuous:
        values, totals = count_values(X[:, column], weights)
        scores, variances = compute_normal_scores(totals)
        transforms.append(_fit_transform(values, totals, scores))
        is_tied = (totals > weights.min()) & (totals >= MIN_TIE_FRACTION * totals.sum())
        known_values.append(values[is_tied])
        tie_variances.append(variances[is_tied])
    for column in discrete:
        values, totals = count_values(X[:, column], weights)
        known_values.append(values[totals >= min(2 * weights.min(), totals.max())])
    return Features(
        np.concatenate([continuous, discrete]).astype(np.int32),
        np.reshape(transforms, (-1, 5)),
        np.cumsum([0, *map(len, known_values)], dtype=np.int32),
        np.concatenate([np.empty(0), *known_values]),
        np.concatenate(tie_variances).astype(np.float32),
    )


def _fit_transform(values: np.ndarray, totals: np.ndarray, scores: np.ndarray) -> list[float]:
    """Return the row of `Features.transforms` that standardizes a column and reduces its skew."""
    indices = np.searchsorted(totals.cumsum(), FITTED_QUANTILES * totals.sum())
    quantiles = values[indices]
    width = quantiles[-1] - quantiles[0]
    if width == 0:  # nearly constant: the rare values set the scale
        width = values[-1] - values[0]
        variance = np.average(((values - quantiles[0]) / width) ** 2, weights=totals)
        return [quantiles[0], 1 / width, False, variance**-0.5, 0]

    shift_count = len(LOGARITHM_SHIFTS)
    origins = np.repeat([quantiles[0], values[0], values[-1]], [1, shift_count, shift_count])
    units = width * np.concatenate([[1], LOGARITHM_SHIFTS, LOGARITHM_SHIFTS])
    candidates = (quantiles - origins[:, None]) / units[:, None]
    candidates[1:] = np.sign(candidates[1:]) * np.log1p(np.abs(candidates[1:]))
    means, deviations = candidates.mean(axis=1), np.maximum(candidates.std(axis=1), 1e-300)
    targets = (scores[indices] - scores[indices].mean()) / scores[indices].std()
    errors = 1 - ((candidates - means[:, None]) * targets).mean(axis=1) / deviations
    is_skewed = errors[0] > max(MIN_SKEW_ERROR, MIN_SKEW_REDUCTION * errors.min())
    best = errors.argmin() if is_skewed and not is_multimodal(values, totals) else 0
    slope = 1 / deviations[best]
    return [origins[best], 1 / units[best], best > 0, slope, -means[best] * slope]
