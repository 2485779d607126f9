"""The summary of a fit as JSON-compatible values, for `--json` and the report."""

from typing import Any

import numpy as np


def describe_fit(model: Any) -> dict[str, Any]:
    """Return the parameters, decisions and results of a fitted `TableClustering`."""
    n_noise, *sizes = np.bincount(model.labels_ + 1, minlength=model.n_clusters_ + 1).tolist()
    return {
        "device": model.device_,
        "parameters": model.get_params(),
        "method": model.method_,
        "method_reason": model.method_reason_,
        "roles": model.roles_,
        "columns_used": model.encoder_.names,
        "scaled": getattr(model.encoder_, "is_scaled", False),
        "neighbor_recall": getattr(model.estimator_, "neighbor_recall_", None),
        "n_rows": len(model.labels_),
        "k": model.n_clusters_,
        "sizes": sizes,
        "n_noise": n_noise,
        "seconds": model.stage_seconds_,
    }
