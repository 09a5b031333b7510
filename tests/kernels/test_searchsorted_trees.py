"""The trees that searchsorted builds when it has many values."""

import pytest
import torch

from kbench import kernels
from kbench.kernels._shared.backends import Backends, missing_requirement
from kbench.kernels.searchsorted import BACKENDS, cuda

from .conftest import backend_fixture
from .support import DTYPES, assert_identical, noise

H200 = {"multiprocessors": 132, "shared": 232448}

backend = backend_fixture(with_cuda=True, with_triton=False)


def with_extremes(x):
    limits = torch.finfo(x.dtype) if x.is_floating_point() else torch.iinfo(x.dtype)
    extremes = [limits.min, limits.max, *([-torch.inf, torch.inf, torch.nan, -0.0] * x.is_floating_point())]
    return torch.cat([x, x.new_tensor(extremes)])


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_lengths_on_each_side_of_a_whole_node_and_level(backend, device, dtype):
    least, deep = (
        (2**19, [29055, 29056, 58111, 58112, 464895, 464896, 4 * 10**6 + 1]) if device == "cuda" else (300, [])
    )
    drawn = with_extremes(noise(least, dtype, device, seed=1))
    for length in [1, 2, 7, 8, 9, 15, 16, 17, 63, 64, 65, 255, 256, 257, 511, 512, 513, 4095, 4096, 4097, *deep]:
        sequence = noise(length, dtype, device).sort().values
        if length % 2:
            sequence[-1] = torch.inf if dtype.is_floating_point else torch.iinfo(dtype).max
        values = torch.cat([drawn, sequence])
        for right in (False, True):
            found = kernels.searchsorted(sequence, values, right=right, backend=backend)
            assert torch.equal(found, torch.searchsorted(sequence, values, right=right)), (length, right)


def test_a_sequence_that_changes_in_place_gets_a_new_tree(backend, device):
    sequence, values = noise(10**5, torch.float32, device).sort().values, noise(2**19, torch.float32, device, seed=1)
    for change in (lambda: None, lambda: sequence.mul_(2), lambda: sequence[-60000:].fill_(torch.nan)):
        change()
        assert_identical(kernels.searchsorted(sequence, values, backend=backend), torch.searchsorted(sequence, values))


@pytest.mark.parametrize("length", [1000, 10**6 + 1])
def test_an_unsorted_sequence_gives_an_index_in_range(backend, device, length):
    sequence, values = noise(length, torch.float32, device), with_extremes(noise(2**19, torch.float32, device, seed=1))
    found = kernels.searchsorted(sequence, values, backend=backend)
    assert 0 <= found.min() <= found.max() <= length


@pytest.mark.parametrize(
    ("rows", "length", "per_row", "depth"),
    [(1, 4096, 2**24, 0), (1, 2**16, 2**24, 1), (1, 2**26, 2**24, 4), (4096, 1000, 4096, 0)],
)
def test_the_top_of_a_planned_tree_fits_in_shared_memory(rows, length, per_row, depth):
    planned = cuda.plan_tree(rows, length, per_row, 4, **H200).depth
    assert 4 * (length // 8**planned + 1) <= H200["shared"]
    assert planned == depth


@pytest.mark.parametrize(("rows", "length", "per_row"), [(1, 100, 2**19 - 1), (2**16, 100, 100), (1, 2**30, 2**20)])
def test_few_values_get_no_tree(rows, length, per_row):
    assert cuda.plan_tree(rows, length, per_row, 4, **H200) is None


def test_an_nvrtc_that_fails_leaves_the_default_to_triton(monkeypatch):
    pytest.importorskip("triton")

    def try_out(device):
        raise RuntimeError("unsupported architecture")

    monkeypatch.setattr("kbench.kernels._shared.backends.missing_requirement", lambda name: None)
    monkeypatch.setattr("kbench.kernels._shared.backends._warmers", [])
    monkeypatch.setattr(cuda, "try_out", try_out)
    backends = Backends("kbench.kernels.searchsorted", BACKENDS.names, None)
    assert backends.choose(None, torch.device("cuda", 0)).__name__.endswith("triton_launch")
    assert backends.choose("cuda", torch.device("cuda", 0)) is cuda


@pytest.mark.gpu
def test_the_default_on_a_gpu_is_cuda():
    if reason := missing_requirement("cuda"):
        pytest.skip(reason)
    assert BACKENDS.choose(None, torch.device("cuda", 0)) is cuda
