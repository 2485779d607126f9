import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust.backend import to_host


def make_noisy_blobs(n, dim=2, seed=0):
    """Six blobs, sorted by blob, and then a twentieth of background."""
    rng = np.random.default_rng(seed)
    centers = np.sort(rng.integers(6, size=n - n // 20))
    blobs = rng.uniform(-12, 12, (6, dim))[centers] + rng.normal(size=(len(centers), dim))
    return np.vstack([blobs, rng.uniform(-16, 16, (n // 20, dim))])


def make_spiral(n):
    turns = np.random.default_rng(0).uniform(3, 20, n)
    return np.column_stack([turns * np.cos(turns), turns * np.sin(turns)])


def assert_same_fit(actual, reference):
    """Every fitted attribute is equal, but for the rounding of sums."""
    names = {name for name in vars(reference) if name.endswith("_")}
    assert names == {name for name in vars(actual) if name.endswith("_")}
    for name in names - {"stage_seconds_", "device_"}:
        values, expected = (
            np.asarray(to_host(getattr(model, name))) for model in (actual, reference)
        )
        if expected.dtype.kind == "f":
            assert_allclose(values, expected, rtol=1e-6, err_msg=name, strict=True)
        else:
            assert_array_equal(values, expected, err_msg=name, strict=True)
