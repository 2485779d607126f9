"""The stored names do not depend on the names in the code, and format 1 is migrated."""

import copy
import dataclasses
import importlib
import json
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from pyarrow import feather
from sklearn.metrics import pairwise_distances

import gpuclust
from gpuclust.io.frames import convert_to_table
from gpuclust.model_file import FORMAT_VERSION, MANIFEST
from gpuclust.model_schema import STORED_CLASSES
from gpuclust.tables import column
from gpuclust.tables.explanation import Trait
from tests.tables.saved_models import KINDS, SAVED_DIRECTORY, create_model, select_input
from tests.tables.test_model_file import edit_manifest


def read_stored_model(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read(MANIFEST))["model"]


def list_paths(value, path=()):
    """Yield the path of every JSON value nested in `value`."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*path, key)
            yield from list_paths(value[key], (*path, key))


@pytest.mark.parametrize("stored_name", STORED_CLASSES)
def test_every_parameter_and_field_has_a_stored_name(stored_name):
    stored = STORED_CLASSES[stored_name]
    cls = getattr(importlib.import_module(stored.module), stored.class_name)
    if dataclasses.is_dataclass(cls):
        assert {field.name for field in dataclasses.fields(cls)} == set(stored.fields.values())
    else:
        assert set(cls().get_params()) <= set(stored.fields.values())


@pytest.mark.parametrize("kind", ["natural", "peaks"])
@pytest.mark.parametrize(
    "parameters",
    [
        {"sample_size": 100},
        {"neighbors": "approximate"},
        {"metric": "precomputed", "variant": "published"},
    ],
)
def test_every_optional_attribute_has_a_stored_name(tmp_path, students, kind, parameters):
    rows = select_input(kind, students[:200])
    model = create_model(kind, **parameters)
    model.fit(pairwise_distances(rows) if "metric" in parameters else rows).save(tmp_path / "m")
    assert vars(gpuclust.load(tmp_path / "m")).keys() == vars(model).keys()


def test_an_attribute_or_key_without_a_stored_name_is_not_saved(tmp_path):
    model = gpuclust.load(SAVED_DIRECTORY / "version-1" / "modes.gpuclust")
    model.note = "set by the user"
    model.save(tmp_path / "m")
    assert gpuclust.load(tmp_path / "m").note == "set by the user"
    model.rule_["new_key"] = 1
    with pytest.raises(TypeError, match="new_key"):
        model.save(tmp_path / "m")
    del model.rule_["new_key"]
    model.new_attribute_ = 1
    with pytest.raises(TypeError, match=r"AutoKModes\.new_attribute_ has no stored name"):
        model.save(tmp_path / "m")


def test_a_rename_in_the_code_does_not_change_the_file(tmp_path, monkeypatch):
    original = SAVED_DIRECTORY / "version-1" / "modes.gpuclust"
    stored = STORED_CLASSES["AutoKModes"]
    module = importlib.import_module(stored.module)
    monkeypatch.setattr(module, "Renamed", type("Renamed", (module.AutoKModes,), {}), raising=False)
    renamed = dataclasses.replace(
        stored,
        class_name="Renamed",
        fields={**stored.fields, "n_iter_": "iteration_count_"},
        keys={**stored.keys, "evidence_": {"k": "n_clusters", "log_odds": "log_odds"}},
    )
    monkeypatch.setitem(STORED_CLASSES, "AutoKModes", renamed)
    model = gpuclust.load(original)
    assert (type(model).__name__, model.iteration_count_) == ("Renamed", 2)
    assert list(model.evidence_) == ["n_clusters", "log_odds"]
    model.save(tmp_path / "m")
    assert read_stored_model(tmp_path / "m") == read_stored_model(original)


def test_stored_roles_and_the_order_of_a_trait_are_fixed():
    assert Trait._fields == ("column", "value", "others", "strength", "text")
    stored_roles = {"number", "category", "date", "vector", "id", "text", "constant", "ignore"}
    assert stored_roles <= set(column.ROLES)


def test_a_format_1_model_still_truncates_times_after_another_save(tmp_path):
    gpuclust.load(SAVED_DIRECTORY / "version-1" / "table-modes.gpuclust").save(tmp_path / "m")
    dates = next(c for c in gpuclust.load(tmp_path / "m").columns_ if c.role == "date")
    times = np.array(["1970-01-01T00:00:07.9"], "M8[ms]")
    for cells in (times, times.astype(str)):
        values = convert_to_table({"t": cells})["t"]
        assert_array_equal(dates.parse_values(values, [], None), [7])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", KINDS)
def test_an_edited_manifest_is_rejected_or_predicts(tmp_path, kind):
    directory = SAVED_DIRECTORY / f"version-{FORMAT_VERSION}"
    path = directory / f"{kind}.gpuclust"
    rows = select_input(kind, feather.read_table(directory / "expected.arrow"))
    content, stored = path.read_bytes(), read_stored_model(path)
    paths, rng, n_rejected = list(list_paths(stored)), np.random.default_rng(0), 0
    replacements = [None, -1, 2.5, "x", [], *({"array": f"arrays/{n}.npy"} for n in range(8))]
    for _ in range(60):
        parent = edited = copy.deepcopy(stored)
        *parents, key = paths[rng.integers(len(paths))]
        for step in parents:
            parent = parent[step]
        if rng.random() < 0.3:
            del parent[key]
        else:
            parent[key] = replacements[rng.integers(len(replacements))]
        (tmp_path / "m").write_bytes(edit_manifest(content, model=edited))
        try:
            assert len(gpuclust.load(tmp_path / "m").predict(rows)) == len(rows)
        except gpuclust.ModelFileError:
            n_rejected += 1
        except ValueError:  # an edited parameter or column name, which `predict` reports
            pass
    assert n_rejected > 10
