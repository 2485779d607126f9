"""The model files of each format version, with the labels that they must still predict.

When the format version increases, add its files with `python -m tests.tables.saved_models`.
"""

from pathlib import Path

import numpy as np
import pyarrow as pa

import gpuclust
from gpuclust.io.vectors import build_vector_column
from gpuclust.model_file import FORMAT_VERSION
from gpuclust.tables.students import student_table

SAVED_DIRECTORY = Path(__file__).with_name("saved")
VERSION_1_KINDS = ("natural", "peaks", "modes", "table-natural", "table-peaks", "table-modes")
KINDS = (*VERSION_1_KINDS, "table-vector", "mixture", "table-mixture", "table-positions")


def select_input(kind, table):
    """Return the columns of a student table that a model of this `kind` takes."""
    if kind == "table-vector":
        marks = select_input("natural", table).astype(np.float32)
        return table.append_column("marks", build_vector_column(marks))
    if kind == "table-positions":
        marks = select_input("natural", table)
        return pa.table({"lat": marks[:, 0] - 60, "lon": (marks[:, 1] + 290) % 360 - 180})
    if kind.startswith("table"):
        return table
    if kind == "modes":
        passes = [table[name].fill_null(0).to_numpy() > 65 for name in table.column_names[2:5]]
        return table.select(["region", "scholarship"]).append_column(
            "passes", [np.sum(passes, axis=0)]
        )
    return np.column_stack([table[name].fill_null(60) for name in ("maths", "literature")])


def create_model(kind, **parameters):
    if kind in ("table-vector", "table-positions"):
        return gpuclust.TableClustering(**parameters)
    if kind.startswith("table"):
        return gpuclust.TableClustering(method=kind.removeprefix("table-"), **parameters)
    names = {
        "natural": "NaturalClustering",
        "peaks": "GridDensityPeaks",
        "modes": "AutoKModes",
        "mixture": "MixtureClustering",
    }
    return getattr(gpuclust, names[kind])(**parameters)


def main():
    from pyarrow import feather

    directory = SAVED_DIRECTORY / f"version-{FORMAT_VERSION}"
    directory.mkdir(parents=True, exist_ok=True)
    training, rows = student_table(150)[0], student_table(40, seed=1)[0]
    expected = rows
    for kind in KINDS:
        model = create_model(kind, n_clusters=4).fit(select_input(kind, training))
        model.save(directory / f"{kind}.gpuclust")
        expected = expected.append_column(kind, [model.predict(select_input(kind, rows))])
    feather.write_feather(expected, directory / "expected.arrow", compression="uncompressed")


if __name__ == "__main__":
    main()
