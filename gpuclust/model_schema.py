"""The names that a model file stores, and the migrations between its format versions.

Every table maps a stored name (left), which never changes, to the name in the code (right). To
rename a class, an attribute or a key in the code, edit the right side only.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

Names = Mapping[str, str]


@dataclass(frozen=True)
class StoredClass:
    """Where a stored class is defined, and the names of its content.

    `keys` has an entry for each stored field that is a dict with fixed keys, or a list of them.
    """

    module: str
    class_name: str
    fields: Names
    keys: Mapping[str, Names] = field(default_factory=dict)


_ESTIMATOR_FIELDS = {
    "n_clusters": "n_clusters",
    "variant": "variant",
    "device": "device",
    "n_jobs": "n_jobs",
    "max_memory": "max_memory",
    "verbose": "verbose",
    "labels_": "labels_",
    "n_clusters_": "n_clusters_",
    "n_features_in_": "n_features_in_",
    "feature_names_in_": "feature_names_in_",
    "device_": "device_",
    "stage_seconds_": "stage_seconds_",
}
_POINT_ESTIMATOR_FIELDS = {
    **_ESTIMATOR_FIELDS,
    "metric": "metric",
    "neighbors": "neighbors",
    "sample_size": "sample_size",
    "resolution": "resolution",
    "points_": "points_",
    "point_labels_": "point_labels_",
    "point_reach_": "point_reach_",
    "point_weights_": "point_weights_",
    "point_base_labels_": "point_base_labels_",
    "row_points_": "row_points_",
    "neighbor_recall_": "neighbor_recall_",
    "sample_fit_": "sample_fit_",
}

# Loading builds these classes and no others, so a file cannot make it import or run anything.
STORED_CLASSES = {
    "NaturalClustering": StoredClass(
        "gpuclust.natural.estimator",
        "NaturalClustering",
        {
            **_POINT_ESTIMATOR_FIELDS,
            "natural_k_": "natural_k_",
            "n_neighbors_": "n_neighbors_",
            "core_indices_": "core_indices_",
            "initial_labels_": "initial_labels_",
            "linkage_": "linkage_",
            "leaf_tree_": "leaf_tree_",
        },
        keys={"leaf_tree_": {"parents": "parents", "priorities": "priorities"}},
    ),
    "GridDensityPeaks": StoredClass(
        "gpuclust.peaks.estimator",
        "GridDensityPeaks",
        {
            **_POINT_ESTIMATOR_FIELDS,
            "noise": "noise",
            "grid_scale": "grid_scale",
            "cutoff": "cutoff",
            "log_rho_": "log_rho_",
            "delta_": "delta_",
            "parent_": "parent_",
            "centers_": "centers_",
            "partition_": "partition_",
            "cutoffs_": "cutoffs_",
            "halo_": "halo_",
            "point_rows_": "point_rows_",
        },
    ),
    "AutoKModes": StoredClass(
        "gpuclust.modes.estimator",
        "AutoKModes",
        {
            **_ESTIMATOR_FIELDS,
            "max_clusters": "max_clusters",
            "sample_size": "sample_size",
            "max_iter": "max_iter",
            "tol": "tol",
            "density_kernel": "density_kernel",
            "dissimilarity": "dissimilarity",
            "n_iter_": "n_iter_",
            "cluster_centers_": "cluster_centers_",
            "categories_": "categories_",
            "evidence_": "evidence_",
            "decision_graph_": "decision_graph_",
            "rule_": "rule_",
        },
        keys={
            "evidence_": {"k": "k", "log_odds": "log_odds"},
            "decision_graph_": {"density": "density", "distance": "distance", "score": "score"},
            "rule_": {
                "names": "names",
                "codes": "codes",
                "order": "order",
                "start": "start",
                "counts": "counts",
                "costs": "costs",
                "numbers": "numbers",
            },
        },
    ),
    "MixtureClustering": StoredClass(
        "gpuclust.mixture.estimator",
        "MixtureClustering",
        {
            **_ESTIMATOR_FIELDS,
            "categorical_features": "categorical_features",
            "max_clusters": "max_clusters",
            "sample_size": "sample_size",
            "max_iter": "max_iter",
            "n_iter_": "n_iter_",
            "used_features_": "used_features_",
            "evidence_": "evidence_",
            "model_": "model_",
        },
        keys={
            "evidence_": {"k": "k", "log_odds": "log_odds"},
            "model_": {
                "names": "names",
                "component_labels": "component_labels",
                "columns": "columns",
                "transforms": "transforms",
                "starts": "starts",
                "known_values": "known_values",
                "tie_variances": "tie_variances",
                "degrees": "degrees",
                "log_weights": "log_weights",
                "means": "means",
                "covariances": "covariances",
                "log_lifts": "log_lifts",
            },
        },
    ),
    "TableClustering": StoredClass(
        "gpuclust.tables.estimator",
        "TableClustering",
        {
            **_ESTIMATOR_FIELDS,
            "method": "method",
            "roles": "roles",
            "scale": "scale",
            "missing": "missing",
            "date_format": "date_format",
            "resolution": "resolution",
            "metric": "metric",
            "neighbors": "neighbors",
            "sample_size": "sample_size",
            "method_params": "method_params",
            "scheduler": "scheduler",
            "columns_": "columns_",
            "roles_": "roles_",
            "decimal_mark_": "decimal_mark_",
            "method_": "method_",
            "method_reason_": "method_reason_",
            "encoder_": "encoder_",
            "estimator_": "estimator_",
            "profile_": "profile_",
        },
        keys={"profile_": {"traits": "traits", "typical": "typical"}},
    ),
    "Column": StoredClass(
        "gpuclust.tables.column",
        "Column",
        {
            "name": "name",
            "role": "role",
            "reason": "reason",
            "n_missing": "n_missing",
            "quantiles": "quantiles",
            "few_values": "few_values",
            "levels": "levels",
            "spellings": "spellings",
            "holds_dates": "holds_dates",
            "date_format": "date_format",
            "n_dimensions": "n_dimensions",
            "truncates_to_seconds": "truncates_to_seconds",
        },
    ),
    "Coordinates": StoredClass(
        "gpuclust.tables.encoding",
        "Coordinates",
        {
            "names": "names",
            "divisors": "divisors",
            "n_levels": "n_levels",
            "donors": "donors",
            "latitude_names": "latitude_names",
        },
    ),
    "Codes": StoredClass("gpuclust.tables.encoding", "Codes", {"names": "names", "edges": "edges"}),
    "Numbers": StoredClass(
        "gpuclust.tables.encoding",
        "Numbers",
        {"names": "names", "longitude_origins": "longitude_origins"},
    ),
    "Vectors": StoredClass(
        "gpuclust.tables.encoding", "Vectors", {"names": "names", "dtype": "dtype"}
    ),
}

# For each format version: stored class name -> the fields that it added, with the values that make
# a file of an earlier version predict as it did.
ADDED_FIELDS: dict[int, dict[str, dict[str, Any]]] = {
    2: {
        "Coordinates": {"latitude_names": {}},
        "Column": {"n_dimensions": 0, "truncates_to_seconds": True},
        "TableClustering": {"decimal_mark_": None, "resolution": 1.0},
    },
}


def migrate_state(stored_name: str, state: dict[str, Any], version: int) -> dict[str, Any]:
    """Return the stored fields of an object of format `version` in the current format."""
    for later_version, added in ADDED_FIELDS.items():
        if later_version > version:
            state = state | added.get(stored_name, {})
    return state


def get_stored_state(instance: Any, stored_class: StoredClass) -> dict[str, Any]:
    """Return the attributes of `instance` under their stored names.

    An attribute that a user has set on an estimator keeps its own name.
    """
    stored_names = _invert_names(stored_class.fields)
    parameters = instance.get_params(deep=False) if hasattr(instance, "get_params") else None
    state = {}
    for attribute, value in vars(instance).items():
        name = stored_names.get(attribute)
        if name is None:
            if parameters is None or attribute in parameters or attribute.strip("_") != attribute:
                raise TypeError(f"{stored_class.class_name}.{attribute} has no stored name")
            name = attribute
        if name in stored_class.keys:
            value = _rename_keys(value, _invert_names(stored_class.keys[name]))
        state[name] = value
    return state


def get_attributes(state: dict[str, Any], stored_class: StoredClass) -> dict[str, Any]:
    """Return stored fields under their names in the code: the inverse of `get_stored_state`."""
    return {
        stored_class.fields.get(name, name): (
            _rename_keys(value, stored_class.keys[name]) if name in stored_class.keys else value
        )
        for name, value in state.items()
    }


def _invert_names(names: Names) -> Names:
    return {code_name: stored_name for stored_name, code_name in names.items()}


def _rename_keys(value: Any, names: Names) -> Any:
    if isinstance(value, list):
        return [_rename_keys(item, names) for item in value]
    if value.keys() != names.keys():
        raise TypeError(f"expected the keys {list(names)}; got {list(value)}")
    return {names[key]: item for key, item in value.items()}
