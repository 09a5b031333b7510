"""The Triton kernels for large tensors, made to take small ones."""

import pytest
import torch

from kbench import kernels

from .support import INTERPRETING, noise, same_values

NARROW = [torch.int8, torch.int16, torch.bfloat16, torch.float32]
if not INTERPRETING:
    NARROW += [torch.uint8, torch.float16]


@pytest.fixture
def launched(backend, monkeypatch, new_plans):
    """The names of the kernels that ran."""
    if backend == "cpu":
        pytest.skip("the C++ has one loop for every size")
    from kbench.kernels._shared import triton_host
    from kbench.kernels.sub import triton_plans

    names, launch = set(), triton_host.launch
    monkeypatch.setattr(
        triton_host, "launch", lambda kernel, *a, **k: names.add(kernel.__name__) or launch(kernel, *a, **k)
    )
    monkeypatch.setattr(triton_plans, "MIN_LARGE_ELEMENTS", 1)
    return names


def check(backend, a, b, memory, view):
    """Writes `view(memory)`, and nothing beside it."""
    expected = memory.clone()
    torch.sub(a, b, alpha=2, out=view(expected))
    kernels.sub(a, b, alpha=2, out=view(memory), backend=backend)
    assert same_values(memory, expected).all()


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_a_row_may_start_and_end_anywhere(backend, device, launched, dtype):
    a, b, memory = (noise(9100, dtype, device, seed) for seed in range(3))
    for start, length in enumerate([1024, 1031, 4099, 4128, 8193, 9000, 2047, 1025], 1):
        for other in (b[start // 2 :][:length], 3):
            check(backend, a[2 * start - 1 :][:length], other, memory, lambda x, s=start, n=length: x[5 * s :][:n])
    assert launched == {"realigned"}


@pytest.mark.parametrize("dtype", NARROW[:3], ids=str)
def test_odd_rows_take_any_broadcast(backend, device, launched, dtype):
    a, b, memory = (noise((5, 1031), dtype, device, seed) for seed in range(3))
    for other in (b[0, 2:], b[:, :1], b[:, 1:-1]):
        check(backend, a[:, :-2], other, memory, lambda x: x[:, 1:-1])
        check(backend, other, a[:, :-2], memory, lambda x: x[:, 1:-1])
    assert launched == {"realigned"}


@pytest.mark.parametrize("dtype", NARROW, ids=str)
@pytest.mark.parametrize("points", [400, 347])
def test_a_short_inner_loop_is_merged_into_long_rows(backend, device, launched, dtype, points):
    a, b = noise((2, 5, 1, 3), dtype, device), noise((2, 1, points, 3), dtype, device, seed=1)
    memory = noise(2 * 5 * points * 3 + 32, dtype, device, seed=2)
    for start in (16, 1):
        check(backend, a, b, memory, lambda x, start=start: x[start:][: len(x) - 32].view(2, 5, points, 3))
    images = noise((2, 3, 4, points), dtype, device)
    other = images.flip(0).contiguous(memory_format=torch.channels_last)
    check(backend, images, other, noise(images.numel() + 5, dtype, device), lambda x: x[:-5].view(images.shape))
    assert launched == {"in_strips"}


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8], ids=str)
def test_bytes_are_turned_in_words(backend, device, launched, dtype):
    a, memory = (noise((2, 144, 192), dtype, device, seed) for seed in range(2))
    b = noise((2, 176, 144), dtype, device, seed=2).mT
    for operands in ((a[..., :176], b), (b, a[..., :176]), (b, b), (b, 200), (-3, b), (b, a[0, 0, 1])):
        check(backend, *operands, memory, lambda x: x[..., 16:])
    assert launched == {"tiled_bytes"}


@pytest.mark.parametrize("dtype", NARROW[:3], ids=str)
@pytest.mark.parametrize(("rows", "columns", "start"), [(131, 129, 0), (128, 262, 1), (258, 131, 3)])
def test_transposed_rows_may_start_anywhere(backend, device, launched, dtype, rows, columns, start):
    a, memory = (noise((2, rows, columns + 5 - seed), dtype, device, seed) for seed in range(2))
    a, b = a[..., 2 : 2 + columns], noise((2, columns, rows + start), dtype, device, seed=2)[..., start:].mT
    for operands in ((a, b), (b, a), (b, b), (b, 100), (a[0, 0, 1], b))[: 2 if INTERPRETING and start else None]:
        check(backend, *operands, memory, lambda x: x[..., start : start + columns])
    assert launched == {"tiled_realigned"}


@pytest.mark.parametrize("side", [144, 145])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_the_usual_kernels_in_their_large_shapes(backend, device, launched, dtype, side):
    a, b, memory = (noise((side, side), dtype, device, seed) for seed in range(3))
    for operands in ((a, b), (a, b[0]), (a, b.t()), (a[:, :1], b[0]), (a[0, 0].expand_as(a), 3)):
        check(backend, *operands, memory, lambda x: x)
    assert launched == {"flat", "indexed", "tiled_realigned" if (side, dtype.itemsize) == (145, 2) else "tiled"}
