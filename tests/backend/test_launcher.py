import numpy as np
import pytest

from gpuclust.backend import select_backend

PARENTS = np.zeros(4, np.int32)
READ_ONLY = np.broadcast_to(PARENTS, 4)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((PARENTS.astype(np.int64), 4, 2, PARENTS), "argument 0 .* must hold int32, not int64"),
        ((np.zeros(8, np.int32)[::2], 4, 2, PARENTS), "argument 0 .* contiguous"),
        (([0, 0, 0, 0], 4, 2, PARENTS), "argument 0 .* must be an array"),
        ((PARENTS, 4.0, 2, PARENTS), "argument 1 .* fits int64"),
        ((PARENTS, PARENTS, 2, PARENTS), "argument 1 .* host number"),
        ((PARENTS, 4, 2**31, PARENTS), "argument 2 .* fits int32"),
        ((PARENTS, 4, np.int64(2**31), PARENTS), "argument 2 .* fits int32"),
        ((PARENTS, 4, 2, READ_ONLY), "argument 3 .* read-only"),
        ((PARENTS, 4, 2), "takes 4 arguments, not 3"),
    ],
)
def test_an_argument_that_mismatches_the_signature_is_rejected(args, message):
    with pytest.raises(TypeError, match=message):
        select_backend("cpu").launch("jump_pointers", 4, *args)


def test_a_gpu_kernel_rejects_a_host_array(cupy):
    with pytest.raises(TypeError, match="array of the current backend, not numpy"):
        select_backend("cuda").launch("jump_pointers", 4, PARENTS, 4, 2, cupy.asarray(PARENTS))


def test_dtypes_without_an_instantiation_are_rejected():
    with pytest.raises(TypeError, match="0 of fill_leaves"):
        select_backend("cpu").launch("fill_leaves", 1, np.zeros(1), 1, 1, 1, np.zeros(1, "f4"))


def test_an_unknown_kernel_raises_lookup_error():
    with pytest.raises(LookupError, match="no_such_kernel"):
        select_backend("cpu").launch("no_such_kernel", 1)


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_a_launch_past_65535_blocks_reaches_its_last_thread(device, request):
    if device == "gpu":
        request.getfixturevalue("gpu")
    backend, n = select_backend("cuda" if device == "gpu" else device, n_jobs=3), 65_535 * 64 + 1
    parents, ancestors = backend.xp.arange(n, dtype=np.int32), backend.xp.zeros(n, np.int32)
    backend.launch("jump_pointers", n, parents, n, 2, ancestors, block=64)
    assert bool((ancestors == parents).all())
