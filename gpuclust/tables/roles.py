"""Infer each column's role: number, category, date, vector, id, text or constant."""

import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuclust.io import parsing
from gpuclust.io.errors import CellError, DataError, UsageError, join_names
from gpuclust.io.vectors import is_number_list, is_vector_column, read_vectors
from gpuclust.tables.column import (
    N_QUANTILES,
    ROLES,
    USED_ROLES,
    Column,
    find_level_indices,
    normalize_name,
)

# A number column is discrete if it has at most FEW_VALUES values (a 0 to 10 scale) with a mean of
# at least ROWS_PER_FEW_VALUE rows each. Distance-based methods would split clusters by its values.
FEW_VALUES, ROWS_PER_FEW_VALUE = 11, 5
# Maximum cardinality of a category that is named like an identifier (region_id, course_name).
MAX_ID_NAMED_LEVELS = 64
# Maximum cardinality of any other category.
MAX_LEVELS = 10_000
# Number of values sampled to infer whether a text column holds numbers, dates or strings.
SAMPLE_CELLS = 32_768
# n random integers in a range r have about n^2 / 2r collisions. A column with none, although this
# many are expected, holds serial numbers; 20 consecutive integers qualify.
MIN_EXPECTED_COLLISIONS = 10
# Minimum mean word count of free text; names and codes are shorter.
WORDS_IN_FREE_TEXT = 4

SERIAL, ONE_VALUE = "close whole numbers that never repeat", "one value"
ONE_VECTOR = "one vector"
# A mostly numeric column with this many distinct alphanumeric values holds keys, not typos.
MIN_KEY_CODES = 3
KEY_CELL, KEY_DIGITS = r"^[\pL_/#.-]*\d[\pL\d_/#.-]*$", r"^\d+([eE]\d+)?$"
# A number with a unit, a range or a date: not evidence of a key.
QUANTITY = r"^\d+([a-z]{1,4}|[KMG]B?)$|^\d{1,3}-\d{1,3}$|^-?[\d.]*$"

CODE_NAME = re.compile(r"(^| )(id|uuid|guid|key|code|zip|zipcode|postcode|phone)$|^id ")
SERIAL_NAME = re.compile(r"(^| )(no|nr|num|number)$|^(index|row|unnamed ?0|index level 0)$|id$")
PERSON_NAME = re.compile(r"^(first|last|full|given|family|sur)? ?name$|(^| )e ?mail$")

ParsedColumn = tuple[Column, np.ndarray | None]


@dataclass
class RoleFinder:
    """Infers column roles and parses the values, in one pass per column."""

    missing: Sequence[str]
    date_format: str | None
    weights: np.ndarray | None

    def examine_table(
        self, table: pa.Table, overrides: Mapping[str, str], n_workers: int
    ) -> tuple[list[Column], dict[str, np.ndarray]]:
        """Return the metadata of every column, and the parsed values of the used columns."""
        if table.num_rows == 0 or table.num_columns == 0:
            raise DataError(f"the table is empty: its shape is {table.shape}")
        names = table.column_names
        known_names = set(names)
        for name, role in overrides.items():
            if name not in known_names:
                raise UsageError(f"no column is named {name!r}; there are {join_names(names)}")
            if role not in ROLES:
                raise UsageError(f"roles[{name!r}] must be one of {', '.join(ROLES)}; got {role!r}")
        overrides = {**overrides, **_assign_vector_roles(table, overrides)}
        finder, is_filled = self, ~parsing.find_blank_rows(table)
        if not is_filled.all():  # a blank row would add a missing level to every category
            finder = replace(
                self, weights=is_filled * (1.0 if self.weights is None else self.weights)
            )
        with ThreadPoolExecutor(n_workers) as pool:
            results = list(
                pool.map(finder._examine_column, names, table.columns, map(overrides.get, names))
            )
        if not any(column.is_used for column, _ in results):
            results = [self._apply_fallback(column, table[column.name]) for column, _ in results]
        columns = [column for column, _ in results]
        if not any(column.is_used for column in columns):
            roles = ", ".join(f"{column.name!r} is {column.role}" for column in columns[:8])
            raise DataError(
                f"no column can be clustered: {roles}; to use one, pass --role NAME=number or "
                "NAME=category (in Python, roles=)"
            )
        return columns, {column.name: values for column, values in results if values is not None}

    def _examine_column(
        self, name: str, column: pa.ChunkedArray, override: str | None
    ) -> ParsedColumn:
        """Return the column's metadata and, if it is used, its parsed values."""
        if override is not None and override not in USED_ROLES:
            return Column(name, override, "as given"), None
        is_categorical = pa.types.is_dictionary(column.type)
        column = parsing.normalize_type(column)
        kind = column.type
        if override == "vector":
            if not (is_number_list(kind) or parsing.is_text(kind)):
                raise UsageError(f"column {name!r} holds {kind}, which cannot be a vector")
            return _examine_vectors(name, column, "as given")
        if override is None and is_vector_column(column):
            return _examine_vectors(name, column, "lists of numbers")
        is_scalar = parsing.is_text(kind) or parsing.is_number(kind) or parsing.is_date(kind)
        if not (is_scalar or kind == "bool"):
            if override is not None:
                raise UsageError(f"column {name!r} holds {kind}, which cannot be a {override}")
            return Column(name, "ignore", f"holds {kind}"), None
        if override is not None:
            read = getattr(self, f"_parse_{override}")
            info, values = read(name, column)
            if info.is_used:
                info.reason = "as given"
            return info, values

        if PERSON_NAME.search(normalize_name(name)) and parsing.is_text(kind):
            return Column(name, "id", "named like one"), None
        if parsing.is_date(kind):
            return self._parse_date(name, column)
        if is_categorical:
            return self._infer_from_levels(name, column)
        if parsing.is_number(kind):
            return self._infer_from_numbers(name, column)
        if parsing.is_text(kind):
            return self._infer_from_text(name, column)
        return self._parse_category(name, column)

    def _apply_fallback(self, info: Column, column: pa.ChunkedArray) -> ParsedColumn:
        """Use a serial or constant column when no other is usable; equal rows form one cluster."""
        if info.reason == SERIAL:
            return self._parse_number(info.name, parsing.normalize_type(column))
        if info.reason == ONE_VECTOR:
            return _examine_vectors(info.name, parsing.normalize_type(column), ONE_VECTOR, True)
        if info.reason != ONE_VALUE:
            return info, None
        strings, row_indices = parsing.read_levels(parsing.normalize_type(column), self.missing)
        levels = sorted(set(strings[np.unique(row_indices)]), reverse=True)
        info = Column(info.name, "category", ONE_VALUE, info.n_missing, levels=levels)
        return info, find_level_indices(levels, strings, row_indices)

    def _infer_from_numbers(self, name: str, column: pa.ChunkedArray) -> ParsedColumn:
        values = parsing.read_numbers(name, column, self.missing)
        info, ordered = self._compute_quantiles(name, "number", values)
        if not info.is_used:
            return info, None
        n_distinct = 1 + int(np.count_nonzero(ordered[1:] != ordered[:-1]))
        if n_distinct == 2 and (ordered[0], ordered[-1]) == (0, 1):
            return self._parse_category(name, column)  # booleans in SQLite and spreadsheets
        words, all_differ = normalize_name(name), n_distinct == len(ordered)
        if (all_differ or CODE_NAME.search(words)) and _are_integers(ordered):
            if CODE_NAME.search(words):
                return self._infer_from_levels(name, column)
            if SERIAL_NAME.search(words):
                return Column(name, "id", "named like one, and every value differs"), None
            n_possible = float(ordered[-1]) - float(ordered[0]) + 1
            is_serial = n_distinct**2 >= 2 * n_possible * MIN_EXPECTED_COLLISIONS
            if is_serial and words not in ("x", "y", "z"):
                return Column(name, "id", SERIAL), None
        if n_distinct <= min(FEW_VALUES, len(ordered) / ROWS_PER_FEW_VALUE):
            info.few_values = ordered[np.r_[True, ordered[1:] != ordered[:-1]]]
            info.reason = f"only {n_distinct} values"
        return info, values

    def _infer_from_text(self, name: str, column: pa.ChunkedArray) -> ParsedColumn:
        if parsing.try_cast_numbers(column[: parsing.PROBE_CELLS]) is not None:
            with suppress(CellError):  # non-numeric values in later rows are handled below
                return self._infer_from_numbers(name, column)
        absent = [*parsing.MISSING_MARKERS, *self.missing]
        sample = parsing.mask_values(parsing.sample_cells(column, SAMPLE_CELLS), absent).drop_null()
        if len(sample) == 0:  # a sparse column may have values between the sampled rows
            sample = parsing.mask_values(column, absent).drop_null()[:SAMPLE_CELLS]
        if len(sample) == 0:
            return Column(name, "constant", "no values", len(column)), None

        strings, counts = pc.value_counts(sample).flatten()
        strings, counts = pa.chunked_array([strings]), counts.to_numpy()
        is_number = parsing.match_regex(
            parsing.strip_unit_signs(strings), f"{parsing.NUMBER}|{parsing.NOT_FINITE}"
        )
        # "2, 3, 4, 5more" is an ordinal scale; a non-numeric value that occurs once is a typo.
        is_scale = len(counts) <= FEW_VALUES and counts[~is_number].min(initial=len(column)) > 1
        n_numbers = counts[is_number | parsing.match_regex(strings, parsing.DECORATED_NUMBER)].sum()
        if is_number.all() or (2 * n_numbers >= len(sample) and not is_scale):
            try:
                return self._infer_from_numbers(name, column)
            except CellError:
                # Ids such as 1041, 1042, A17.
                if not (CODE_NAME.search(normalize_name(name)) or self._has_keys(name, column)):
                    raise
        is_date = parsing.match_regex(strings, f"{parsing.ISO_DATE}|{parsing.NON_ISO_DATE}")
        if self.date_format is not None:
            is_date = is_date | np.isfinite(parsing.parse_dates(strings, self.date_format))
        if 2 * counts[is_date].sum() > len(sample):
            date_format = self._infer_date_format(name, strings)
            if date_format is not None or parsing.match_regex(strings, parsing.ISO_DATE).any():
                return self._parse_date(name, column)
        if len(counts) > MAX_LEVELS:
            return self._classify_unique_text(name, strings), None
        return self._infer_from_levels(name, column)

    def _has_keys(self, name: str, column: pa.ChunkedArray) -> bool:
        """Return whether text that is mostly digits holds keys, and not mistyped numbers."""
        text = parsing.mask_values(column, [*parsing.MISSING_MARKERS, *self.missing]).drop_null()
        is_digits = parsing.match_regex(text, KEY_DIGITS)
        codes = pa.chunked_array([text.filter(pa.array(~is_digits)).unique()])
        if not is_digits.any() or not parsing.match_regex(codes, KEY_CELL).all():
            return False
        n_codes = int(np.count_nonzero(~parsing.match_regex(codes, QUANTITY)))
        if not 0 < n_codes < MIN_KEY_CODES:
            return n_codes > 0
        integers = text.filter(pa.array(parsing.match_regex(text, r"^\d+$")))
        return replace(self, weights=None)._infer_from_numbers(name, integers)[0].role == "id"

    def _infer_from_levels(self, name: str, column: pa.ChunkedArray) -> ParsedColumn:
        words = normalize_name(name)
        limit = (
            MAX_ID_NAMED_LEVELS if CODE_NAME.search(words) or words.endswith("name") else MAX_LEVELS
        )
        # Check the first rows before hashing what may be millions of distinct strings.
        if pc.count_distinct(column[:SAMPLE_CELLS]).as_py() <= 2 * limit:
            info, values = self._parse_category(name, column)
            n_levels = len(info.levels) - ("" in info.levels)
            n_present = self._count_rows(len(column)) - info.n_missing
            repeats = 2 * n_levels <= n_present or n_levels < min(n_present, FEW_VALUES)
            if not info.is_used or (n_levels <= limit and repeats):
                return info, values
        return self._classify_unique_text(name, column[:SAMPLE_CELLS].cast(pa.large_string())), None

    def _classify_unique_text(self, name: str, text: pa.ChunkedArray) -> Column:
        n_words = pc.list_value_length(pc.utf8_split_whitespace(parsing.mask_values(text, [""])))
        if (pc.mean(n_words).as_py() or 0) >= WORDS_IN_FREE_TEXT:
            return Column(name, "text", "sentences that seldom repeat")
        return Column(name, "id", "too many different values to be groups")

    def _parse_number(self, name: str, column: pa.ChunkedArray) -> ParsedColumn:
        is_iso = parsing.is_text(column.type) and parsing.match_regex(
            column[:SAMPLE_CELLS], parsing.ISO_DATE
        )
        if parsing.is_date(column.type) or np.any(is_iso):
            info, values = self._parse_date(name, column)
            info.role = "number" if info.is_used else info.role
            return info, values
        values = parsing.read_numbers(name, column, self.missing)
        info, _ = self._compute_quantiles(name, "number", values)
        return info, values if info.is_used else None

    def _parse_date(self, name: str, column: pa.ChunkedArray) -> ParsedColumn:
        date_format = self.date_format
        if not parsing.is_date(column.type):
            text = column.cast(pa.large_string())
            strings = parsing.mask_values(text, [*parsing.MISSING_MARKERS, *self.missing]).unique()
            date_format = self._infer_date_format(name, pa.chunked_array([strings.drop_null()]))
        values = parsing.read_dates(name, column, self.missing, date_format)
        info, _ = self._compute_quantiles(name, "date", values)
        info.holds_dates, info.date_format = True, date_format
        return info, values if info.is_used else None

    def _infer_date_format(self, name: str, strings: pa.ChunkedArray) -> str | None:
        if self.date_format is not None:
            return self.date_format
        non_iso = strings.filter(pa.array(~parsing.match_regex(strings, parsing.ISO_DATE)))
        if len(non_iso) == 0:
            return None
        return parsing.infer_date_format(name, parsing.sample_cells(non_iso, SAMPLE_CELLS))

    def _parse_category(self, name: str, column: pa.ChunkedArray) -> ParsedColumn:
        strings, row_indices = parsing.read_levels(column, self.missing)
        levels, level_indices = np.unique(strings, return_inverse=True)

        def count_levels(weights: np.ndarray | None) -> np.ndarray:
            string_counts = np.bincount(row_indices, weights, minlength=len(strings))
            return np.bincount(level_indices, string_counts)

        mass = count_levels(self.weights)
        n_rows = mass if self.weights is None else count_levels(self.weights > 0)
        order = np.argsort(-mass, kind="stable")[: np.count_nonzero(mass)]
        n_missing = int(n_rows[0])  # "" sorts first and is always present
        n_levels = len(order) - (n_missing > 0)
        if n_levels <= 1 and (n_missing == 0 or n_levels == 0):
            return Column(name, "constant", ONE_VALUE if n_levels else "no values"), None
        info = Column(name, "category", f"{n_levels} levels", n_missing)
        info.levels = levels[order].tolist()
        for level in {"0", "1"}.intersection(info.levels):
            row = int((strings == level)[row_indices].argmax())
            info.spellings[level] = str(column[row].as_py()).strip().removesuffix(".0")
        return info, find_level_indices(info.levels, strings, row_indices)

    def _compute_quantiles(
        self, name: str, role: str, values: np.ndarray
    ) -> tuple[Column, np.ndarray]:
        """Return the metadata of a number or date column, and its sorted non-missing values."""
        fractions = (np.arange(N_QUANTILES) + 0.5) / N_QUANTILES
        if self.weights is None:
            ordered = np.sort(values)
            ordered = ordered[: np.searchsorted(ordered, ordered.dtype.type(np.nan))]
            ranks = (fractions * len(ordered)).astype(np.int64)
        else:
            rows = np.flatnonzero((self.weights > 0) & ~np.isnan(values))
            rows = rows[np.argsort(values[rows])]
            ordered, mass = values[rows], np.cumsum(self.weights[rows])
            ranks = np.searchsorted(mass, fractions * mass[-1:].sum(), side="right")
        n_missing = self._count_rows(len(values)) - len(ordered)
        if len(ordered) == 0 or ordered[0] == ordered[-1]:
            reason = ONE_VALUE if len(ordered) else "no values"
            return Column(name, "constant", reason, n_missing), ordered
        quantiles = ordered[np.r_[0, ranks, -1]].astype(np.float64)
        return Column(name, role, f"{role}s", n_missing, quantiles), ordered

    def _count_rows(self, n_cells: int) -> int:
        return n_cells if self.weights is None else int(np.count_nonzero(self.weights))


def _assign_vector_roles(table: pa.Table, overrides: Mapping[str, str]) -> dict[str, str]:
    """Return the role "ignore" for the vector columns that were not chosen.

    Vector columns have no common unit, so they are concatenated only on request.
    """
    candidates = [
        name
        for name, column in zip(table.column_names, table.columns, strict=True)
        if name not in overrides and _is_vector_candidate(column)
    ]
    if "vector" in overrides.values():
        return dict.fromkeys(candidates, "ignore")
    if len(candidates) > 1:
        raise UsageError(
            f"several columns hold vectors: {join_names(candidates)}; pass --role NAME=vector for "
            "each one that decides the clusters, or --ignore NAME (in Python, roles=)"
        )
    return {}


def _is_vector_candidate(column: pa.ChunkedArray) -> bool:
    is_list = isinstance(column.type, pa.BaseExtensionType) or pa.types.is_nested(column.type)
    return is_vector_column(
        parsing.normalize_type(column if is_list else column[: parsing.PROBE_CELLS])
    )


def _examine_vectors(
    name: str, column: pa.ChunkedArray, reason: str, keeps_constant: bool = False
) -> ParsedColumn:
    matrix = read_vectors(name, column)
    if not keeps_constant and (matrix[-1] == matrix[0]).all() and (matrix == matrix[0]).all():
        return Column(name, "constant", ONE_VECTOR), None
    return Column(name, "vector", reason, n_dimensions=matrix.shape[1]), matrix


def _are_integers(ordered: np.ndarray) -> bool:
    probe = ordered[:: len(ordered) // parsing.PROBE_CELLS + 1]
    return all(np.array_equal(values, np.floor(values)) for values in (probe, ordered))
