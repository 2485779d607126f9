"""Nearest-neighbor (hot-deck) imputation of missing numbers from complete donor rows.

Mean or median imputation would put all incomplete rows on one hyperplane between the clusters.
"""

import numpy as np
from scipy.spatial.distance import cdist

from gpuclust.backend import Array, Backend, with_reference

_TILE = 64  # as in kernels/tables/donors.cu
# Number of donors; imputing one row costs 3 * n_columns * N_DONORS flops.
N_DONORS = 1024
# A row is near a donor if its distance is within this quantile of donor nearest-neighbor distances.
NEAR_QUANTILE = 0.975
# Clipping bound in units of the median deviation; sums of its square still fit in float32.
MAX_OFFSET = 1e12


def choose_donors(host: Backend, points: np.ndarray, is_eligible: np.ndarray) -> np.ndarray:
    """Sample up to N_DONORS distinct eligible rows by hash, independently of row order."""
    # Raise a hash threshold until enough rows pass; sorting all hashes would dominate the encoding.
    fraction, hashes = 2 * N_DONORS / len(points), host.map_rows(_hash_points, points)
    while True:
        threshold = int(min(fraction, 1) * 256**points.itemsize)
        rows = np.flatnonzero(is_eligible & (hashes <= threshold))
        rows = rows[np.unique(hashes[rows], return_index=True)[1]]
        if len(rows) >= N_DONORS or fraction >= 1:
            break
        fraction *= 16
    donors = points[rows[:N_DONORS]]
    is_missing = np.isnan(donors)
    if is_missing.any():  # too few complete rows: impute the donors from each other first
        from sklearn.impute import KNNImputer

        is_empty = is_missing.all(axis=0)
        donors[:, is_empty] = np.nanmedian(points[:, is_empty][is_eligible], axis=0)
        donors = KNNImputer(n_neighbors=1).fit_transform(donors)
    return donors


def _hash_points(points: np.ndarray) -> np.ndarray:
    words = points.view(f"u{points.itemsize}")
    multipliers = np.random.default_rng(0).integers(2**63, size=points.shape[1], dtype=np.uint64)
    odd = (2 * multipliers + 1).astype(words.dtype)
    # Integer-valued floats have only high bits set, which multiplication would mostly discard.
    return (words ^ (words >> (4 * points.itemsize))) @ odd


def impute_missing(
    host: Backend, points: np.ndarray, incomplete: np.ndarray, donors: np.ndarray
) -> np.ndarray:
    """Impute the rows `incomplete` in place; return a mask of those that are near their donor."""
    if len(incomplete) == 0:
        return np.zeros(0, dtype=bool)
    center = np.median(donors, axis=0)
    unit = np.median(np.abs(donors - center).max(axis=1)) or 1.0

    def normalize_rows(rows: np.ndarray) -> np.ndarray:
        return np.clip((rows - center) / unit, -MAX_OFFSET, MAX_OFFSET).astype(np.float32)

    def impute_rows(rows: np.ndarray, nearest: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(rows), donors.take(nearest, axis=0), rows)

    rows, donor_offsets = host.take(points, incomplete), normalize_rows(donors)
    nearest, sq_distances = find_nearest_donors(
        host, host.map_rows(normalize_rows, rows), donor_offsets
    )
    points[incomplete] = host.map_rows(impute_rows, rows, nearest)

    spacing = cdist(donor_offsets, donor_offsets, "sqeuclidean")
    np.fill_diagonal(spacing, spacing.max())
    return sq_distances <= np.quantile(spacing.min(axis=1), NEAR_QUANTILE)


def _find_nearest_donors_reference(
    rows: np.ndarray, donors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    sq_distances = np.nancumsum(np.square(donors - rows[:, None]), axis=2)[:, :, -1]
    return sq_distances.argmin(axis=1).astype(np.int32), sq_distances.min(axis=1)


@with_reference(_find_nearest_donors_reference)
def find_nearest_donors(backend: Backend, rows: Array, donors: Array) -> tuple[Array, Array]:
    """Return each float32 row's nearest donor and squared distance, ignoring NaN columns."""
    xp, (n, dim), n_tiles = backend.xp, rows.shape, -(-len(donors) // _TILE)
    padded = donors.take(xp.arange(n_tiles * _TILE) % len(donors), axis=0)
    tiles = xp.ascontiguousarray(padded.reshape(n_tiles, _TILE, dim).transpose(0, 2, 1))
    nearest, sq_distances = xp.empty(n, np.int32), xp.empty(n, np.float32)
    backend.launch("find_nearest_donors", n, rows, n, dim, tiles, n_tiles, nearest, sq_distances)
    return nearest, sq_distances
