import pytest
import torch
import triton
import triton.language as tl

from kbench.emulate.sanitize import install_with_card
from kbench.emulate.sanitize.addresses import check_addresses
from kbench.spec import Call, Tensor, sweep

WIDTH = 4096


@triton.jit
def row_by_program(x, data, rows, WIDE: tl.constexpr, WIDTH: tl.constexpr):
    row = tl.program_id(0).to(tl.int64 if WIDE else tl.int32)
    tl.store(x + row * WIDTH + tl.arange(0, WIDTH), 0)


@triton.jit
def widened_too_late(x, data, rows, WIDE: tl.constexpr, WIDTH: tl.constexpr):
    row = tl.program_id(0)
    tl.load(x + (row.to(tl.int64) * WIDTH if WIDE else (row * WIDTH).to(tl.int64)))


@triton.jit
def flat_index(x, data, rows, WIDE: tl.constexpr, WIDTH: tl.constexpr):
    at = tl.program_id(0).to(tl.int64 if WIDE else tl.int32) * WIDTH + tl.arange(0, WIDTH)
    tl.load(x + (at // WIDTH).to(tl.int64) * WIDTH + at % WIDTH)


@triton.jit
def row_by_loop(x, data, rows, WIDE: tl.constexpr, WIDTH: tl.constexpr):
    for row in tl.range(0, rows):
        tl.load(x + (row.to(tl.int64) if WIDE else row) * WIDTH)


@triton.jit
def running_offset(x, data, rows, WIDE: tl.constexpr, WIDTH: tl.constexpr):
    offset, pointer, ring = 0, x, 0
    for _ in range(rows):
        tl.load(pointer if WIDE else x + offset)
        tl.load(data + ring)
        ring = (ring + 1) % 8
        offset += WIDTH
        pointer += WIDTH


@triton.jit
def on_either_branch(x, data, rows, WIDE: tl.constexpr, WIDTH: tl.constexpr):
    x += tl.program_id(0).to(tl.int64 if WIDE else tl.int32) * WIDTH
    if tl.load(data) == -100:
        tl.store(x, 0)
        return
    tl.load(x)


@triton.jit
def block_at_an_offset(x, data, rows, WIDE: tl.constexpr, WIDTH: tl.constexpr):
    start = x + tl.program_id(0).to(tl.int64 if WIDE else tl.int32) * WIDTH
    tl.load(tl.make_block_ptr(start, (WIDTH,), (1,), (0,), (WIDTH,), (0,)))


def checked(wrapper, rows):
    install_with_card()
    case = sweep("a", call=lambda: Call(Tensor((rows, WIDTH), "fp16"), Tensor((8,), "int32"))).case({})
    return check_addresses(wrapper, wrapper, case)


def launched(kernel, rows, wide=False):
    return checked(lambda x, data: kernel[(rows,)](x, data, rows, wide, WIDTH), rows)


@pytest.mark.parametrize("rows", [600_000, 1_100_000], ids=["negative", "inside again"])
@pytest.mark.parametrize(
    "kernel",
    [row_by_program, widened_too_late, flat_index, row_by_loop, running_offset, on_either_branch, block_at_an_offset],
    ids=lambda kernel: kernel.fn.__name__,
)
def test_an_overflow_is_found_and_its_fix_is_cleared(kernel, rows):
    fault = launched(kernel, rows).fault
    assert (fault.kind.value, fault.argument) == ("int32-overflow", "x")
    assert fault.meant >= (rows - 2) * WIDTH and fault.offset != fault.meant
    for fine in (launched(kernel, rows, wide=True), launched(kernel, 524_288)):
        assert fine.status == "skip" and "no stray access or int32 overflow" in fine.findings[0]


@triton.jit
def index_from_data(x, data, rows, WIDE: tl.constexpr, WIDTH: tl.constexpr):
    tl.load(x + (tl.sum(tl.load(data + tl.arange(0, 8))) - 1) * WIDTH)


@triton.jit
def mask_from_data(x, data, rows, WIDE: tl.constexpr, WIDTH: tl.constexpr):
    tl.load(x + tl.program_id(0) * WIDTH, mask=tl.load(data) == 0)


@triton.jit
def branch_on_data(x, data, rows, WIDE: tl.constexpr, WIDTH: tl.constexpr):
    if tl.load(data) == 0:
        tl.load(x - 1)


@triton.jit
def loop_over_data(x, data, rows, WIDE: tl.constexpr, WIDTH: tl.constexpr):
    last = -1
    for step in range(tl.load(data)):
        last = step
    tl.load(x + last)


@triton.jit
def search(x, data, rows, WIDE: tl.constexpr, WIDTH: tl.constexpr):
    at = 0
    while tl.load(data + at) == 0:
        at += 1


@pytest.mark.parametrize("kernel", [index_from_data, mask_from_data, branch_on_data, loop_over_data, search])
def test_what_depends_on_data_is_not_judged(kernel):
    outcome = launched(kernel, 600_000)
    assert outcome.status == "skip" and "not judged" in outcome.findings[-1]


def test_a_launch_that_depends_on_a_value_read_by_the_host_is_not_judged():
    outcome = checked(lambda x, data: row_by_program[(1,)](x[: data[0].item()], data, 1, True, WIDTH), 600_000)
    assert (outcome.status, outcome.findings) == ("skip", ("its addresses depend on data, and are not judged",))


@triton.jit
def hashed(x, data, rows, WIDE: tl.constexpr, WIDTH: tl.constexpr):
    mixed = tl.program_id(0) * 1103515245 + 12345
    tl.load(x + (mixed & 0x7FFFFFFF))
    tl.load(x + (mixed % rows + rows) % rows)


@triton.jit
def annotated(x, data, rows, WIDE: tl.constexpr, width: tl.int64):
    tl.load(x + tl.program_id(0) * width)


@pytest.mark.parametrize("kernel", [hashed, annotated])
def test_no_false_overflow(kernel):
    assert launched(kernel, 600_000).status == "skip"


def test_a_stray_access_is_found_at_any_size():
    outcome = checked(lambda x, data: row_by_program[(len(x) + 1,)](x, data, 0, True, WIDTH), 600_000)
    assert (outcome.cause.value, outcome.fault.offset) == ("out-of-bounds-write", 600_000 * WIDTH)


def test_in_a_backward():
    class Copy(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, gradient):
            assert gradient.is_cuda
            row_by_program[(len(gradient),)](gradient, gradient, 0, False, WIDTH)
            return gradient

    install_with_card()
    case = sweep("a", call=lambda: Call(Tensor((600_000, WIDTH), "fp16", requires_grad=True))).case({})
    assert [check_addresses(Copy.apply, torch.clone, each).status for each in case.directions()] == ["skip", "fail"]


def test_our_own_kernels_are_clean_past_int32():
    from kbench import kernels

    for call in (
        lambda x, data: kernels.sub(x, x, backend="interpret"),
        lambda x, data: kernels.sub(x[:, 1:], x[0, 1:], backend="interpret"),
        lambda x, data: kernels.sub(x.t(), x.view(WIDTH, -1), backend="interpret"),
        lambda x, data: kernels.add_constant(x.view(torch.int32), 1, backend="interpret"),
        lambda x, data: kernels.is_all_true(x.view(torch.bool), backend="interpret"),
        lambda x, data: kernels.searchsorted(x[0], x, backend="interpret"),
    ):
        outcome = checked(call, 600_000)
        assert outcome.status == "skip" and "no stray access" in outcome.findings[0]
