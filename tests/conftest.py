import pytest
from hypothesis import HealthCheck, settings

from gpuclust.backend import DeviceError, arrays, nvrtc, variants
from gpuclust.backend.cuda import load_cupy
from gpuclust.backend.library import list_gpu_kernels, list_usable_builds
from tests.support import checking

pytest_plugins = ["tests.support.fixtures"]

settings.register_profile(
    "seeded",
    deadline=None,
    derandomize=True,
    database=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--backends",
        default="host,avx2,reversed,fake_cupy,gpu",
        help="the backends on which steps are compared with their reference implementations",
    )
    parser.addoption(
        "--every-kernel",
        action="store_true",
        help="fail unless every kernel was compared with its reference implementation",
    )


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        names = metafunc.config.getoption("--backends").split(",")
        metafunc.parametrize("backend", names, indirect=True)


def pytest_collection_modifyitems(items):
    for item in items:
        if "backend" in item.fixturenames:
            item.add_marker("reference")
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        if "gpu" in (
            *item.fixturenames,
            *(value for value in parameters if isinstance(value, str)),
        ):
            item.add_marker("gpu")


def pytest_sessionfinish(session):
    # search_packets has 25 instantiations of one body; the tests run each size and each type.
    names = {kernel.name for kernel in list_gpu_kernels() if "search_packets" not in kernel.name}
    unchecked = sorted(names - checking.checked_kernels)
    if session.config.getoption("--every-kernel") and unchecked:
        print(f"\nNever compared with a reference: {', '.join(unchecked)}")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture
def empty_kernel_cache(monkeypatch, tmp_path):
    monkeypatch.delenv("GPUCLUST_CACHE_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user-cache"))
    monkeypatch.setattr(nvrtc, "_compilations", {})
    variants.load_outcomes.cache_clear()
    yield tmp_path / "user-cache" / "gpuclust"
    variants.load_outcomes.cache_clear()


@pytest.fixture
def fake_cupy(monkeypatch, empty_kernel_cache):
    """Replaces CuPy with a strict fake, so that device="cuda" runs without a GPU."""
    pytest.importorskip("cupy")
    from tests.support import fake_cupy

    monkeypatch.setattr(arrays, "import_cupy", lambda: fake_cupy)
    monkeypatch.setattr(nvrtc, "ensure_cubin", fake_cupy.ensure_cubin)
    monkeypatch.setattr(nvrtc, "is_cache_cold", lambda arch: False)
    fake_cupy.traffic.clear()
    return fake_cupy


@pytest.fixture
def gpu():
    """The real CuPy, on a machine with a GPU."""
    try:
        return load_cupy()
    except DeviceError as error:
        pytest.skip(f"needs a GPU: {error.cause}")


@pytest.fixture(params=["fake_cupy", "gpu"])
def cupy(request):
    """CuPy or its fake; device="cuda" works on either."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def backend(request):
    """A backend that compares each step with its reference. Estimators take it as `device`."""
    if request.param == "host":
        return checking.CheckedCpu(n_workers=2)
    if request.param == "reversed":
        return checking.CheckedReversedCpu(n_workers=3)
    if request.param == "avx2":
        if "avx512" not in list_usable_builds():
            pytest.skip("the host case runs this CPU's widest build")
        return checking.CheckedAvx2Cpu(n_workers=1)
    request.getfixturevalue(request.param)
    return checking.CheckedCuda()


@pytest.fixture(scope="session")
def cluster():
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        memory_limit="2GB",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    ) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    """The current Dask client, of two worker processes with one thread each."""
    with cluster.get_client() as client:
        client.wait_for_workers(2)
        yield client
