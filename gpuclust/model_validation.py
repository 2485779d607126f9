"""Checks that the fields of a loaded model are consistent, before a kernel indexes by them."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from gpuclust.backend import select_backend
from gpuclust.primitives.validation import get_point_dimension


def validate_model(model: Any) -> None:
    """Raise an exception if the fitted estimator `model` could not predict."""
    select_backend("numpy", n_jobs=model.n_jobs)
    _check_field(isinstance(model.device_, str), "device_")
    for name in ("n_clusters_", "n_features_in_"):
        _check_field(isinstance(getattr(model, name), int | np.integer), name)
    _validate_labels(model, "labels_", (None,))
    if hasattr(model, "feature_names_in_"):
        _validate_array(model, "feature_names_in_", "O", (model.n_features_in_,))
    if hasattr(model, "fitted_columns"):
        _validate_table_model(model)
    elif hasattr(model, "categorical_features"):
        model._build_classifier()
        names = model.model_["names"]
        _check_field(names is None or len(names) == model.n_features_in_, "model_")
    elif hasattr(model, "predict_proba"):
        rule = model._load_cost_table()
        _check_field(rule.costs.dtype.kind == "f", "rule_")
        _check_field(sorted(model.rule_["numbers"].tolist()) == list(range(rule.k)), "rule_")
        names = model.rule_["names"]
        if names is not None:
            _check_field(len(set(names)) <= len(names) == model.n_features_in_, "rule_")
        for levels, codes in zip(model.categories_, rule.codebook.codes, strict=True):
            _check_field(levels.ndim == 1 and codes.shape == (len(levels) + 1,), "categories_")
            _check_field(all(isinstance(v, Hashable) for v in levels.tolist()), "categories_")
    elif model.metric != "precomputed":
        dimension = get_point_dimension(model.n_features_in_, model.metric)
        _validate_array(model, "points_", "f", (None, dimension))
        _validate_array(model, "point_reach_", "f", model.points_.shape[:1])
        _validate_labels(model, "point_labels_", model.points_.shape[:1])


def _validate_table_model(model: Any) -> None:
    """Encode one placeholder row, and format the explanation: both read every stored part."""
    validate_model(model.estimator_)
    model.missing_words()
    _check_field(model.decimal_mark_ in (None, ".", ","), "decimal_mark_")
    _check_field(model.roles_ == {column.name: column.role for column in model.columns_}, "roles_")
    values = {}
    for column in model.fitted_columns():
        _check_field(isinstance(column.date_format, str | None), "date_format")
        _check_field(all(isinstance(level, str) for level in column.levels), "levels")
        row = np.zeros((1, column.n_dimensions) if column.role == "vector" else 1)
        values[column.name] = row.astype(np.uint8) if column.role == "category" else row
        column.is_out_of_distribution(values[column.name])
    matrix = model.encoder_.encode_values(select_backend("numpy"), values)
    _check_field(matrix.shape == (1, model.estimator_.n_features_in_), "encoder_")
    if hasattr(model.encoder_, "donors"):
        _validate_array(model.encoder_, "donors", "f", (None, matrix.shape[1]))
    repr(model.explain())


def _validate_labels(model: Any, name: str, shape: tuple[int | None, ...]) -> None:
    _validate_array(model, name, "i", shape)
    labels = getattr(model, name)
    _check_field(labels.min() >= -1 and labels.max() < model.n_clusters_, name)


def _validate_array(owner: Any, name: str, kind: str, shape: tuple[int | None, ...]) -> None:
    """Require a dtype of this `kind`, and `shape`, in which None matches any length."""
    array = getattr(owner, name)
    _check_field(isinstance(array, np.ndarray) and array.dtype.kind == kind, name)
    _check_field(array.ndim == len(shape), name)
    lengths = zip(shape, array.shape, strict=True)
    _check_field(all(expected in (None, actual) for expected, actual in lengths), name)


def _check_field(is_valid: bool, name: str) -> None:
    if not is_valid:
        raise ValueError(f"the field {name} is invalid")
