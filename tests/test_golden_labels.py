"""Labels on generated data equal those stored in golden_labels.json.

After an intended change of labels: python -m tests.test_golden_labels > tests/golden_labels.json
"""

import hashlib
import json
from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest

from gpuclust import AutoKModes, GridDensityPeaks, NaturalClustering

# The published variants compare all pairs of points, so they get a subset of the rows.
PUBLISHED_ROW_COUNT = 1200


def make_blobs(rng, row_count, column_count, blob_count=8, half_width=14.0):
    centers = rng.uniform(-half_width, half_width, (blob_count, column_count))
    labels = rng.randint(0, blob_count, row_count)
    scales = rng.uniform(0.5, 1.5, blob_count)[labels, None]
    return centers[labels] + scales * rng.standard_normal((row_count, column_count))


def make_noisy_blobs(rng):
    return rng.permutation(np.vstack([make_blobs(rng, 4000, 2), rng.uniform(-25, 25, (600, 2))]))


def make_rings(rng):
    directions = rng.standard_normal((3000, 2))
    directions /= np.sqrt(np.square(directions).sum(axis=1, keepdims=True))
    return directions * rng.randint(1, 4, (3000, 1)) + 0.04 * rng.standard_normal((3000, 2))


def make_parabola(rng):
    x = rng.uniform(0, 1, 2000) + 1.3 * rng.randint(0, 3, 2000)
    return np.column_stack([x, x * x / 4])


def make_repeated_outliers(rng):
    outliers = np.repeat([[60.0, 60.0], [-70.0, 5.0]], 150, axis=0)
    return rng.permutation(np.vstack([make_blobs(rng, 1500, 2), outliers]))


def make_categories(rng, flip_probability):
    modes = rng.randint(0, 5, (6, 14))[rng.randint(0, 6, 1200)]
    is_flipped = rng.uniform(size=modes.shape) < flip_probability
    return np.where(is_flipped, rng.randint(0, 5, modes.shape), modes)


POINT_GENERATORS = {
    "200 x 2": lambda rng: make_blobs(rng, 200, 2, 3),
    "blobs 1-D": lambda rng: make_blobs(rng, 2000, 1, 4, 30.0),
    "blobs 2-D float32": lambda rng: make_blobs(rng, 30_000, 2, 25, 30.0).astype(np.float32),
    "blobs 3-D": lambda rng: make_blobs(rng, 4000, 3, 12, 9.0),
    "blobs 8-D float32": lambda rng: make_blobs(rng, 2500, 8, 8, 4.0).astype(np.float32),
    "blobs 40-D": lambda rng: make_blobs(rng, 1500, 40, 6, 2.0),
    "noise": make_noisy_blobs,
    "heavy tails": lambda rng: rng.standard_normal((3000, 3)) / rng.uniform(0.05, 1, (3000, 1)),
    "uniform": lambda rng: rng.uniform(0, 1, (3000, 2)),
    "rings": make_rings,
    "curve": make_parabola,
    "duplicates": lambda rng: np.round(4 * make_blobs(rng, 8000, 2)),
    "repeated outliers": make_repeated_outliers,
    "weights": lambda rng: make_blobs(rng, 3000, 2),
}
CATEGORY_GENERATORS = {
    "categories": partial(make_categories, flip_probability=0.2),
    "noisy categories": partial(make_categories, flip_probability=0.5),
}
GENERATORS = POINT_GENERATORS | CATEGORY_GENERATORS
ESTIMATORS = {"natural": NaturalClustering, "peaks": GridDensityPeaks, "modes": AutoKModes}
CASES = [
    f"{method}/{variant}/{n_clusters}/{data_name}"
    for method in ESTIMATORS
    for variant in ("refined", "published")
    for n_clusters in ("auto", 5)
    for data_name in (CATEGORY_GENERATORS if method == "modes" else POINT_GENERATORS)
]


def summarize_fit(case, device):
    method, variant, n_clusters, data_name = case.split("/")
    rng = np.random.RandomState(0)  # unlike Generator, its streams are stable across versions
    X = GENERATORS[data_name](rng)[: PUBLISHED_ROW_COUNT if variant == "published" else None]
    keywords = {"sample_weight": rng.randint(0, 12, len(X)) / 4} if data_name == "weights" else {}
    n_clusters = None if n_clusters == "auto" else int(n_clusters)
    model = ESTIMATORS[method](n_clusters, variant=variant, device=device).fit(X, **keywords)
    digest = hashlib.sha256(model.labels_.astype("<i4").tobytes()).hexdigest()[:16]
    return f"{model.n_clusters_} clusters, {(model.labels_ < 0).sum()} noise, {digest}"


@cache
def load_expected_summaries():
    return json.loads(Path(__file__).with_name("golden_labels.json").read_text())


@pytest.mark.parametrize("case", CASES)
def test_cpu_labels_are_unchanged(case):
    assert summarize_fit(case, "cpu") == load_expected_summaries()[case]


@pytest.mark.parametrize("data_name", ["noise", "duplicates"])
@pytest.mark.parametrize("method", ["natural", "peaks"])
def test_cuda_labels_are_unchanged(cupy, method, data_name):
    case = f"{method}/refined/auto/{data_name}"
    assert summarize_fit(case, "cuda") == load_expected_summaries()[case]


if __name__ == "__main__":
    print(json.dumps({case: summarize_fit(case, "cpu") for case in CASES}, indent=0))
