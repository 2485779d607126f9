import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gpuclust.tables.imputation import find_nearest_donors
from tests.support.data import SEEDS, SIZES


@given(seed=SEEDS, n_donors=SIZES.filter(bool), dim=st.integers(1, 5))
def test_partially_masked_donor_finds_the_first_matching_donor(backend, seed, n_donors, dim):
    rng = np.random.default_rng(seed)
    donors = rng.integers(0, 6, (n_donors, dim)).astype(np.float32)
    rows = np.where(rng.random(donors.shape) < 0.3, np.nan, donors)
    unrelated_rows = rng.normal(size=(20, dim)).astype(np.float32)
    found = find_nearest_donors(
        backend, *map(backend.asarray, (np.vstack([rows, unrelated_rows]), donors))
    )
    nearest, squared_distances = (backend.to_numpy(values)[:n_donors] for values in found)
    matches = ((rows[:, None] == donors) | np.isnan(rows)[:, None]).all(axis=2)
    assert nearest.tolist() == matches.argmax(axis=1).tolist()
    assert not squared_distances.any()
