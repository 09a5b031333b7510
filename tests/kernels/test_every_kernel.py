"""The promises that all five kernels make."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pytest
import torch

from kbench import kernels
from kbench.kernels._shared.backends import missing_requirement

from .support import INTERPRETING, assert_identical, noise


class Kernel(NamedTuple):
    """One kernel, as a function of an int32 matrix."""

    ours: object
    torchs: object
    replaces: str


def ramp(x):
    return torch.arange(-9, 9, device=x.device, dtype=torch.int32) * 2**27


KERNELS = {
    "sub": Kernel(lambda x, **k: kernels.sub(x, x[0], **k), lambda x: x - x[0], "sub add rsub"),
    "sub_tile": Kernel(lambda x, **k: kernels.sub_tile(x, 7, **k), lambda x: x - 7, "sub add"),
    "add_constant": Kernel(lambda x, **k: kernels.add_constant(x, 7, **k), lambda x: x + 7, "sub add"),
    "searchsorted": Kernel(
        lambda x, **k: kernels.searchsorted(ramp(x), x, **k),
        lambda x: torch.searchsorted(ramp(x), x),
        "searchsorted bucketize",
    ),
    "is_all_true": Kernel(
        lambda x, **k: kernels.is_all_true(x != 0, **k), lambda x: (x != 0).all(), "all any min amin"
    ),
}
WRITERS = [name for name in KERNELS if name != "is_all_true"]
ON_THE_GPU = [*((name, "triton") for name in KERNELS), ("add_constant", "cuda"), ("searchsorted", "cuda")]


@pytest.fixture(params=ON_THE_GPU, ids="-".join)
def on_gpu(request):
    """The kernel bound to a GPU backend, torch's version, and zeros to call them on."""
    name, backend = request.param
    if reason := missing_requirement(backend) or (INTERPRETING and "this process interprets"):
        pytest.skip(reason)
    x = torch.zeros(1024, 1024, dtype=torch.int32, device="cuda")
    KERNELS[name].ours(x, backend=backend)
    torch.cuda.synchronize()
    return lambda x: KERNELS[name].ours(x, backend=backend), KERNELS[name].torchs, x


@pytest.mark.gpu
def test_runs_on_the_current_stream(on_gpu):
    ours, torchs, x = on_gpu
    values = noise(x.shape, x.dtype, "cuda") | 1
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(2):  # the second time, no allocation waits for the device
            x.zero_()
            torch.cuda._sleep(100_000_000)  # on any other stream, the kernel would see the zeros
            result = ours(x.copy_(values))
    torch.cuda.synchronize()
    assert_identical(result, torchs(values))


@pytest.mark.gpu
def test_is_captured_in_a_graph_so_never_waits_for_the_device(on_gpu):
    ours, torchs, x = on_gpu
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = ours(x)
    for fill in (0, 1, 0):
        x.copy_(noise(x.shape, x.dtype, seed=fill) | 1)[-1, -1] = fill
        graph.replay()
        assert_identical(result, torchs(x))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_runs_on_the_tensors_own_device(on_gpu):
    ours, torchs, x = on_gpu
    x = noise(x.shape, x.dtype, "cuda:1")
    assert_identical(ours(x), torchs(x))


@pytest.mark.parametrize("name", KERNELS)
def test_the_operator_that_it_replaces_is_never_called(backend, device, name):
    x = noise((40, 48), torch.int32, device)
    replaced = {f"aten::{each}{suffix}" for each in KERNELS[name].replaces.split() for suffix in ("", "_")}

    def called(function, **options):
        with torch.autograd.profiler.profile() as profile:
            function(x, **options)
        return {event.name for event in profile.function_events}

    assert replaced & called(KERNELS[name].torchs)
    assert not replaced & called(KERNELS[name].ours, backend=backend)


@pytest.mark.parametrize("name", KERNELS)
def test_threads_do_not_disturb_each_other(backend, device, name):
    def work(seed):
        x = noise((10 if INTERPRETING else 1000, 300 + seed), torch.int32, device, seed)
        x[-1, -1] = seed % 2
        return all(torch.equal(KERNELS[name].ours(x, backend=backend), KERNELS[name].torchs(x)) for _ in range(2))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(6)))


@pytest.mark.parametrize("name", WRITERS)
def test_negative_bit_views_are_read_and_written_as_their_values(backend, device, name):
    x = noise((3, 5), torch.int32, device)
    expected = KERNELS[name].torchs(-x)
    stored = torch.zeros_like(expected)
    KERNELS[name].ours(torch._neg_view(x), out=torch._neg_view(stored), backend=backend)
    assert_identical(-stored, expected)


@pytest.mark.parametrize("name", WRITERS)
def test_a_write_bumps_the_version_counter(backend, device, name):
    x = noise((3, 5), torch.int32, device)
    out = torch.empty_like(KERNELS[name].torchs(x))
    versions = x._version, out._version
    assert KERNELS[name].ours(x, out=out, backend=backend) is out
    assert (x._version, out._version) == (versions[0], versions[1] + 1)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: kernels.sub(x, 1),
        lambda x: kernels.sub_(x, 1),
        lambda x: kernels.sub_tile(x, 1),
        lambda x: kernels.add_constant(x, 1),
        lambda x: kernels.searchsorted(x, torch.ones(1, 1)),
        lambda x: kernels.searchsorted(torch.ones(1), x),
        kernels.is_all_true,
    ],
)
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda x: x.to(torch.float8_e4m3fn), "float8"),
        (torch.Tensor.to_sparse, "sparse"),
        (lambda x: (x.untyped_storage().resize_(0), x)[1], "storage"),
    ],
)
def test_unsupported_tensors_are_refused_by_name(call, make, cause):
    with pytest.raises(RuntimeError, match=cause):
        call(make(torch.ones(1, 1)))


@pytest.mark.parametrize("kernel", [kernels.sub_tile, kernels.add_constant, kernels.searchsorted])
def test_only_sub_takes_complex_values(kernel):
    x = torch.ones(1, 1, dtype=torch.int32)
    for arguments in ((x.cfloat(), 1), (x, 1j)):
        with pytest.raises(NotImplementedError, match="complex"):
            kernel(*arguments)


@pytest.mark.slow
@pytest.mark.skipif(INTERPRETING, reason="runs in the main process")
def test_prewarm_leaves_nothing_to_build():
    """In a process of its own, since this one has loaded every library already."""
    if reason := missing_requirement("cpu"):
        pytest.skip(reason)
    script = f"from {__name__} import call_each_kernel_after_prewarm as check; check()"
    done = subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def call_each_kernel_after_prewarm():
    from kbench.kernels._shared import native

    with mock.patch.object(native, "load", wraps=native.load) as load:
        kernels.prewarm(device="cpu")
        loaded = load.call_count
        x = noise((3, 5), torch.int32)
        for kernel in KERNELS.values():
            assert_identical(kernel.ours(x), kernel.torchs(x))
    assert load.call_count == loaded > 0
