"""The usual calls never enter Python, and share launch plans. They must still be right."""

import gc
import random
import weakref
from functools import partial
from unittest.mock import Mock

import pytest
import torch
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

from kbench import kernels
from kbench.kernels._shared import fast_path, native
from kbench.kernels._shared.backends import Backends

from .support import INTERPRETING, assert_identical, noise
from .test_every_kernel import KERNELS, WRITERS


@pytest.fixture
def sub(backend):
    return partial(kernels.sub, backend=backend)


@pytest.fixture
def x(device):
    return noise((4, 16), torch.float32, device)


@pytest.fixture
def stays_out_of_python(backend, monkeypatch):
    """Makes a first call, and then returns the result of a second that must not reach Python."""
    if INTERPRETING:
        pytest.skip("interpreted calls have no fast path")

    def second_result(first, second=None):
        for _ in range(2):  # the very first builds the fast path
            first()
        with monkeypatch.context() as patch:
            patch.setattr(Backends, "choose", lambda *_: pytest.fail("it went the long way"))
            return (second or first)()

    return second_result


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("shape", [(4, 16), (7, 16), (4, 0)], ids=str)
def test_a_launch_plan_serves_other_data_and_sizes(backend, device, stays_out_of_python, name, shape):
    ours, torchs, _ = KERNELS[name]
    x, y = noise((4, 16), torch.int32, device) | 1, noise(shape, torch.int32, device, seed=1)
    y[-1:, -1:] = 0
    assert_identical(stays_out_of_python(*(partial(ours, each, backend=backend) for each in (x, y))), torchs(y))


UNUSUAL = {
    "two numbers": lambda sub, x: sub(2.5, 1),
    "a number past int64": lambda sub, x: sub(x.long(), 2**64 - 1),
    "a scalar on the CPU": lambda sub, x: sub(x, torch.tensor(1.5), alpha=2),
    "a negative view": lambda sub, x: sub(torch._neg_view(x), x.double()),
    "complex": lambda sub, x: sub(x, (x * 1j).conj(), alpha=2j),
    "an empty out": lambda sub, x: sub(x.t(), 1, out=x.new_empty(0)),
    "interleaved": lambda sub, x: sub((y := x.clone())[:, ::2], y[:, 1::2], out=y[:, ::2]),
    "a gradient": lambda sub, x: torch.autograd.grad(sub(x, y := x[0].requires_grad_(), alpha=3), y, x)[0],
}


@pytest.mark.parametrize("name", UNUSUAL)
def test_unusual_calls_take_the_fast_path_too(backend, sub, x, stays_out_of_python, name):
    sub = kernels.sub if name == "two numbers" else sub
    assert_identical(stays_out_of_python(partial(UNUSUAL[name], sub, x)), UNUSUAL[name](torch.sub, x))


@pytest.mark.parametrize("name", UNUSUAL)
def test_python_alone_gives_the_same(sub, x, in_python, name):
    sub = kernels.sub if name == "two numbers" and x.is_cuda else sub
    assert_identical(UNUSUAL[name](sub, x), UNUSUAL[name](torch.sub, x))


@pytest.mark.parametrize("name", KERNELS)
def test_every_kernel_runs_with_no_fast_path(backend, device, in_python, name):
    x = noise((4, 16), torch.int32, device)
    assert_identical(KERNELS[name].ours(x, backend=backend), KERNELS[name].torchs(x))


@pytest.mark.parametrize("shift", range(1, 9))
def test_views_of_one_tensor_are_read_before_they_are_written(backend, device, shift):
    memory = noise(96, torch.int16, device)
    written, read = memory[shift:][:80:4], memory[:80:4]
    expected = written - read
    assert torch.equal(kernels.sub_(written, read, backend=backend), expected)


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


def test_the_result_has_torchs_strides_whatever_the_operands_have(sub, device):
    draw, memory = random.Random(0), torch.zeros(1000, device=device)

    def operand(shape):
        own = [draw.choice([size, size, 1]) for size in shape[draw.choice([0, 0, 0, 1, 4]) :]]
        strides = [draw.choice([0, 1, 1, 2, 3, 6, 6, 18]) for _ in own]
        return memory.as_strided(own, sorted(strides, reverse=True) if draw.random() < 0.7 else strides)

    for _ in range(30 if INTERPRETING or device != "cpu" else 5000):
        shape = draw.choices([0, 1, 2, 3], [1, 8, 8, 8], k=draw.randint(1, 4))
        a, b = operand(shape), draw.choice([operand(shape), operand(shape), 1])
        assert sub(a, b).stride() == torch.sub(a, b).stride(), (a.shape, a.stride(), b)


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


@pytest.mark.parametrize("out", [..., 3, True])
def test_an_out_that_is_no_tensor_is_refused_with_nothing_written(sub, x, out):
    before = sub(x, 0)
    with pytest.raises(TypeError, match="out"):
        sub(x, 1, out=out)
    assert_identical(x, before)


@pytest.mark.parametrize("name", KERNELS)
def test_a_mode_that_looks_inside_the_operator_sees_the_result_allocated(backend, device, name):
    """kbench's guards are such a mode."""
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


def test_a_search_into_a_stepped_out_takes_the_fast_path(backend, device, stays_out_of_python):
    sequence = noise(40, torch.int64, device).sort().values
    search = partial(kernels.searchsorted, sequence, backend=backend)
    values, memory = noise(20, torch.int64, device, seed=1), sequence.new_full((40,), -1)
    expected, out = torch.searchsorted(sequence, values), memory[::2]
    assert stays_out_of_python(partial(search, values, out=out)) is out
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


@pytest.mark.parametrize(("setting", "builds"), [("0", 0), ("1", 1)])
def test_the_environment_can_turn_the_build_off(monkeypatch, tmp_path, setting, builds):
    built = []
    monkeypatch.setenv("KBENCH_FAST_PATH", setting)
    monkeypatch.setattr(fast_path, "_all", [])
    monkeypatch.setattr(native, "load_against_torch", lambda source, *flags: built.append(source))
    fast_path.FastPath(tmp_path, Mock(Backends)).prepare("cpu")
    assert built == [tmp_path / "fast_path.cpp"] * builds
