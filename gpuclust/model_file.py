"""The model file: a ZIP archive of one JSON manifest and NumPy arrays, with no pickle.

An estimator is saved as its parameters and its fitted attributes, under the names in
`model_schema`. docs/reports.md describes the format.
"""

import base64
import datetime
import decimal
import importlib
import json
import math
import os
import zipfile
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuclust import __version__
from gpuclust.backend import Backend, is_dask, to_host
from gpuclust.io.atomic import AtomicWriter
from gpuclust.io.permissions import InputAccess
from gpuclust.model_schema import (
    STORED_CLASSES,
    StoredClass,
    get_attributes,
    get_stored_state,
    migrate_state,
)
from gpuclust.model_validation import validate_model

FORMAT_NAME = "gpuclust-model"
FORMAT_VERSION = 2
MANIFEST = "model.json"

# Values that JSON lacks: tag -> (type, to JSON, from JSON). datetime precedes its base class date.
TAGGED_TYPES: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "tuple": (tuple, list, tuple),
    "dict": (dict, lambda mapping: list(map(list, mapping.items())), dict),
    "datetime": (datetime.datetime, datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
    "timedelta": (
        datetime.timedelta,
        lambda duration: [duration.days, duration.seconds, duration.microseconds],
        lambda parts: datetime.timedelta(*parts),
    ),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
    "bytes": (bytes, lambda raw: base64.b64encode(raw).decode(), base64.b64decode),
    "float": (float, repr, float),  # NaN and the infinities
}


class ModelFileError(ValueError):
    """The file is not a model, is truncated or damaged, or has a newer format version.

    A subclass of `ValueError`. The message names the file.

    Examples
    --------
    >>> import os, gpuclust
    >>> try:
    ...     gpuclust.load(os.devnull)
    ... except gpuclust.ModelFileError as error:
    ...     print(error)
    /dev/null is not a gpuclust model file
    """


def save_model(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator to `path` atomically, with no access for the group or others.

    A model contains training rows, and the permissions of their source are unknown here.
    """
    with AtomicWriter(InputAccess(is_private=True)) as files:
        write_model(model, files.create_temp_file(path))


def write_model(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator into the temporary file `path`, whose mode the caller has set."""
    from sklearn.utils.validation import check_is_fitted

    check_is_fitted(model)
    with zipfile.ZipFile(path, "w") as archive:
        manifest = {
            "format": FORMAT_NAME,
            "format_version": FORMAT_VERSION,
            "written_by": __version__,
            "model": _encode_value(model, archive),
        }
        archive.writestr(zipfile.ZipInfo(MANIFEST), json.dumps(manifest, allow_nan=False))


def load(path: str | os.PathLike[str]) -> Any:
    """Load an estimator that its `save` method or ``gpuclust fit --model`` wrote.

    The file contains no pickle, so loading runs no code from it.

    Parameters
    ----------
    path : str or path-like
        A model file of the current or any earlier format version.

    Returns
    -------
    estimator
        The fitted estimator, with NumPy arrays. ``device="cuda"`` becomes ``"auto"``.

    Raises
    ------
    ModelFileError
        If the file is not a model, is truncated or damaged, or has a newer format version.

    Examples
    --------
    >>> import tempfile, gpuclust
    >>> from sklearn.datasets import make_blobs
    >>> X, _ = make_blobs(300, random_state=1)
    >>> model = gpuclust.NaturalClustering().fit(X)
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     model.save(f"{directory}/model.gpuclust")
    ...     loaded = gpuclust.load(f"{directory}/model.gpuclust")
    >>> bool((loaded.predict(X) == model.labels_).all())
    True
    """
    with open(path, "rb") as file:
        if file.read(2) != b"PK":
            raise ModelFileError(f"{path} is not a gpuclust model file")
        try:
            with zipfile.ZipFile(file) as archive:
                manifest = _read_manifest(archive, path)
                model = _decode_value(manifest["model"], archive, manifest["format_version"])
            if not hasattr(model, "predict"):
                raise ModelFileError(f"{path} is not a gpuclust model file")
            validate_model(model)
        except (ModelFileError, MemoryError, ImportError):
            raise
        except Exception as error:  # ZIP, JSON and NumPy raise many exception types
            raise ModelFileError(f"{path} is truncated or damaged ({error})") from error
    return model


def _read_manifest(archive: zipfile.ZipFile, path: str | os.PathLike[str]) -> dict[str, Any]:
    if MANIFEST not in archive.namelist():
        raise ModelFileError(f"{path} is not a gpuclust model file")
    # A member of the file cannot be larger than the file: nothing is compressed.
    if sum(member.file_size for member in archive.filelist) > os.path.getsize(path):
        raise ValueError("the sizes of its members exceed the file size")
    manifest = json.loads(archive.read(MANIFEST))
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT_NAME:
        raise ModelFileError(f"{path} is not a gpuclust model file")
    if manifest["format_version"] > FORMAT_VERSION:
        raise ModelFileError(
            f"{path} is in the newer format version {manifest['format_version']}, and this "
            f"gpuclust reads up to version {FORMAT_VERSION}; upgrade gpuclust to load it"
        )
    return manifest


def _encode_value(value: Any, archive: zipfile.ZipFile) -> Any:
    """Return `value` as JSON, in which an object is {tag: content}. Arrays go into `archive`."""
    value = value.name if isinstance(value, Backend) else to_host(value)
    if isinstance(value, np.ndarray) and value.dtype.hasobject:
        return {"objects": [value.shape, _encode_value(value.ravel().tolist(), archive)]}
    if isinstance(value, np.ndarray | np.generic) or is_dask(value):
        member = f"arrays/{len(archive.filelist)}.npy"
        with archive.open(zipfile.ZipInfo(member), "w", force_zip64=True) as stream:
            if is_dask(value):
                from gpuclust.partitioned.dask.collections import write_array

                write_array(stream, value)
            else:
                np.lib.format.write_array(stream, np.asarray(value), allow_pickle=False)
        return {"scalar" if isinstance(value, np.generic) else "array": member}
    if isinstance(value, int | str | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, list):
        return [_encode_value(item, archive) for item in value]
    for tag, (value_type, to_json, _) in TAGGED_TYPES.items():
        if isinstance(value, value_type):
            return {tag: _encode_value(to_json(value), archive)}
    name = type(value).__name__
    for stored_name, stored_class in STORED_CLASSES.items():
        if name == stored_class.class_name and type(value) is _import_class(stored_class):
            state = get_stored_state(value, stored_class)
            fields = {key: _encode_value(state[key], archive) for key in state}
            return {"object": [stored_name, fields]}
    raise TypeError(f"a model file cannot store a value of type {name}")


def _decode_value(encoded: Any, archive: zipfile.ZipFile, version: int) -> Any:
    if isinstance(encoded, list):
        return [_decode_value(item, archive, version) for item in encoded]
    if not isinstance(encoded, dict):
        return encoded
    ((tag, content),) = encoded.items()
    if tag in ("array", "scalar"):
        array = _read_array(archive, content)
        return array if tag == "array" else array[()]
    if tag == "objects":
        shape, items = content
        return np.fromiter(_decode_value(items, archive, version), dtype=object).reshape(shape)
    if tag == "object":
        name, state = content
        fields = {key: _decode_value(item, archive, version) for key, item in state.items()}
        return _build_object(name, fields, version)
    return TAGGED_TYPES[tag][2](_decode_value(content, archive, version))


def _read_array(archive: zipfile.ZipFile, member: str) -> np.ndarray:
    """Read an array. NumPy allocates the shape in the header, so validate it against the size."""
    formats = np.lib.format
    with archive.open(member) as stream:
        is_v1 = formats.read_magic(stream) == (1, 0)
        read_header = formats.read_array_header_1_0 if is_v1 else formats.read_array_header_2_0
        shape, _, dtype = read_header(stream)
        if stream.tell() + math.prod(shape) * dtype.itemsize != archive.getinfo(member).file_size:
            raise ValueError(f"{member} differs from the size in its header")
        stream.seek(0)
        return formats.read_array(stream, allow_pickle=False)


def _import_class(stored_class: StoredClass) -> type:
    return getattr(importlib.import_module(stored_class.module), stored_class.class_name)


def _build_object(stored_name: str, state: dict[str, Any], version: int) -> Any:
    stored_class = STORED_CLASSES[stored_name]
    cls = _import_class(stored_class)
    attributes = get_attributes(migrate_state(stored_name, state, version), stored_class)
    if not hasattr(cls, "get_params"):
        return cls(**attributes)
    if methods := [name for name in attributes if callable(getattr(cls, name, None))]:
        raise ValueError(f"the field {methods[0]!r} would replace a method of {stored_name}")
    estimator = cls()  # a parameter newer than the file keeps its default
    vars(estimator).update(attributes)
    if estimator.device == "cuda":
        estimator.device = "auto"  # the machine that loads a model may have no GPU
    return estimator
