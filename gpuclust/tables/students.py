"""A generated table of student records, for the demo, the manual and the tests."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

SUBJECTS = ("maths", "physics", "literature")
REGIONS = ("north", "east", "south", "west")
# Per generated group: mean marks, mean weekly study hours, and fraction of the rows.
MEAN_MARKS = ((84, 82, 55), (54, 50, 84), (40, 38, 44), (83, 80, 86))
MEAN_HOURS = (14, 11, 5, 20)
GROUP_FRACTIONS = (0.35, 0.3, 0.2, 0.15)
NULL_FRACTION = 0.03


def student_table(n_rows: int = 2000, seed: int = 0) -> tuple[pa.Table, np.ndarray]:
    """Generate student records with four groups, mixed column types and nulls.

    Parameters
    ----------
    n_rows : int, default=2000
        Number of rows.
    seed : int, default=0
        Random seed.

    Returns
    -------
    table : pyarrow.Table of shape (n_rows, 9)
        An id, a name, three marks, study hours, a region, a date and a boolean.
    groups : ndarray of shape (n_rows,)
        Ground-truth group of each row.

    Examples
    --------
    >>> table, groups = student_table(100)
    >>> table.shape, groups.shape
    ((100, 9), (100,))
    """
    rng = np.random.default_rng(seed)
    groups = rng.choice(len(GROUP_FRACTIONS), n_rows, p=GROUP_FRACTIONS)

    def add_nulls(values: np.ndarray) -> pa.Array:
        return pa.array(values, mask=rng.random(n_rows) < NULL_FRACTION)

    def format_numbers(numbers: np.ndarray) -> pa.Array:
        return pa.array(numbers).cast(pa.string())

    marks = np.take(MEAN_MARKS, groups, axis=0) + rng.normal(0, 4.5, (n_rows, len(SUBJECTS)))
    marks = marks.clip(0, 100).round().astype(np.int64)
    hours = (np.take(MEAN_HOURS, groups) + rng.normal(0, 1.5, n_rows)).clip(0).round(1)
    regions = np.where(rng.random(n_rows) < 0.6, groups, rng.integers(4, size=n_rows))
    columns = {
        "student_id": pc.utf8_lpad(format_numbers(np.arange(n_rows) + 1), 3, "0"),
        "name": pc.binary_join_element_wise(
            "Student", format_numbers(rng.permutation(n_rows)), " "
        ),
        **{subject: add_nulls(marks[:, index]) for index, subject in enumerate(SUBJECTS)},
        "study_hours": add_nulls(hours),
        "region": add_nulls(np.take(REGIONS, regions)),
        "enrolled": add_nulls(np.datetime64("2023-09-01") + rng.integers(730, size=n_rows)),
        "scholarship": rng.random(n_rows) < np.where(groups == 3, 0.7, 0.1),
    }
    return pa.table(columns), groups
