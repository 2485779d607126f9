"""Exact neighbor lists for points in k-d partitions.

Each partition first searches its own points. A list is final if its ball intersects no other
partition. The other points query the partitions that they intersect, which return their nearest
points inside the balls. These are the ghost points, with which the incomplete lists are searched
again. A far outlier thus costs each partition one query, and adds at most k of its points.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backend import Backend, to_host
from gpuclust.neighbors import Neighbors, find_neighbors
from gpuclust.partitioned.exchange import Route, concatenate_leaves, exchange_messages, take_rows
from gpuclust.partitioned.executor import Executor
from gpuclust.partitioned.kd_partition import KdPartitions, Members, get_bounds, get_squared_gaps

# A ball's radius is this multiple of the k-th distance, to cover float32 rounding.
RADIUS_FACTOR = 1 + 1e-5
# Lists are renumbered in batches of this many rows, whose copies fit in the CPU cache.
ROWS_PER_BATCH = 1024


class Layout(NamedTuple):
    """For each partition, its own points and its ghost points."""

    members: list[Members]
    own: list[Any]  # the positions of the own points; None if there are no ghost points
    to_ghosts: Route


class _Queries(NamedTuple):
    points: Any
    radii: Any


def find_ghosts(
    executor: Executor, kd: KdPartitions, k: int, validate_size: Callable[[int], None]
) -> tuple[Layout, list[Neighbors]]:
    """Every partition has more than k points. `validate_size` gets each size, with the ghosts."""
    count = len(kd.members)
    lists = executor.run_tasks(_find_knn, [(members.points, k) for members in kd.members])
    calls: list[tuple[Any, ...]] = [
        (members.points, found.distances, index, kd.regions[index], kd.bounds)
        for index, (members, found) in enumerate(zip(kd.members, lists, strict=True))
    ]
    queries, incomplete = zip(*executor.run_tasks(_build_queries, calls), strict=True)
    inboxes = exchange_messages(executor, list(queries), count)
    calls = [(members, inbox, k) for members, inbox in zip(kd.members, inboxes, strict=True)]
    replies, sources = map(list, zip(*executor.run_tasks(_answer_queries, calls), strict=True))

    inboxes = exchange_messages(executor, replies, count)
    for members, inbox in zip(kd.members, inboxes, strict=True):
        validate_size(sum(piece.ids.shape[0] for piece in (members, *inbox.values())))
    merged = executor.run_tasks(_add_ghosts, zip(kd.members, inboxes, strict=True))
    extended, own, targets = map(list, zip(*merged, strict=True))
    points = [members.points for members in extended]
    lists = executor.run_tasks(_complete_lists, zip(points, own, lists, incomplete, strict=True))
    sources = executor.run_tasks(_renumber_sources, zip(sources, own, strict=True))
    return Layout(extended, own, Route(sources, targets)), lists


def _find_knn(backend: Backend, points: np.ndarray, k: int, *others: np.ndarray) -> Neighbors:
    found = find_neighbors(backend, backend.asarray(points), k, *map(backend.asarray, others))
    return Neighbors(*map(to_host, found))


def _build_queries(
    backend: Backend,
    points: np.ndarray,
    distances: np.ndarray,
    index: int,
    region: np.ndarray,
    bounds: np.ndarray,
) -> tuple[dict[int, _Queries], np.ndarray]:
    """Return the queries for the other partitions, and the points that send any."""
    radii = distances[:, -1].astype(np.float64) * RADIUS_FACTOR + np.finfo(points.dtype).tiny
    is_outer = np.zeros(len(points), bool)
    for column, low, high in zip(points.T, *region, strict=True):
        is_outer |= (column - radii <= low) | (column + radii >= high)
    rows = np.flatnonzero(is_outer).astype(np.int32)
    outer, is_queried = _Queries(points[rows], radii[rows]), np.zeros(len(rows), bool)
    outbox = {}
    for other in range(len(bounds)):
        intersects = get_squared_gaps(outer.points, bounds[other]) <= np.square(outer.radii)
        if other != index and intersects.any():
            outbox[other] = take_rows(outer, np.flatnonzero(intersects))
            is_queried |= intersects
    return outbox, rows[is_queried]


def _answer_queries(
    backend: Backend, members: Members, inbox: dict[int, _Queries], k: int
) -> tuple[dict[int, Members], dict[int, np.ndarray]]:
    """Return the ghost points for each querying partition, and their positions in this one."""
    sources = {}
    for index, (points, radii) in inbox.items():
        near = np.flatnonzero(_is_in_bounding_box(members.points, points, radii)).astype(np.int32)
        if len(near):
            distances, found = _find_knn(backend, members.points[near], min(k, len(near)), points)
            if len(rows := near[np.unique(found[distances <= radii[:, None]])]):
                sources[index] = rows
    return {index: take_rows(members, rows) for index, rows in sources.items()}, sources


def _is_in_bounding_box(points: np.ndarray, centers: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """Return whether each point is in the bounding box of the balls."""
    lows, highs = get_bounds(centers - radii[:, None])[0], get_bounds(centers + radii[:, None])[1]
    is_inside = np.ones(len(points), bool)
    for column, low, high in zip(points.T, lows, highs, strict=True):
        is_inside &= (column >= low) & (column <= high)
    return is_inside


def _add_ghosts(backend: Backend, own: Members, inbox: dict[int, Members]) -> tuple[Any, ...]:
    members = concatenate_leaves([own, *inbox.values()])
    order = np.argsort(members.ids, kind="stable")
    positions = np.empty(len(order), np.int32)
    positions[order] = np.arange(len(order), dtype=np.int32)
    ends = np.cumsum([len(piece.ids) for piece in (own, *inbox.values())])
    own_positions, *targets = np.split(positions, ends[:-1])
    return take_rows(members, order), own_positions, dict(zip(inbox, targets, strict=True))


def _complete_lists(
    backend: Backend, points: np.ndarray, own: np.ndarray, lists: Neighbors, incomplete: np.ndarray
) -> Neighbors:
    """Return the lists in the layout with ghost points, each of which lists only itself."""
    n, k = len(points), lists.indices.shape[1]
    is_candidate = np.ones(n, bool)
    is_candidate[own] = False
    ghosts = np.flatnonzero(is_candidate)
    distances, indices = np.empty((n, k), points.dtype), np.empty((n, k), np.int32)
    distances[own] = lists.distances
    for first in range(0, len(own), ROWS_PER_BATCH):
        batch = slice(first, first + ROWS_PER_BATCH)
        indices[own[batch]] = own.take(lists.indices[batch])
    distances[ghosts], indices[ghosts] = 1, ghosts[:, None]
    if len(rows := own.take(incomplete)):
        is_candidate[rows] = is_candidate[indices[rows]] = True
        pool = np.flatnonzero(is_candidate).astype(np.int32)
        distances[rows], indices[rows] = _find_knn(
            backend, points[pool], k, points[rows], pool, rows
        )
    return Neighbors(distances, indices)


def _renumber_sources(backend: Backend, sources: dict[int, np.ndarray], own: np.ndarray) -> Any:
    return {index: own.take(rows) for index, rows in sources.items()}
