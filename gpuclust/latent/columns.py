"""The names and the shape of an input table."""

from collections.abc import Sequence
from typing import Any

from gpuclust.primitives.validation import MAX_ROWS

MAX_COLUMNS = 20_000


def get_column_names(X: Any) -> list[Any] | None:
    """Return the column names of a data frame, or None for an array."""
    names = getattr(X, "column_names", getattr(X, "columns", None))
    return None if names is None else list(names)


def find_column_indices(present: list[Any], names: Sequence[Any]) -> list[int]:
    """Return the index in `present` of each of `names`."""
    if present == list(names):
        return list(range(len(present)))
    position = {name: i for i, name in enumerate(present)}
    if absent := [name for name in names if name not in position]:
        raise ValueError(f"X lacks columns that were seen in fit: {absent}")
    if len(position) < len(present) or len(set(names)) < len(names):
        raise ValueError(f"Duplicate column names cannot be aligned; got {present}.")
    return [position[name] for name in names]


def check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2 or 0 in shape:
        raise ValueError(f"X must be a table with at least one row and column; got shape {shape}.")
    for size, limit, unit in zip(shape, (MAX_ROWS, MAX_COLUMNS), ("rows", "columns"), strict=True):
        if size > limit:
            raise ValueError(f"X has {size:,} {unit}; the limit is {limit:,}.")
