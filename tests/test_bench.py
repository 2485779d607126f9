"""The benchmark harness: target checks, exit codes and missing data."""

import json
from importlib import import_module

import pytest

from bench import __main__ as command
from bench import harness

command.load_cases()


@pytest.fixture
def run_cases(monkeypatch, tmp_path):
    """Runs functions as cases, and returns the exit code and the status of each target."""

    def run_functions(*functions, options=()):
        for index, function in enumerate(functions):
            monkeypatch.setitem(
                harness.CASES, f"fake.{index}", harness.Case(function, False, False)
            )
        path = tmp_path / "figures.json"
        exit_code = command.main(["fake.*", "--out", str(path), *options])
        figures = json.loads(path.read_text())["figures"]
        return exit_code, [figure["status"] for figure in figures if figure["target"]]

    return run_functions


def create_case(value, **target):
    return lambda run: run.report_figure("figure", value, **target)


@pytest.mark.parametrize("value", [1, 1.5, 2])
def test_bounds_are_inclusive(run_cases, value):
    assert run_cases(create_case(value, minimum=1, maximum=2)) == (0, ["met"])


@pytest.mark.parametrize("value", [-0.1, 0.1, float("nan")])
def test_a_missed_target_fails_after_the_remaining_cases(run_cases, capsys, value):
    cases = create_case(value, minimum=0, maximum=0), create_case(1, minimum=1)
    assert run_cases(*cases) == (1, ["MISSED", "met"])
    assert "MISSED fake.0: figure" in capsys.readouterr().err


def test_an_exception_fails_after_the_remaining_cases(run_cases):
    assert run_cases(lambda run: 1 / 0, create_case(1, minimum=1)) == (1, ["met"])


def test_a_quick_run_checks_no_target(run_cases):
    assert run_cases(create_case(0, minimum=1), options=["--quick"]) == (0, ["unchecked: --quick"])


@pytest.mark.parametrize(
    ("device", "expected"), [("cpu", (0, ["unchecked: requires a GPU"])), ("cuda", (1, ["MISSED"]))]
)
def test_a_gpu_target_applies_only_on_a_gpu(run_cases, monkeypatch, device, expected):
    monkeypatch.setattr(command, "describe_machine", lambda device: {})
    function = create_case(2, maximum=1, requires_gpu=True)
    assert run_cases(function, options=["--device", device]) == expected


@pytest.mark.parametrize(
    ("modules", "min_speedup", "expected"),
    [
        (["json"], 0, (0, ["met"])),
        (["absent_peer"], 1e9, (0, ["unchecked: absent_peer not installed"])),
        (["absent_peer", "json"], 0, (0, ["unchecked: absent_peer not installed"])),
        (["absent_peer", "json"], 1e9, (1, ["MISSED"])),
    ],
)
def test_a_speedup_is_met_only_with_every_peer(
    run_cases, monkeypatch, modules, min_speedup, expected
):
    monkeypatch.setattr(harness, "MIN_SECONDS", 0)
    peers = {name: lambda name=name: import_module(name) for name in modules}
    assert (
        run_cases(lambda run: run.compare_times("title", {"call": dict}, peers, min_speedup))
        == expected
    )


@pytest.mark.parametrize("name", [name for name in harness.CASES if harness.CASES[name].needs_data])
def test_an_empty_data_directory_is_an_error(tmp_path, capsys, name):
    assert command.main([name, "--data", str(tmp_path), "--quick"]) == 1
    assert f"No file in {tmp_path}" in capsys.readouterr().err


@pytest.mark.parametrize("options", [[], ["--data", "absent"]])
def test_a_missing_data_directory_is_a_usage_error(capsys, options):
    with pytest.raises(SystemExit, match="2"):
        command.main(["natural.suite_accuracy", *options])
    assert "--data must be a directory" in capsys.readouterr().err
