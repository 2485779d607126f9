"""The numeric benchmark suite and its score. docs/benchmarks.md gives the source of the data."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.metrics import adjusted_rand_score

from bench.harness import list_data_files

MAX_ROWS = 20_000


class LabeledSet(NamedTuple):
    name: str
    X: np.ndarray
    references: list[np.ndarray]  # labels from 0, with -1 for noise


def load_numeric_suite(data: Path) -> list[LabeledSet]:
    data_sets = []
    for path in list_data_files(data / "numeric", "**/*.data.gz"):
        X, name = np.loadtxt(path, ndmin=2), path.name.removesuffix(".data.gz")
        if len(X) <= MAX_ROWS:
            files = list_data_files(path.parent, f"{name}.labels*.gz")
            references = [np.loadtxt(file, dtype=int) - 1 for file in files]
            data_sets.append(LabeledSet(f"{path.parent.name}/{name}", X, references))
    if not data_sets:
        raise ValueError(f"{data / 'numeric'} has no data set of at most {MAX_ROWS} rows")
    return data_sets


def compute_ari(labels: np.ndarray, reference: np.ndarray) -> float:
    """Excludes the reference's noise, and counts each predicted noise point as a cluster."""
    labels = np.where(labels < 0, -1 - np.arange(len(labels)), labels)
    return float(adjusted_rand_score(reference[reference >= 0], labels[reference >= 0]))


def compute_best_ari(labels: np.ndarray, references: list[np.ndarray]) -> float:
    return max(compute_ari(labels, reference) for reference in references)
