"""The published variant against a direct implementation on the full distance matrix."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

from bench.planted import generate_planted_table
from gpuclust import AutoKModes


def fit_published(X, n_clusters=None, **parameters):
    return AutoKModes(n_clusters, variant="published", **parameters).fit(X)


@pytest.mark.parametrize("kernel", ["gaussian", "square"])
@pytest.mark.parametrize("n_repeats", [1, 3])  # tripling each column makes every gap >= 3
def test_densities_match_the_published_formula(kernel, n_repeats):
    X = np.repeat(generate_planted_table(150, 3, 6, signal=0.8)[0], n_repeats, axis=1)
    distances = (X[:, None] != X).sum(axis=2)
    others = np.sort(distances, axis=1)[:, 1:]
    cutoff = np.diff(others, axis=1).max(axis=1).min()
    assert cutoff == n_repeats
    kernel_values = np.exp(-((others / cutoff) ** 2)) if kernel == "gaussian" else others <= cutoff
    distinct = np.unique(X, axis=0, return_index=True)[1]
    density = kernel_values.sum(axis=1)[distinct]

    graph = fit_published(X, density_kernel=kernel).decision_graph_
    assert_allclose(np.sort(graph["density"]), np.sort(density))
    assert graph["distance"][0] == distances[distinct[density.argmax()]].max()


def test_relative_distance_is_to_the_nearest_denser_row():
    rows = np.array([list("aaaaa"), list("aaaab"), list("ccccb"), list("cccdd")])
    model = fit_published(np.repeat(rows, [9, 2, 7, 2], axis=0))
    assert_array_equal(model.decision_graph_["distance"], [5, 4, 1, 2])
    assert_array_equal(model.cluster_centers_, rows[[0, 2]])


def test_knee_recovers_separated_classes():
    X, classes = generate_planted_table(600, 4, 10, levels=(6, 6), signal=0.92)
    assert adjusted_rand_score(classes, fit_published(X).labels_) > 0.99


def test_hamming_dissimilarity_assigns_rows_to_the_nearest_mode():
    X, _ = generate_planted_table(400, 5, 10, signal=0.55)
    model = fit_published(X, 5, dissimilarity="hamming", tol=0, max_iter=100)
    distances = (X[:, None] != model.cluster_centers_).sum(axis=2)
    assert model.n_iter_ > 1
    assert_array_equal(distances[np.arange(400), model.labels_], distances.min(axis=1))


def test_frequency_dissimilarity_matches_its_formula():
    X, _ = generate_planted_table(400, 3, 10, signal=0.5)
    before = fit_published(X, 3, max_iter=1)
    costs = []
    for label, center in enumerate(before.cluster_centers_):
        matches = center == X
        inside = matches[before.labels_ == label]
        costs.append((1 - matches * inside.mean(axis=0) * inside.sum(0) / matches.sum(0)).sum(1))
    after = fit_published(X, 3, max_iter=2)
    assert after.n_iter_ == 2
    assert adjusted_rand_score(after.labels_, np.argmin(costs, axis=0)) == 1
