"""A call that looks like an earlier one skips the checks and the planning, and must still be right."""

import gc
import weakref
from functools import partial

import pytest
import torch
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

from kbench import kernels
from kbench.kernels._shared.backends import Backends

from .support import assert_identical, noise
from .test_every_kernel import KERNELS, WRITERS


@pytest.fixture
def sub(backend):
    return partial(kernels.sub, backend=backend)


@pytest.fixture
def x(device):
    return noise((4, 16), torch.float32, device)


@pytest.mark.parametrize("name", KERNELS)
def test_a_repeated_call_is_not_planned_again_yet_reads_its_data_anew(backend, device, name, monkeypatch):
    ours, torchs, _ = KERNELS[name]
    x = noise((4, 16), torch.int32, device) | 1
    first = ours(x, backend=backend)
    kept = first.clone()
    monkeypatch.setattr(Backends, "choose", lambda *_: pytest.fail("it went the long way"))
    x[0, 0] = 0
    for given in (x, noise((4, 16), torch.int32, device, seed=1)):
        assert_identical(ours(given, backend=backend), torchs(given))
    assert_identical(first, kept)


@pytest.mark.parametrize("name", KERNELS)
def test_a_call_on_an_empty_tensor_is_not_planned_again(backend, device, name, monkeypatch):
    ours, torchs, _ = KERNELS[name]
    x = noise((4, 0), torch.int32, device)
    first = ours(x, backend=backend)
    monkeypatch.setattr(Backends, "choose", lambda *_: pytest.fail("it went the long way"))
    assert_identical(second := ours(x, backend=backend), torchs(x))
    assert second is not first


def test_an_empty_sequence_gives_zeros_each_time(backend, device):
    sequence, values = noise(0, torch.float32, device), noise(5, torch.float32, device)
    for _ in range(2):
        out = torch.full_like(values, 7, dtype=torch.int64)
        assert kernels.searchsorted(sequence, values, out=out, backend=backend).tolist() == [0] * 5


@pytest.mark.parametrize("name", KERNELS)
def test_no_tensor_is_kept_alive(backend, device, name):
    x = noise((4, 16), torch.int32, device)
    storages = [weakref.ref(each.untyped_storage()) for each in (x, KERNELS[name].ours(x, backend=backend))]
    del x
    gc.collect()
    assert [each() for each in storages] == [None, None]


@pytest.mark.parametrize("name", KERNELS)
def test_tensors_of_one_size_are_told_apart(backend, device, name):
    ours, torchs, _ = KERNELS[name]
    memory = noise(200, torch.int32, device) | 1
    memory[65] = 0
    square = memory[:64].view(8, 8)
    views = [square, square.t(), square.view(4, 16), memory[2:66].view(8, 8), memory[:128].view(8, 16)[:, :8]]
    for view in [*views, torch._neg_view(square), *views]:
        assert torch.equal(ours(view, backend=backend), torchs(view.contiguous()))


def test_each_scalar_counts(sub, x):
    x = torch.full_like(x, -0.0)
    for scalar in (0.0, -0.0, 0, 1, 1.5, 2**40, 1.5):
        for alpha in (1, 2, 0.5, -0.0, 0.0):
            assert_identical(sub(x, scalar, alpha=alpha), torch.sub(x, scalar, alpha=alpha))


def test_a_scalar_is_checked_each_time(sub, x):
    x = x.to(torch.int8)
    sub(x, 1, alpha=2)
    for scalar, alpha, error in [(1, 300, RuntimeError), (True, 2, RuntimeError), (2**64, 2, OverflowError)]:
        with pytest.raises(error):
            sub(x, scalar, alpha=alpha)
    assert sub(x, 1.0, alpha=2).dtype is torch.float32


def test_a_tensor_on_the_cpu_is_read_each_time(sub, x):
    scalar = torch.tensor(1.0)
    for _ in range(3):
        assert_identical(sub(x, scalar.add_(1)), x - scalar)


def test_an_overlap_is_seen_after_a_call_without_one(sub, device):
    memory = noise(96, torch.float32, device)
    sub(memory[:32], 1, out=memory[64:])
    with pytest.raises(RuntimeError, match="single memory location"):
        sub(memory[:32], 1, out=memory[4:36])

    rows = memory.view(6, 16)[:, :12]
    sub(rows[:3], 1, out=rows[3:])
    expected = rows[:3] - 1
    assert_identical(sub(rows[:3], 1, out=rows[1:4]).contiguous(), expected)


def test_searchsorted_may_write_over_its_sequence_after_a_call_that_did_not(backend, device):
    sequence, values = noise(300, torch.int64, device).sort().values, noise(300, torch.int64, device, seed=1)
    expected = torch.searchsorted(sequence, values)
    kernels.searchsorted(sequence, values, out=torch.empty_like(values), backend=backend)
    assert_identical(kernels.searchsorted(sequence, values, out=sequence, backend=backend), expected)


def test_a_sorter_is_range_checked_each_time(backend, tensor):
    search = partial(kernels.searchsorted, tensor([7, 5, 6]), tensor([6]), backend=backend)
    assert search(sorter=tensor([1, 2, 0])).item() == 1
    with pytest.raises(RuntimeError, match="out of range"):
        search(sorter=tensor([1, 2, 3]))


@pytest.mark.parametrize("name", WRITERS)
def test_each_write_bumps_the_version_counter(backend, device, name):
    x = noise((3, 5), torch.int32, device)
    out = torch.empty_like(KERNELS[name].torchs(x))
    for calls in (1, 2, 3):
        KERNELS[name].ours(x, out=out, backend=backend)
        assert out._version == calls


@pytest.mark.filterwarnings("ignore:.*(prototype|beta)")
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda x: (x.untyped_storage().resize_(16), x)[1], "storage"),
        (torch.Tensor.to_sparse, "sparse"),
        (torch.Tensor.to_sparse_csr, "sparse"),
        (lambda x: torch.nested.nested_tensor(list(x)), "nested"),
    ],
)
def test_what_a_first_call_refuses_a_later_one_does(sub, x, change, cause):
    sub(x, 1)
    with pytest.raises(RuntimeError, match=cause):
        sub(change(x), 1)


@pytest.mark.parametrize("name", KERNELS)
def test_a_mode_that_looks_inside_the_operator_sees_the_result_allocated(backend, device, name):
    """kbench's guards are such a mode, and of a kind that torch's own comparison of tensors overlooks."""
    allocated = []

    class Listening(TorchDispatchMode):
        ignore_compile_internals = classmethod(lambda cls: True)

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if func.namespace == "kbench":
                with self:
                    return func.redispatch(torch.DispatchKeySet(torch.DispatchKey.CPU), *args, **kwargs)
            allocated.append(func(*args, **(kwargs or {})))
            return allocated[-1]

    x = noise((4, 16), torch.int32, device)
    for _ in range(2):
        KERNELS[name].ours(x, backend=backend)
        with Listening():
            result = KERNELS[name].ours(x, backend=backend)
        assert any(each is result for each in allocated)


def test_leaving_inference_mode_is_noticed(sub, x):
    with torch.inference_mode():
        sub(x, 1, out=(out := torch.empty_like(x)))
        assert sub(x, 1).is_inference()
    assert not sub(x, 1).is_inference()
    with pytest.raises(RuntimeError, match="inference"):
        sub(x, 1, out=out)


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_a_forward_gradient_is_not_dropped(sub, x):
    sub(x, 1)
    with forward_ad.dual_level():
        assert_identical(forward_ad.unpack_dual(sub(forward_ad.make_dual(x, 2 * x), 1)).tangent, 2 * x)


def test_the_default_dtype_is_read_each_time(sub, x):
    assert sub(x.int(), 0.5).dtype is torch.float32
    torch.set_default_dtype(torch.float64)
    try:
        assert sub(x.int(), 0.5).dtype is torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_search_into_a_stepped_out_is_not_planned_again(backend, device, monkeypatch):
    sequence = noise(40, torch.int64, device).sort().values
    search = partial(kernels.searchsorted, sequence, backend=backend)
    search(noise(20, torch.int64, device), out=sequence.new_empty(40)[::2])
    monkeypatch.setattr(Backends, "choose", lambda *_: pytest.fail("it went the long way"))

    values, memory = noise(20, torch.int64, device, seed=1), sequence.new_full((40,), -1)
    expected, out = torch.searchsorted(sequence, values), memory[::2]
    assert search(values, out=out) is out
    assert memory.view(20, 2).t().tolist() == [expected.tolist(), [-1] * 20]
    assert search(values, out=sequence[::2]).tolist() == expected.tolist()


def test_a_stepped_out_is_told_from_others(backend, device):
    sequence, values = noise(40, torch.float32, device).sort().values, noise(20, torch.float32, device, seed=1)
    search = partial(kernels.searchsorted, sequence, values, backend=backend)
    expected = torch.searchsorted(sequence, values)
    memory = expected.new_empty(40)
    for out in 2 * [memory[::2], None, memory[:20], torch._neg_view(memory)[::2]]:
        memory.fill_(-1)
        assert search(out=out).tolist() == expected.tolist()
    with pytest.raises(RuntimeError, match="out must be"):
        search(out=memory.int()[::2])
    with pytest.raises(RuntimeError, match="single memory location"):
        search(out=memory[:1].expand(20))


def test_a_negative_view_is_not_planned_again_and_keeps_its_sign(sub, x, monkeypatch):
    sub(x, torch._neg_view(x))
    monkeypatch.setattr(Backends, "choose", lambda *_: pytest.fail("it went the long way"))
    y = noise(x.shape, x.dtype, x.device, seed=1)
    assert_identical(sub(x, torch._neg_view(y)), x + y)
    assert_identical(sub(torch._neg_view(x), y), -x - y)
    assert_identical(sub(x, y), x - y)
