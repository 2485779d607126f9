from gpuclust.backend import arrays
from gpuclust.backend.host import CpuBackend
from gpuclust.cli import doctor


def get_reports_by_device():
    return {report.device: report for report in doctor.check_devices()}


def test_working_devices_agree_with_the_reference(cupy):
    reports = get_reports_by_device()
    assert reports["cpu"].agrees_with_reference and reports["cuda"].agrees_with_reference


def test_missing_cupy_is_reported_with_a_hint(monkeypatch):
    def import_cupy():
        raise ModuleNotFoundError("No module named 'cupy'", name="cupy")

    monkeypatch.setattr(arrays, "import_cupy", import_cupy)
    report = get_reports_by_device()["cuda"]
    assert not report.works
    assert "CuPy" in report.detail and "cuda13" in report.hint


def test_incorrect_neighbors_are_detected(monkeypatch):
    run_step = CpuBackend.run_step

    def run_faulty_step(self, step, reference, rtol, *args, **kwargs):
        result = run_step(self, step, reference, rtol, *args, **kwargs)
        if step.__name__ == "find_neighbors":
            result.indices[0] = result.indices[0, ::-1].copy()
        return result

    monkeypatch.setattr(CpuBackend, "run_step", run_faulty_step)
    assert get_reports_by_device()["cpu"].agrees_with_reference is False
