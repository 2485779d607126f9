"""gpuclust demo: cluster two generated data sets with default parameters."""

import time
from argparse import Namespace
from typing import Any

import numpy as np
from sklearn.datasets import make_circles, make_moons
from sklearn.metrics import adjusted_rand_score

import gpuclust
from gpuclust.io.atomic import AtomicWriter
from gpuclust.io.writers import write_table
from gpuclust.tables.column import describe_roles
from gpuclust.tables.students import student_table

POINTS_PER_PAIR = 50_000
# The reference implementation takes quadratic time.
REFERENCE_POINTS_PER_PAIR = 1000
PLOT_COLUMNS, PLOT_LINES = 76, 15


def run_command(arguments: Namespace) -> None:
    students, groups = student_table()
    if output := arguments.output:
        with AtomicWriter() as files:
            write_table(students, files.create_temp_file(output), output, None)
    settings = {"device": arguments.device, "n_jobs": arguments.jobs}

    n_points = REFERENCE_POINTS_PER_PAIR if arguments.device == "numpy" else POINTS_PER_PAIR
    moons, moon_labels = make_moons(n_points, noise=0.05, random_state=0)
    rings, ring_labels = make_circles(n_points, noise=0.04, factor=0.5, random_state=0)
    points = np.vstack([moons, rings + np.array([3.8, 0.25])])
    print(f"Two moons and two rings, {len(points):,} points:\n")
    model = gpuclust.NaturalClustering(**settings)
    summary = _fit_and_summarize(model, points, np.concatenate([moon_labels, ring_labels + 2]))
    print(f"{_render_points(points, model.labels_)}\n\n{summary}\n")

    print(f"A table of {len(students):,} generated students, with NULLs:\n")
    model = gpuclust.TableClustering(**settings)
    summary = _fit_and_summarize(model, students, groups)
    print(f"{describe_roles(model.columns_)}\n")
    for cluster in model.explain().clusters:
        print(f"Cluster {cluster.label}: {cluster.size:,} rows")
        for trait in cluster.traits[:3]:
            print(f"  {trait.column}: {trait.text}")
    print(f"\n{summary}\n")
    print(f"Next: gpuclust fit {output or 'YOUR_TABLE.csv'} -o labeled.csv --report report.html")


def _fit_and_summarize(model: Any, rows: Any, true_labels: np.ndarray) -> str:
    start = time.perf_counter()
    model.fit(rows)
    seconds = time.perf_counter() - start
    return (
        f"{model.n_clusters_} clusters in {seconds:.2f} s on {model.device_}; agreement with the "
        f"true labels (ARI): {adjusted_rand_score(true_labels, model.labels_):.3f}"
    )


def _render_points(points: np.ndarray, labels: np.ndarray) -> str:
    """Return a text scatter plot that draws a point as the last digit of its label."""
    fractions = (points - points.min(axis=0)) / np.ptp(points, axis=0)
    columns, lines = (fractions * (PLOT_COLUMNS - 1, PLOT_LINES - 1)).round().astype(int).T
    canvas = np.full((PLOT_LINES, PLOT_COLUMNS), " ")
    # Subsample, so that the tails of the clusters do not fill the space between them.
    sample = np.flatnonzero(labels >= 0)[:: len(points) // 1000]
    canvas[lines[sample], columns[sample]] = labels[sample] % 10
    return "\n".join("".join(line).rstrip() for line in canvas[::-1])
