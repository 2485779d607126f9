"""Select the clustering method and its input columns from the column roles alone."""

from typing import NamedTuple

from gpuclust.io.errors import UsageError
from gpuclust.tables.column import Column

METHODS = ("auto", "natural", "peaks", "modes", "mixture")
# A table of this many number columns or fewer is a set of points, even on a coarse lattice.
MAX_POINT_DIMENSION = 3


class Plan(NamedTuple):
    method: str
    columns: list[Column]
    reason: str


def is_continuous(column: Column) -> bool:
    return column.role == "number" and len(column.few_values) == 0


def is_discrete(column: Column) -> bool:
    return column.role == "category" or len(column.few_values) > 0


def is_lattice(columns: list[Column]) -> bool:
    """Return whether `columns` are a few coordinates, of which some have few values."""
    are_coordinates = all(column.role == "number" and column.is_axis for column in columns)
    return (
        are_coordinates and len(columns) <= MAX_POINT_DIMENSION and any(map(is_discrete, columns))
    )


def select_axes(columns: list[Column], total_weight: float) -> list[Column]:
    """Return the continuous columns, less those whose values would mostly be imputed."""
    continuous = list(filter(is_continuous, columns))
    return [column for column in continuous if 2 * column.n_missing <= total_weight] or continuous


def plan_method(method: str, used: list[Column], total_weight: float) -> Plan:
    """Return the plan for `method`. For "auto" it is the one that applies without the mixture.

    Distances suit continuous columns. A category or a rating among them would cut every cluster
    into one sheet for each of its values.
    """
    prefix = "" if method == "auto" else "it was requested; "
    numeric_method = "natural" if method == "auto" else method
    if vectors := [column for column in used if column.role == "vector"]:
        if method in ("modes", "mixture"):
            raise UsageError(
                f"method {method!r} cannot cluster the vector column {vectors[0].name!r}; choose "
                f"another method, or pass --ignore {vectors[0].name!r} (in Python, roles=)"
            )
        reason = "the vectors decide the clusters, and other columns only describe them"
        return Plan(numeric_method, vectors, prefix + reason)

    axes = select_axes(used, total_weight)
    if method == "modes":
        return Plan(method, used, "it was requested")
    if method == "mixture":
        columns = [c for c in used if not axes or is_continuous(c) or is_discrete(c)]
        return Plan(method, columns, "it was requested")
    are_points = len(used) <= MAX_POINT_DIMENSION and all(c.role == "number" for c in used)
    if method == "auto" and sum(map(is_discrete, used)) > len(axes) and not are_points:
        return Plan("modes", used, "most columns are categories or short scales")
    if 0 < len(axes) < len(used) and not is_lattice(used):
        reason = "the continuous columns decide the clusters, and other columns only describe them"
        return Plan(numeric_method, axes, prefix + reason)
    return Plan(numeric_method, used, f"{prefix}every column is an axis")
