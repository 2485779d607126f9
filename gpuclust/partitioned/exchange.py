"""The all-to-all exchange of per-point values between partitions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backend import Backend
from gpuclust.partitioned.executor import Executor, map_leaves, zip_leaves

# Per partition, its messages by target (an outbox) or by source (an inbox). Most pairs have none.
Messages = list[dict[int, Any]]
Indices = dict[int, np.ndarray]  # the rows to send to, or to receive from, each partition


def exchange_messages(
    executor: Executor, outboxes: Messages, n_targets: int, is_large: bool = False
) -> Messages:
    """Return each target's inbox, ordered by source. Large messages are transferred separately."""
    inboxes: Messages = [{} for _ in range(n_targets)]
    for source, outbox in enumerate(outboxes):
        for target, item in outbox.items():
            inboxes[target][source] = executor.detach_arrays(item) if is_large else item
    return inboxes


class Route(NamedTuple):
    """Row sources[a][b][i] of partition a goes to row targets[b][a][i] of partition b."""

    sources: Messages
    targets: Messages

    def send_values(self, executor: Executor, values: Any, is_large: bool = False) -> Messages:
        outboxes = executor.run_tasks(_pack_messages, zip(values, self.sources, strict=True))
        return exchange_messages(executor, outboxes, len(self.targets), is_large)

    def move_values(self, executor: Executor, values: Sequence[Any]) -> list[Any]:
        """Return the values at their targets. The route must fill every row exactly once."""
        inboxes = self.send_values(executor, values, is_large=True)
        return executor.run_tasks(_unpack_messages, zip(inboxes, self.targets, strict=True))

    def update_values(self, executor: Executor, values: Any, keep_min: bool = False) -> list[Any]:
        """Return each partition's values, overwritten by those that it receives."""
        inboxes = self.send_values(executor, values)
        calls = zip(values, inboxes, self.targets, strict=True)
        return executor.run_tasks(_overwrite_rows, [(*args, keep_min) for args in calls])


def take_rows(values: Any, rows: np.ndarray) -> Any:
    return map_leaves(lambda a: None if a is None else a.take(rows, axis=0), values)


def concatenate_leaves(pieces: Sequence[Any]) -> Any:
    return zip_leaves(lambda *arrays: np.concatenate(arrays), pieces)


def _pack_messages(backend: Backend, values: Any, sources: Indices) -> dict[int, Any]:
    return {target: take_rows(values, rows) for target, rows in sources.items()}


def _unpack_messages(backend: Backend, inbox: dict[int, Any], targets: Indices) -> Any:
    def scatter_pieces(*pieces: np.ndarray) -> np.ndarray:
        values = np.empty((sum(map(len, pieces)), *pieces[0].shape[1:]), pieces[0].dtype)
        for source, piece in zip(inbox, pieces, strict=True):
            values[targets[source]] = piece
        return values

    return zip_leaves(scatter_pieces, list(inbox.values()))


def _overwrite_rows(
    backend: Backend, values: Any, inbox: dict[int, Any], targets: Indices, keep_min: bool
) -> Any:
    def scatter_pieces(old: np.ndarray, *pieces: np.ndarray) -> np.ndarray:
        new = old.copy()
        for source, piece in zip(inbox, pieces, strict=True):
            new[targets[source]] = np.minimum(new[targets[source]], piece) if keep_min else piece
        return new

    return zip_leaves(scatter_pieces, [values, *inbox.values()])
