"""Encode column values as estimator input: a matrix of points or of integer codes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from gpuclust.backend import Backend
from gpuclust.primitives.sphere import convert_to_unit_vectors
from gpuclust.tables.column import N_QUANTILES, Column
from gpuclust.tables.geography import find_longitude_origin, find_position_pairs, unwrap_longitudes
from gpuclust.tables.imputation import choose_donors, impute_missing

Values = Mapping[str, np.ndarray]

# Columns whose spreads differ by more than this factor are assumed to have different units. Below
# it, scaling distorts the distances between clusters more than it corrects units.
SAME_UNIT_RATIO = 5.0
# The same threshold for columns that are all named like axes (x, y; lat, lon; pc1).
SAME_AXES_RATIO = 100.0
# Fraction of each tail that is excluded from the scale estimate, for robustness to outliers.
TAIL_FRACTION = 0.025
# Number of most frequent levels that are one-hot encoded; rarer levels map to the origin.
MAX_LEVEL_AXES = 16
N_BINS = 4
# This many complete rows show the clusters, even if they are under half of the rows.
ENOUGH_COMPLETE_ROWS = 256


@dataclass
class Coordinates:
    """Encodes rows as points: one axis per number or date column, and one-hot categories.

    A latitude and its longitude become three axes, on a sphere whose unit of length is a degree.
    """

    names: list[str]
    divisors: np.ndarray  # per column; all 1 if the columns have the same unit
    n_levels: np.ndarray  # per column; 0 for a number or a date
    donors: np.ndarray  # complete training points, used for imputation
    latitude_names: dict[str, str] = field(default_factory=dict)  # by the longitude's name

    @classmethod
    def from_columns(
        cls, columns: list[Column], scale: bool | str, position_pairs: list[tuple[int, int]]
    ) -> "Coordinates":
        spreads = np.array([compute_spread(column) for column in columns])
        for latitude, longitude in position_pairs:
            spread = _compute_position_spread(columns[latitude], columns[longitude])
            spreads[[latitude, longitude]] = spread
        if scale == "auto":
            limit = SAME_AXES_RATIO if all(c.is_axis for c in columns) else SAME_UNIT_RATIO
            only_numbers = all(column.role == "number" for column in columns)
            scale = not only_numbers or spreads.max() > limit * spreads.min()
        return cls(
            names=[column.name for column in columns],
            divisors=spreads if scale else np.ones(len(columns)),
            n_levels=np.array([min(len(column.levels), MAX_LEVEL_AXES) for column in columns]),
            donors=np.empty((0, 0)),
            latitude_names={columns[lon].name: columns[lat].name for lat, lon in position_pairs},
        )

    @property
    def longitude_names(self) -> list[str]:
        return list(self.latitude_names)

    @property
    def is_scaled(self) -> bool:
        return bool((self.divisors != 1).any())

    def fit_encode(
        self, host: Backend, values: Values, is_counted: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the points, and a mask of the `is_counted` rows to fit on.

        Imputed rows are excluded from the fit, unless they are far from every donor or too few
        rows are complete. Values copied from the same donors would form clusters.
        """
        points, is_complete = self._build_points(host, values)
        required_count = min(np.count_nonzero(is_counted) / 2, ENOUGH_COMPLETE_ROWS)
        has_enough = np.count_nonzero(is_complete & is_counted) >= required_count
        is_eligible = is_counted & is_complete if has_enough else is_counted
        self.donors = choose_donors(host, points, is_eligible)
        incomplete = np.flatnonzero(~is_complete)
        is_near_donor = impute_missing(host, points, incomplete, self.donors)
        is_included = is_counted.copy()
        if has_enough:
            is_included[incomplete[is_near_donor]] = False
        return points, is_included

    def encode_values(self, host: Backend, values: Values) -> np.ndarray:
        points, is_complete = self._build_points(host, values)
        impute_missing(host, points, np.flatnonzero(~is_complete), self.donors)
        return points

    def _build_points(self, host: Backend, values: Values) -> tuple[np.ndarray, np.ndarray]:
        axes, divisors = list[np.ndarray](), list[float]()
        is_complete = np.ones(len(values[self.names[0]]), dtype=bool)
        for name, divisor, n_levels in zip(self.names, self.divisors, self.n_levels, strict=True):
            if n_levels:
                axes += [values[name] == level for level in range(n_levels)]
            else:
                is_complete &= ~np.isnan(values[name])
                if name in self.latitude_names:
                    angles = np.radians(
                        [values[self.latitude_names[name]], values[name]], dtype=float
                    )
                    axes += map(np.degrees, convert_to_unit_vectors(np, *angles))
                elif name not in self.latitude_names.values():
                    axes.append(values[name])
            divisors += [divisor] * (len(axes) - len(divisors))
        dtype = self.donors.dtype if self.donors.size else np.result_type(np.float32, *axes)
        points = stack_columns(host, axes, dtype)
        if self.is_scaled:
            points /= np.array(divisors, dtype)
        return points, is_complete


@dataclass
class Codes:
    """Encodes rows as small integers: the level of a category, or the bin of a number or date."""

    names: list[str]
    edges: list[np.ndarray | None]  # per column; None for a category

    @classmethod
    def from_columns(cls, columns: list[Column]) -> "Codes":
        edges = [None if c.role == "category" else compute_bin_edges(c, N_BINS) for c in columns]
        return cls([column.name for column in columns], edges)

    def fit_encode(
        self, host: Backend, values: Values, is_counted: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return self.encode_values(host, values), is_counted

    def encode_values(self, host: Backend, values: Values) -> np.ndarray:
        codes = [
            values[name] if edges is None else assign_bins(values[name], edges)
            for name, edges in zip(self.names, self.edges, strict=True)
        ]
        return stack_columns(host, codes, np.result_type(*codes))


@dataclass
class Numbers:
    """Encodes rows for the mixture: numbers and dates with NaN if missing, and level indices."""

    names: list[str]
    longitude_origins: dict[str, float]  # by column name

    @classmethod
    def from_columns(cls, columns: list[Column]) -> "Numbers":
        longitudes = [columns[index] for _, index in find_position_pairs(columns)]
        origins = {column.name: find_longitude_origin(column) for column in longitudes}
        return cls([column.name for column in columns], origins)

    @property
    def longitude_names(self) -> list[str]:
        return list(self.longitude_origins)

    def fit_encode(
        self, host: Backend, values: Values, is_counted: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return self.encode_values(host, values), is_counted

    def encode_values(self, host: Backend, values: Values) -> np.ndarray:
        origins = self.longitude_origins
        columns = [
            unwrap_longitudes(values[name], origins[name]) if name in origins else values[name]
            for name in self.names
        ]
        return stack_columns(host, columns, np.result_type(np.float32, *columns))


@dataclass
class Vectors:
    """Encodes rows as their concatenated, unscaled vector columns."""

    names: list[str]
    dtype: str = "float32"  # of the training points

    def fit_encode(
        self, host: Backend, values: Values, is_counted: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        self.dtype = np.result_type(*(values[name] for name in self.names)).name
        return self.encode_values(host, values), is_counted

    def encode_values(self, host: Backend, values: Values) -> np.ndarray:
        matrices = [values[name] for name in self.names]
        points = matrices[0] if len(matrices) == 1 else np.hstack(matrices)
        return points.astype(self.dtype, copy=False)


Encoder = Coordinates | Codes | Numbers | Vectors


def compute_spread(column: Column) -> float:
    """Return the geometric mean of the standard deviation and range / 6; 1 for a category.

    The standard deviation alone over-shrinks multimodal columns, and the range alone depends on two
    rows. Far outliers are clipped first.
    """
    if column.role == "category":
        return 1.0
    n_tail = int(TAIL_FRACTION * N_QUANTILES)
    low, high = column.quantiles[1 + n_tail], column.quantiles[-2 - n_tail]
    if low == high:  # nearly constant: scale by the range to bound the rare values
        return float(np.ptp(column.quantiles))
    # Normalize by the central range, so that squaring neither overflows nor underflows.
    clipped = np.clip((column.quantiles - low) / (high - low), -1, 2)
    return float(np.sqrt(clipped[1:-1].std() * np.ptp(clipped) / 6) * (high - low))


def _compute_position_spread(latitude: Column, longitude: Column) -> float:
    """Return the larger of the north-south and east-west spreads, in degrees of a great circle."""
    angles = np.sort(unwrap_longitudes(longitude.quantiles, find_longitude_origin(longitude)))
    contraction = np.cos(np.radians(np.median(latitude.quantiles)))
    return max(
        compute_spread(latitude), compute_spread(replace(longitude, quantiles=angles)) * contraction
    )


def compute_bin_edges(column: Column, n_bins: int) -> np.ndarray:
    """Return the inner bin edges: quantiles, or one bin per value of a discrete column."""
    if len(column.few_values):
        return column.few_values[:-1].astype(np.float64)
    edges = np.unique(column.quantiles[np.arange(1, n_bins) * N_QUANTILES // n_bins])
    # Keep the edges below the maximum, so that a frequent maximum gets its own bin.
    return np.unique(np.minimum(edges, np.nextafter(column.quantiles[-1], -np.inf)))


def assign_bins(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return each value's bin index; missing values get the index `len(edges) + 1`."""
    bins = np.isnan(values).view(np.uint8) * np.uint8(len(edges) + 1)
    for edge in edges:  # faster than a binary search for so few edges
        bins += (values > edge).view(np.uint8)
    return bins


def stack_columns(host: Backend, columns: list[np.ndarray], dtype: np.dtype) -> np.ndarray:
    """Stack `columns` into a C-ordered matrix."""
    return np.ascontiguousarray(host.map_rows(lambda *blocks: np.array(blocks, dtype).T, *columns))
