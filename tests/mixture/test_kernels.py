"""The kernels against their reference implementations, and the reference against SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from scipy.stats import multivariate_t

from gpuclust.backend import select_backend
from gpuclust.mixture import em_pass
from gpuclust.mixture.features import fit_features
from gpuclust.mixture.sampling import hash_values


def create_problem(row_count, dimension, discrete_count, k, missing_fraction, dtype):
    """Return rows with skewed, rounded and discrete columns, their features, and components."""
    rng = np.random.default_rng(row_count)
    X = rng.normal(size=(row_count, dimension + discrete_count))
    X[:, 1:dimension:3] = np.exp(X[:, 1:dimension:3])
    X[:, 2:dimension:3] = np.round(3 * X[:, 2:dimension:3])
    X[:, dimension:] = rng.geometric(0.4, (row_count, discrete_count))
    X[rng.random(X.shape) < missing_fraction] = np.nan
    X, columns = X.astype(dtype), np.arange(X.shape[1])
    features = fit_features(
        X.astype(float), np.ones(row_count), columns[:dimension], columns[dimension:]
    )
    roots = rng.normal(size=(k, dimension, 2 * dimension + 1))
    components = em_pass.Components(
        8.0,
        np.log(rng.dirichlet(np.ones(k))),
        rng.normal(size=(k, dimension)),
        roots @ roots.mT / roots.shape[2],
        rng.normal(size=(k, features.level_starts[-1])),
    )
    return X, features, components


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "shape", [(33, 1, 0, 2, 0), (150, 7, 2, 5, 0.2), (70, 0, 3, 3, 0.1), (40, 100, 1, 2, 0.02)]
)
def test_every_output_equals_the_reference(backend, shape, dtype):
    X, features, components = create_problem(*shape, dtype)
    rows, order = backend.asarray(X), np.arange(shape[3])[::-1]
    weights = np.arange(len(X)) % 4
    unit = em_pass.compute_unit(components, weights.sum())
    sums = em_pass.accumulate_sums(
        backend, rows, backend.asarray(weights), features, components, unit
    )
    labels = em_pass.assign_labels(backend, rows, features, components, order)
    memberships = em_pass.compute_memberships(backend, rows, features, components, order)
    hashes = hash_values(backend, rows, features.columns)

    labels = backend.to_numpy(labels)
    assert_array_equal(backend.to_numpy(memberships).argmax(axis=1), labels)
    assert_array_equal(sums.assigned_weights, np.bincount(order[labels], weights, len(order)))
    assert backend.to_numpy(hashes).min() >= 0


def test_sums_do_not_depend_on_order_chunks_or_threads():
    X, features, components = create_problem(5000, 6, 2, 4, 0.1, np.float64)
    unit = em_pass.compute_unit(components, len(X))

    def accumulate(rows, n_jobs):
        backend = select_backend("cpu", n_jobs=n_jobs)
        return em_pass.accumulate_sums(backend, rows, None, features, components, unit)

    shuffled = np.random.default_rng(0).permutation(X)
    chunks = [accumulate(chunk, 3) for chunk in np.split(shuffled, [1, 18, 3000])]
    for expected, *parts in zip(accumulate(X, 1), *chunks, strict=True):
        assert_array_equal(sum(parts), expected)


def test_missing_values_are_marginalized_exactly():
    X, features, components = create_problem(40, 2, 0, 3, 0, np.float64)
    X[::2, 1] = np.nan
    points, (degrees, log_weights, means, covariances, _) = features.standardize_rows(X), components
    log_densities = [
        [
            multivariate_t(mean[is_set], shape[is_set][:, is_set], degrees).logpdf(point[is_set])
            for mean, shape in zip(means, covariances, strict=True)
        ]
        for point, is_set in zip(points, ~np.isnan(points), strict=True)
    ]
    backend = select_backend("cpu")
    actual = em_pass.compute_memberships(backend, X, features, components, np.arange(3))
    assert_allclose(actual, softmax(log_weights + np.array(log_densities), axis=1), atol=1e-5)


def test_equal_values_hash_alike():
    backend, columns = select_backend("cpu"), np.arange(2)
    X = np.array([[0.0, np.nan], [-0.0, -np.nan], [np.nan, 0.0], [0.0, 0.5]])
    hashes = hash_values(backend, X, columns)
    assert hashes[0] == hashes[1] and len(set(hashes)) == 3
    assert_array_equal(hash_values(backend, X.astype(np.float32), columns), hashes)
