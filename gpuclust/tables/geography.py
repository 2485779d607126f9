"""Pairs of latitude and longitude columns, in degrees."""

import re

import numpy as np

from gpuclust.io.errors import UsageError, join_names
from gpuclust.tables.column import Column, normalize_name

LATITUDE_WORD = re.compile(r"\b(lat|latitude)\b")
LONGITUDE_WORD = re.compile(r"\b(lon|lng|long|longitude)\b")
LATITUDE_RANGE, LONGITUDE_RANGE = (-90, 90), (-180, 360)


def find_position_pairs(columns: list[Column]) -> list[tuple[int, int]]:
    """Return the indices of each (latitude, longitude) pair, such as pickup_lat and pickup_lon.

    The other words of the two names must be equal, and the values must be valid angles.
    """

    def index_by_other_words(word: re.Pattern[str], low: float, high: float) -> dict[str, int]:
        return {
            word.sub("", normalize_name(column.name)): index
            for index, column in enumerate(columns)
            if word.search(normalize_name(column.name)) and _is_within(column, low, high)
        }

    latitudes = index_by_other_words(LATITUDE_WORD, *LATITUDE_RANGE)
    longitudes = index_by_other_words(LONGITUDE_WORD, *LONGITUDE_RANGE)
    pairs = [(latitudes[key], longitudes[key]) for key in latitudes if key in longitudes]
    return [pair for pair in pairs if pair[0] != pair[1]]


def require_position_pairs(columns: list[Column]) -> list[tuple[int, int]]:
    """Return the pairs for metric="haversine": named ones, or else the only two columns."""
    if pairs := find_position_pairs(columns):
        return pairs
    if (
        len(columns) == 2
        and _is_within(columns[0], *LATITUDE_RANGE)
        and _is_within(columns[1], *LONGITUDE_RANGE)
    ):
        return [(0, 1)]
    raise UsageError(
        "metric='haversine' requires a latitude and a longitude in degrees, named lat and lon or "
        f"as the only two continuous columns; got {join_names([c.name for c in columns])}"
    )


def _is_within(column: Column, low: float, high: float) -> bool:
    return column.role == "number" and low <= column.quantiles[0] and column.quantiles[-1] <= high


def find_longitude_origin(column: Column) -> float:
    """Return the middle of the widest gap between the longitudes of `column`."""
    angles = np.sort(column.quantiles.astype(np.float64) % 360)
    gaps = np.diff(angles, append=angles[0] + 360)
    return float(angles[gaps.argmax()] + gaps.max() / 2 - 360)


def unwrap_longitudes(longitudes: np.ndarray, origin: float) -> np.ndarray:
    """Return equivalent longitudes in [origin, origin + 360), so that no cluster spans a seam."""
    return longitudes - 360 * np.floor((longitudes - origin) / 360)
