"""Fitted metadata of one column, and parsing of that column in new rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuclust.io import parsing
from gpuclust.io.errors import join_names
from gpuclust.io.vectors import read_vectors

USED_ROLES = ("number", "category", "date", "vector")
ROLES = (*USED_ROLES, "id", "text", "constant", "ignore")

# Column statistics are computed from evenly spaced quantiles. Unlike floating-point sums, these are
# independent of row order, and a weight of w is exactly equivalent to w duplicates.
N_QUANTILES = 1000

AXIS_NAME = re.compile(
    r"(^| )([xyz]|lat|latitude|lon|lng|long|longitude|easting|northing)$"
    r"|^(x ?[0-3]|(pc|pca|umap|tsne|dim|emb|embedding) ?\d+)$"
)


@dataclass
class Column:
    """A column's role and training statistics.

    Number and date columns have `quantiles` (minimum first, maximum last). Category columns have
    `levels`, by descending frequency, with "" for missing. Vector columns have `n_dimensions`.
    """

    name: str
    role: str
    reason: str
    n_missing: int = 0
    quantiles: np.ndarray = field(default_factory=lambda: np.empty(0), repr=False)
    few_values: np.ndarray = field(default_factory=lambda: np.empty(0), repr=False)
    levels: list[str] = field(default_factory=list, repr=False)
    spellings: dict[str, str] = field(default_factory=dict, repr=False)  # e.g. "1" -> "True"
    holds_dates: bool = False  # also where the role is number
    date_format: str | None = None
    n_dimensions: int = field(default=0, repr=False)
    truncates_to_seconds: bool = field(default=False, repr=False)  # as format version 1 did

    @property
    def is_used(self) -> bool:
        return self.role in USED_ROLES

    @property
    def is_axis(self) -> bool:
        """Whether the name denotes a coordinate axis, such as x, lat or pc1."""
        return bool(AXIS_NAME.search(normalize_name(self.name)))

    def parse_values(
        self, column: pa.ChunkedArray, missing: Sequence[str], date_format: str | None
    ) -> np.ndarray:
        """Parse `column` into floats, a matrix for vectors, or indices into `levels`.

        An unseen level gets the index `len(levels)`.
        """
        if self.truncates_to_seconds:
            column = parsing.truncate_to_seconds(column, self.holds_dates)
        column = parsing.normalize_type(column)
        if self.role == "vector":
            return read_vectors(self.name, column, self.n_dimensions)
        if self.holds_dates:
            return parsing.read_dates(self.name, column, missing, date_format or self.date_format)
        if self.role == "number":
            return parsing.read_numbers(self.name, column, missing)
        return find_level_indices(self.levels, *parsing.read_levels(column, missing))

    def format_level(self, position: int) -> str | None:
        """Return the training table's string representation of a level, or None for missing."""
        return self.spellings.get(self.levels[position], self.levels[position]) or None

    def is_missing(self, values: np.ndarray) -> np.ndarray:
        if self.role == "vector":
            return np.zeros(len(values), bool)
        if self.role != "category":
            return np.isnan(values)
        return values == (self.levels.index("") if "" in self.levels else len(self.levels) + 1)

    def is_out_of_distribution(self, values: np.ndarray) -> np.ndarray:
        """Flag unseen levels, and values outside the training range by more than its width."""
        if self.role == "category":
            return values == len(self.levels)
        if self.role == "vector":  # left to the estimator's prediction radius
            return np.zeros(len(values), bool)
        low, high = self.quantiles[0], self.quantiles[-1]
        return (values < low - (high - low)) | (values > high + (high - low))


def describe_roles(columns: list[Column]) -> str:
    """Return one line per role that lists its columns."""
    names = {role: [c.name for c in columns if c.role == role] for role in ROLES}
    return "\n".join(f"  {role}: {join_names(names[role], 30)}" for role in ROLES if names[role])


def normalize_name(name: str) -> str:
    """Split `name` into lowercase words: StudentID and student_id both give "student id"."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"([a-z])([A-Z])", r"\1 \2", name))).lower()


def find_level_indices(
    levels: list[str], strings: np.ndarray, row_indices: np.ndarray
) -> np.ndarray:
    known = pc.index_in(pa.array(strings, pa.string()), pa.array(levels, pa.string()))
    # A missing value that training did not have gets len(levels) + 1, unlike an unseen level.
    position = np.where(strings == "", len(levels) + 1, len(levels))
    position = np.where(known.is_valid(), known.fill_null(0), position)
    return position.astype(np.min_scalar_type(len(levels) + 1))[row_indices]
