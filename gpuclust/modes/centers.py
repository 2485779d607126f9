"""Step 11: compute `cluster_centers_`, the per-cluster modes as original column values."""

from functools import partial

import numpy as np

from gpuclust.latent.rows import Rows, sum_by_key
from gpuclust.modes.chunks import Chunk
from gpuclust.modes.columns import argmin_levels, convert_to_objects, find_levels
from gpuclust.modes.cost_table import CostTable, find_modal_codes


def compute_cluster_modes(
    rows: Rows, table: CostTable, counts: np.ndarray, kept: np.ndarray
) -> np.ndarray:
    """Return the modes of the clusters `kept`, shape (len(kept), n_columns), in input column order.

    The dtype is numeric, with NaN for missing values, if all columns have the same numeric kind.
    Otherwise it is object, with None for missing values.
    """
    codebook = table.codebook
    slots = np.empty((len(kept), len(codebook.order)), np.int64)
    ambiguous = []
    for position, modes in enumerate(find_modal_codes(codebook, counts[:, kept]).T):
        column = codebook.order[position]
        codes = codebook.codes[column]
        lookup = np.zeros(codes.max() + 1, np.int64)
        lookup[codes] = np.arange(len(codes))
        slots[:, column] = lookup[modes]
        if np.bincount(codes)[modes].max() > 1:
            ambiguous.append(column)
    if ambiguous:
        # The modal code is shared by several rare levels; count them separately in one more pass.
        results = list(rows.map_chunks(partial(_count_slots, table, ambiguous)))
        for column, parts in zip(ambiguous, zip(*results, strict=True), strict=True):
            slots[:, column] = _find_modal_slots(codebook.levels[column], parts, kept)
    return _decode_slots(codebook.levels, slots)


def _count_slots(
    table: CostTable, columns: list[int], chunk: Chunk
) -> list[tuple[np.ndarray, ...]]:
    """Return, per column, the (cluster, slot) keys that occur in `chunk` and their weights."""
    backend, results = chunk.backend, []
    labels = table.label_rows(np.arange(table.k), chunk).astype(np.int64)
    for column in columns:
        known = table.codebook.levels[column]
        lookup = np.append(find_levels(chunk.columns.levels[column], known), len(known))
        pairs = labels * (len(known) + 1) + backend.asarray(lookup)[chunk.columns.get_slots(column)]
        results.append(tuple(map(backend.to_numpy, sum_by_key(backend.xp, pairs, chunk.weights))))
    return results


def _find_modal_slots(
    levels: np.ndarray, parts: tuple[tuple[np.ndarray, ...], ...], kept: np.ndarray
) -> list[int]:
    pairs, weights = parts[0]
    if len(parts) > 1:
        pairs, weights = sum_by_key(np, *map(np.concatenate, zip(*parts, strict=True)))
    n_slots, modal_slots = len(levels) + 1, []
    for cluster in kept:
        span = slice(*np.searchsorted(pairs, [cluster * n_slots, (cluster + 1) * n_slots]))
        tied = pairs[span][weights[span] == weights[span].max()] % n_slots
        present = tied[tied < len(levels)]
        modal_slots.append(present[argmin_levels(levels[present])] if len(present) else len(levels))
    return modal_slots


def _decode_slots(levels: list[np.ndarray], slots: np.ndarray) -> np.ndarray:
    values = np.full(slots.shape, None, object)
    for column, known in enumerate(levels):
        is_present = slots[:, column] < len(known)
        objects = convert_to_objects(known[slots[is_present, column]])
        values[is_present, column] = np.fromiter(objects, object, len(objects))
    kinds = {known.dtype.kind for known in levels}
    is_complete = (slots < [len(known) for known in levels]).all()
    if kinds == {"f"} or (is_complete and kinds in ({"i"}, {"u"}, {"b"})):
        return values.astype(np.result_type(*{known.dtype for known in levels}))
    return values
