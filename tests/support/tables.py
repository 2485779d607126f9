"""Generated tables, and CSV helpers."""

import csv

import numpy as np


def read_rows(path, delimiter=","):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file, delimiter=delimiter))


def write_rows(path, rows, encoding="utf-8", **dialect):
    with open(path, "w", newline="", encoding=encoding) as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


def get_rows(table):
    """Return the header and the rows, as lists of Python values."""
    return [table.column_names, *(list(row.values()) for row in table.to_pylist())]


def make_two_blobs(n=200, seed=0):
    true_labels = np.arange(n) % 2
    return np.random.default_rng(seed).normal(size=(n, 2)) + 10 * true_labels[:, None], true_labels


def make_categories(n=300, seed=0):
    """Return six text columns from three prototypes, with 10% random cells, and the labels."""
    rng = np.random.default_rng(seed)
    true_labels = np.arange(n) % 3
    codes = np.where(rng.random((n, 6)) < 0.1, rng.integers(3, size=(n, 6)), true_labels[:, None])
    return {
        f"q{index}": np.array(["red", "green", "blue"])[codes[:, index]] for index in range(6)
    }, true_labels
