"""sub's Triton kernels: `out = fma(b, factor, a)` over a flat, an indexed or a tiled loop, or in strips.

Every integer argument is hidden from Triton's specialisation. What the compiler should know about
alignment comes in as VECTOR instead: sizes and strides are counted in runs of that many elements.
"""

import triton
import triton.language as tl

from .._shared.triton_device import cast, divide, multiply_add, offset, reveal, reveal_number, widen

# How a kernel reaches an operand. ACCESS holds one of these each for out, a and b.
NUMBER = tl.constexpr(0)  # passed by value
SINGLE = tl.constexpr(1)  # one element in memory
DENSE = tl.constexpr(2)  # contiguous over the whole loop
ALONG = tl.constexpr(3)  # contiguous in the inner loop
ACROSS = tl.constexpr(4)  # contiguous in the second loop
STRIDED = tl.constexpr(5)  # anything else; in a loop that moves vectors, constant in the inner loop
SHARED_ROW = tl.constexpr(6)  # the same in every row of a strip


@triton.jit
def load(operand, at, mask, ACCESS: tl.constexpr, DTYPE: tl.constexpr):
    if ACCESS == NUMBER:
        return reveal_number(operand, DTYPE)
    elif ACCESS == SINGLE:
        return widen(cast(tl.load(operand), DTYPE))
    else:
        return widen(cast(tl.load(operand + at, mask), DTYPE))


@triton.jit
def _result(a, b, factor, a_at, b_at, mask, ACCESS: tl.constexpr, DTYPE: tl.constexpr):
    x = load(a, a_at, mask, ACCESS[1], DTYPE)
    y = load(b, b_at, mask, ACCESS[2], DTYPE)
    return cast(multiply_add(y, reveal_number(factor, DTYPE), x), DTYPE)


@triton.jit
def add_scaled(out, a, b, factor, out_at, a_at, b_at, mask, ACCESS: tl.constexpr, DTYPE: tl.constexpr):
    tl.store(out + out_at, cast(_result(a, b, factor, a_at, b_at, mask, ACCESS, DTYPE), out.dtype.element_ty), mask)


@triton.jit
def flat(
    out, a, b, factor, length,
    ACCESS: tl.constexpr, DTYPE: tl.constexpr, VECTOR: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Computes `a + factor * b` over one dimension, in which each operand is contiguous or a single value."""
    # A mask that can end inside a vector would split every access, so the odd end is done apart.
    whole = reveal(length) // VECTOR * VECTOR
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    if VECTOR == 1:
        at = tl.max_contiguous(at, 1)  # neighbouring threads, not one thread, take neighbouring elements
    if VECTOR > 1 and (tl.program_id(0) == 0) & (whole < reveal(length)):
        end = whole + tl.arange(0, VECTOR)
        last = _result(a, b, factor, end, end, end < reveal(length), ACCESS, DTYPE)  # loaded along with the rest
        add_scaled(out, a, b, factor, at, at, at, at < whole, ACCESS, DTYPE)
        tl.store(out + end, cast(last, out.dtype.element_ty), end < reveal(length))
    else:
        add_scaled(out, a, b, factor, at, at, at, at < whole, ACCESS, DTYPE)


@triton.jit
def _indexed_at(run, sizes, strides, ACCESS: tl.constexpr, VECTOR: tl.constexpr):
    if VECTOR == 1:
        return run if ACCESS == DENSE else offset(run, sizes, strides, 0)
    elif ACCESS == DENSE:
        return run * VECTOR + tl.arange(0, VECTOR)[None, :]
    elif ACCESS == ALONG:
        return offset(run, sizes, strides, 0) * VECTOR + tl.arange(0, VECTOR)[None, :]
    else:
        return offset(run, sizes, strides, 0)


@triton.jit
def indexed(
    out, a, b, factor, runs, sizes, strides,
    ACCESS: tl.constexpr, DTYPE: tl.constexpr, VECTOR: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Computes `a + factor * b` at any strides. Programs divide the output evenly, whatever the length of a row."""
    RUNS: tl.constexpr = BLOCK // VECTOR
    first = tl.program_id(0) * RUNS
    run = first + tl.arange(0, RUNS)
    if VECTOR > 1:
        run = run[:, None]
    out_at = _indexed_at(run, sizes, strides[0], ACCESS[0], VECTOR)
    a_at = _indexed_at(run, sizes, strides[1], ACCESS[1], VECTOR)
    b_at = _indexed_at(run, sizes, strides[2], ACCESS[2], VECTOR)
    if VECTOR == 1 and first + RUNS <= reveal(runs):  # unmasked, dense operands still move in vectors
        add_scaled(out, a, b, factor, out_at, a_at, b_at, None, ACCESS, DTYPE)
    else:
        add_scaled(out, a, b, factor, out_at, a_at, b_at, run < reveal(runs), ACCESS, DTYPE)


@triton.jit
def _strip_at(batch, row, column, sizes, strides, ACCESS: tl.constexpr, INNER: tl.constexpr, VECTOR: tl.constexpr):
    start = offset(batch, sizes, strides, INNER + 1)
    if ACCESS != SHARED_ROW:
        start += row * reveal(strides[INNER])
    if ACCESS == DENSE:
        return start * VECTOR + column
    elif INNER == 1:
        return start + column * reveal(strides[0])
    else:
        second, first = divide(column, sizes[0])
        return start + (first * reveal(strides[0]) + second * reveal(strides[1]))


@triton.jit
def _gather_runs(
    operand, place, column, sizes, strides, ACCESS: tl.constexpr, DTYPE: tl.constexpr, INNER: tl.constexpr,
    VECTOR: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    """Loads the elements at column, column + STEP, ... below column + VECTOR, in one thread for each `column`."""
    batch, row, width = place
    if STEP == VECTOR:
        at = _strip_at(batch, row, column, sizes, strides, ACCESS, INNER, VECTOR)
        return load(operand, at, column < width, ACCESS, DTYPE)
    else:
        even = _gather_runs(operand, place, column, sizes, strides, ACCESS, DTYPE, INNER, VECTOR, 2 * STEP)
        odd = _gather_runs(operand, place, column + STEP, sizes, strides, ACCESS, DTYPE, INNER, VECTOR, 2 * STEP)
        return tl.interleave(even, odd)


@triton.jit
def _load_strip(
    operand, strip, sizes, strides, ACCESS: tl.constexpr, DTYPE: tl.constexpr, VECTOR: tl.constexpr,
    INNER: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """Loads an input's part of a strip, or one row of it if all are the same."""
    batch, top, left, height, width = strip
    LOADED: tl.constexpr = 1 if ACCESS == SHARED_ROW else ROWS
    if ACCESS <= DENSE or INNER == 1:
        row, column = top + tl.arange(0, LOADED)[:, None], left + tl.arange(0, COLUMNS)[None, :]
        at = _strip_at(batch, row, column, sizes, strides, ACCESS, INNER, VECTOR)
        return load(operand, at, (row < height) & (column < width), ACCESS, DTYPE)
    else:
        # With a plain gather, other threads would load these elements than store them, which takes shared memory.
        first = tl.arange(0, LOADED * COLUMNS // VECTOR) * VECTOR
        place = (batch, tl.minimum(top + first // COLUMNS, height - 1), width)
        runs = _gather_runs(operand, place, left + first % COLUMNS, sizes, strides, ACCESS, DTYPE, INNER, VECTOR, 1)
        return tl.reshape(runs, (LOADED, COLUMNS))


@triton.jit
def in_strips(
    out, a, b, factor, extent, sizes, strides, ACCESS: tl.constexpr, DTYPE: tl.constexpr, VECTOR: tl.constexpr,
    INNER: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """Computes `a + factor * b` in strips, which are tiles of a few long rows. It suits a very short inner loop.

    A row merges the INNER innermost loops, so the division for a column's offset serves all of a strip's rows.
    `sizes[INNER - 1]` and `sizes[INNER]` count strips. Only dense operands move in vectors.
    """
    rest, tile_column = divide(tl.program_id(0), sizes[INNER - 1])
    batch, tile_row = divide(rest, sizes[INNER])
    top, left, height, width = tile_row * ROWS, tile_column * COLUMNS, reveal(extent[1]), reveal(extent[0]) * VECTOR
    strip = (batch, top, left, height, width)
    x = _load_strip(a, strip, sizes, strides[1], ACCESS[1], DTYPE, VECTOR, INNER, ROWS, COLUMNS)
    y = _load_strip(b, strip, sizes, strides[2], ACCESS[2], DTYPE, VECTOR, INNER, ROWS, COLUMNS)
    result = cast(multiply_add(y, reveal_number(factor, DTYPE), x), DTYPE)
    row, column = top + tl.arange(0, ROWS)[:, None], left + tl.arange(0, COLUMNS)[None, :]
    at = _strip_at(batch, row, column, sizes, strides[0], ACCESS[0], INNER, VECTOR)
    tl.store(out + at, cast(result, out.dtype.element_ty), (row < height) & (column < width))


@triton.jit
def tiled_at(batch, row, column, sizes, strides, ACCESS: tl.constexpr, VECTOR: tl.constexpr):
    start = offset(batch, sizes, strides, 2)
    if ACCESS == ALONG:
        return (start + row * reveal(strides[1])) * VECTOR + column
    elif ACCESS == ACROSS:
        return (start + column * reveal(strides[0])) * VECTOR + row
    else:
        return start + row * reveal(strides[1]) + column * reveal(strides[0])


@triton.jit
def tiled(
    out, a, b, factor, extent, sizes, strides,
    ACCESS: tl.constexpr, DTYPE: tl.constexpr, VECTOR: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """Computes `a + factor * b` in tiles, reading each operand along its own contiguous dimension.

    The first two `sizes` count tiles.
    """
    rest, tile_column = divide(tl.program_id(0), sizes[0])
    batch, tile_row = divide(rest, sizes[1])
    column = tile_column * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    row = tile_row * ROWS + tl.arange(0, ROWS)[:, None]
    mask = (column < reveal(extent[0]) * VECTOR) & (row < reveal(extent[1]) * VECTOR)
    out_at = tiled_at(batch, row, column, sizes, strides[0], ACCESS[0], VECTOR)
    a_at = tiled_at(batch, row, column, sizes, strides[1], ACCESS[1], VECTOR)
    b_at = tiled_at(batch, row, column, sizes, strides[2], ACCESS[2], VECTOR)
    add_scaled(out, a, b, factor, out_at, a_at, b_at, mask, ACCESS, DTYPE)
