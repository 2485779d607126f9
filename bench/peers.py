"""Calls of other libraries, at their defaults and on all cores. Each imports when called."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

Calls = dict[str, Callable[[], Any]]
TORCH_BATCH_SIZE = 4096  # queries at a time: 16 GB of distances against a million rows


def create_density_clustering_calls(X: np.ndarray) -> Calls:
    X_float64 = X.astype(np.float64)
    return {
        "hdbscan-rs": lambda: import_module("hdbscan_rs").HDBSCAN().fit_predict(X_float64),
        "fast-plscan": lambda: import_module("fast_plscan").PLSCAN().fit_predict(X),
        "fast_hdbscan": lambda: import_module("fast_hdbscan").HDBSCAN().fit_predict(X),
    }


def create_genie_calls(X: np.ndarray, k: int) -> Calls:
    return {"Genie, given n_clusters": lambda: import_module("genieclust").Genie(k).fit_predict(X)}


def create_quitefastmst_calls(X: np.ndarray, k: int) -> Calls:
    return {"quitefastmst": lambda: import_module("quitefastmst").knn_euclid(X, k)}


def create_faiss_calls(X: np.ndarray, k: int) -> Calls:
    return {"FAISS exact": lambda: import_module("faiss").knn(X, X, k + 1)}


def create_cupy_kdtree_calls(X: Any, k: int) -> Calls:
    return {"cupyx KDTree": lambda: import_module("cupyx.scipy.spatial").KDTree(X).query(X, k + 1)}


def create_torch_topk_calls(X: Any, k: int) -> Calls:
    def find_neighbors() -> list[Any]:
        torch = import_module("torch")
        points = torch.from_dlpack(X)
        chunks = points.split(TORCH_BATCH_SIZE)
        result = [torch.cdist(chunk, points).topk(k + 1, largest=False) for chunk in chunks]
        torch.cuda.synchronize()
        return result

    return {"PyTorch cdist and topk": find_neighbors}


def create_flash_knn_calls(X: Any, k: int) -> Calls:
    def find_neighbors() -> Any:
        torch = import_module("torch")
        points = torch.from_dlpack(X)
        result = import_module("flashlib").flash_knn(points, points, k + 1)
        torch.cuda.synchronize()
        return result

    return {"flash_knn": find_neighbors}


def create_cupy_knn_calls(X: Any, k: int) -> Calls:
    def find_neighbors() -> Any:
        index = import_module("cupy_knn").LBVHIndex()
        index.build(X)
        index.prepare_knn_default(k + 1)
        return index.query_knn(X)

    return {"cupy-knn": find_neighbors}
