"""Fit an estimator on a Dask cluster, for an array that is in local memory."""

import math
import warnings
from typing import Any

import dask.array
import numpy as np
from distributed import Client


def fit_on_workers(
    address: str, estimator: Any, matrix: np.ndarray, weights: np.ndarray | None
) -> None:
    """Fit on the cluster at `address`, and compute the lazy fitted attributes locally."""
    with Client(address) as client:
        client.wait_for_workers(1)
        block_rows = math.ceil(len(matrix) / sum(client.nthreads().values()))

        def persist_array(array: np.ndarray) -> dask.array.Array:
            # Sent within the graph, not scattered: the scheduler can then replace a lost block.
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                chunks = (block_rows, *array.shape[1:])
                return dask.array.from_array(array, chunks, name=False).persist()

        rows, row_weights = (
            persist_array(matrix),
            None if weights is None else persist_array(weights),
        )
        estimator.fit(rows, sample_weight=row_weights)
        for name, value in vars(estimator).items():
            if isinstance(value, dask.array.Array):
                setattr(estimator, name, value.compute())
