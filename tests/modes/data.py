"""A table designed to expose any dependence of the result on chunking."""

import numpy as np
import pandas as pd
from numpy.testing import assert_array_equal

from bench.planted import generate_planted_table

SETTINGS = [
    {"sample_size": 500},
    {"n_clusters": 5},
    {"n_clusters": 3, "variant": "published"},
]


def make_irregular_frame(n=4000):
    """Return overlapping classes, sorted, with duplicates, nulls, late levels and an id column."""
    codes, classes = generate_planted_table(n, 4, 8, signal=0.5)
    codes[::7] = codes[0]
    frame = pd.DataFrame(codes[np.argsort(classes, kind="stable")]).add_prefix("c").astype(np.int32)
    row = np.arange(n)
    return frame.assign(
        c1=frame.c1.map("level {}".format).mask(row % 11 == 0),
        c2=frame.c2.astype("category"),
        c3=frame.c3.mask(row > n - 50),
        late=np.where(row < n / 2, None, "here").astype(object),
        wide=row * 7919 % 600,
        id=row.astype(str),
    )


def assert_same_model(model, expected):
    assert_array_equal(np.asarray(model.labels_), expected.labels_, strict=True)
    assert model.cluster_centers_.tolist() == expected.cluster_centers_.tolist()
    assert_array_equal(model.evidence_["log_odds"], expected.evidence_["log_odds"])
