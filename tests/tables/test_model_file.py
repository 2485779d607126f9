import datetime
import decimal
import io
import json
import os
import stat
import sys
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal
from pyarrow import feather
from sklearn.exceptions import NotFittedError

import gpuclust
from gpuclust.model_file import FORMAT_VERSION, MANIFEST, ModelFileError
from tests.tables.saved_models import (
    KINDS,
    SAVED_DIRECTORY,
    VERSION_1_KINDS,
    create_model,
    select_input,
)


def get_state(value):
    if isinstance(value, list):
        return [get_state(item) for item in value]
    if type(value).__module__.startswith("gpuclust"):
        return type(value), {name: get_state(item) for name, item in vars(value).items()}
    return type(value), value


@pytest.mark.parametrize(
    ("kind", "parameters"),
    [(kind, {}) for kind in KINDS]
    + [(kind, {"variant": "published"}) for kind in KINDS if "mixture" not in kind],
)
def test_save_and_load_preserve_the_state(tmp_path, students, kind, parameters):
    rows = select_input(kind, students[:200])
    model = create_model(kind, **parameters).fit(rows)
    model.save(tmp_path / "m")
    loaded = gpuclust.load(tmp_path / "m")
    assert_equal(get_state(loaded), get_state(model))
    assert_array_equal(loaded.predict(rows), model.labels_)


def test_every_level_type_round_trips(tmp_path):
    levels = [None, "é", True, 2**70, float("inf"), b"\0\xff", decimal.Decimal("1.10")]
    levels += [
        datetime.date(2024, 1, 2),
        datetime.datetime(2024, 1, 2, 3),
        datetime.timedelta(1, 2),
    ]
    model = gpuclust.AutoKModes().fit([[0, 1], [1, 0]])
    model.cluster_centers_ = np.array([levels, levels], dtype=object)
    model.save(tmp_path / "m")
    assert repr(gpuclust.load(tmp_path / "m").cluster_centers_) == repr(model.cluster_centers_)


@pytest.mark.parametrize(
    ("version", "kind"),
    [
        (version, kind)
        for version in range(1, FORMAT_VERSION + 1)
        for kind in (VERSION_1_KINDS if version == 1 else KINDS)
    ],
)
def test_files_of_every_format_version_still_predict(version, kind):
    directory = SAVED_DIRECTORY / f"version-{version}"
    expected = feather.read_table(directory / "expected.arrow")
    labels = gpuclust.load(directory / f"{kind}.gpuclust").predict(select_input(kind, expected))
    assert_array_equal(labels, expected[kind])


@pytest.mark.parametrize("kind", ["natural", "peaks", "table-modes"])
def test_gpu_model_loads_without_cupy(cupy, tmp_path, monkeypatch, students, kind):
    rows = select_input(kind, students[:200])
    model = create_model(kind, device="cuda").fit(rows if "table" in kind else cupy.asarray(rows))
    model.save(tmp_path / "m")
    labels = model.labels_ if "table" in kind else model.labels_.get()
    monkeypatch.undo()
    monkeypatch.setitem(sys.modules, "cupy", None)
    loaded = gpuclust.load(tmp_path / "m")
    assert type(loaded.labels_) is np.ndarray
    assert_array_equal(loaded.predict(rows), labels)


def test_ids_and_names_are_not_in_the_file(tmp_path, students):
    gpuclust.TableClustering().fit(students).save(tmp_path / "m")
    assert b"Student " not in (tmp_path / "m").read_bytes()


@pytest.mark.parametrize("existing_mode", [None, 0o600, 0o640, 0o666])
def test_saved_model_is_accessible_only_to_its_owner(tmp_path, existing_mode):
    path = tmp_path / "m"
    if existing_mode is not None:
        path.touch()
        path.chmod(existing_mode)
    model = gpuclust.load(SAVED_DIRECTORY / "version-1" / "natural.gpuclust")
    previous_umask = os.umask(0)
    try:
        model.save(path)
    finally:
        os.umask(previous_umask)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert_array_equal(gpuclust.load(path).points_, model.points_)


def test_an_unfitted_model_is_not_saved(tmp_path):
    with pytest.raises(NotFittedError):
        gpuclust.TableClustering().save(tmp_path / "m")
    assert not list(tmp_path.iterdir())


@pytest.fixture
def saved():
    return (SAVED_DIRECTORY / "version-1" / "natural.gpuclust").read_bytes()


def rewrite_archive(content, edit_member, compression=zipfile.ZIP_STORED):
    """Return the archive with each member replaced by `edit_member(name, member)`."""
    copy = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(content)) as old,
        zipfile.ZipFile(copy, "w", compression) as new,
    ):
        for name in old.namelist():
            new.writestr(name, edit_member(name, old.read(name)))
    return copy.getvalue()


def edit_manifest(content, **changes):
    def edit_member(name, member):
        return json.dumps(json.loads(member) | changes) if name == MANIFEST else member

    return rewrite_archive(content, edit_member)


def save_to_bytes(save, *args):
    save(file := io.BytesIO(), *args)
    return file.getvalue()


def create_pickled_array():
    """Return an object array padded to the size in its header, so only its dtype is invalid."""
    content = save_to_bytes(np.save, np.full(1000, None))
    return content.ljust(content.index(b"\n") + 1 + 8000)


CORRUPTIONS = {
    "cut short": (lambda saved: saved[: len(saved) // 2], "truncated"),
    "last byte lost": (lambda saved: saved[:-1], "truncated"),
    "a flipped bit": (lambda s: s[:300] + bytes([s[300] ^ 1]) + s[301:], "damaged"),
    "empty": (lambda _: b"", "not a gpuclust model"),
    "text": (lambda _: b"x,y\n1,2\n", "not a gpuclust model"),
    "another archive": (lambda _: save_to_bytes(np.savez, np.ones(3)), "not a gpuclust model"),
    "newer": (lambda saved: edit_manifest(saved, format_version=99), "newer format version 99"),
    "a foreign class": (lambda s: edit_manifest(s, model={"object": ["Popen", {}]}), "damaged"),
    "no estimator": (lambda saved: edit_manifest(saved, model=5), "not a gpuclust model"),
    "a huge array": (
        lambda saved: rewrite_archive(
            saved, lambda _, old: old.replace(b", 2), }" + b" " * 9, b"000000000, 2), }")
        ),
        "differs from the size in its header",
    ),
    "a compression bomb": (
        lambda saved: rewrite_archive(
            saved, lambda _, old: old + b" " * 10**6, zipfile.ZIP_DEFLATED
        ),
        "exceed the file size",
    ),
    "pickled arrays": (
        lambda saved: rewrite_archive(
            saved, lambda name, old: old if name == MANIFEST else create_pickled_array()
        ),
        "damaged",
    ),
}


@pytest.mark.parametrize("fault", CORRUPTIONS)
def test_invalid_file_error_names_the_file(tmp_path, saved, fault):
    corrupt, message = CORRUPTIONS[fault]
    (tmp_path / "corrupt.model").write_bytes(corrupt(saved))
    with pytest.raises(ModelFileError, match=rf"corrupt\.model is .*{message}"):
        gpuclust.load(tmp_path / "corrupt.model")


def test_corrupt_byte_is_rejected_or_has_no_effect(tmp_path, saved):
    intact = get_state(gpuclust.load(SAVED_DIRECTORY / "version-1" / "natural.gpuclust"))
    rng, n_rejected = np.random.default_rng(0), 0
    for index in rng.permutation(len(saved))[:500]:
        damaged = bytearray(saved)
        damaged[index] ^= rng.integers(1, 256)
        (tmp_path / "m").write_bytes(damaged)
        try:
            assert_equal(get_state(gpuclust.load(tmp_path / "m")), intact)
        except ModelFileError:
            n_rejected += 1
    assert n_rejected > 400  # the rest hit fields that ZIP ignores
