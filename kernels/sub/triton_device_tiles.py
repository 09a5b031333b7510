"""sub's Triton kernels for large, transposed tensors of one narrow dtype. They load and store packed 32-bit words."""

import triton
import triton.language as tl

from .._shared.triton_device import divide, offset, position, reveal
from .triton_device import ACROSS, ALONG, add_scaled, load, tiled_at
from .triton_device_words import (
    add_scaled_bytes,
    add_scaled_words,
    as_words,
    cut_word,
    in_every_byte,
    load_around,
    one_value,
)


@triton.jit
def _four_lines(operand, batch, line, word, sizes, strides, pitch):
    """Returns pointers to a 4-byte word in each of four neighbouring rows or columns. Strides count 16 bytes."""
    step = reveal(pitch) * 4
    first = operand.to(tl.pointer_type(tl.uint32)) + (offset(batch, sizes, strides, 2) * 4 + line * 4 * step + word)
    return first, first + step, first + 2 * step, first + 3 * step


@triton.jit
def _exchange(low, high, BITS: tl.constexpr, EVEN: tl.constexpr):
    """Swaps the odd groups of BITS in `low` with the even ones in `high`."""
    return low & EVEN | (high & EVEN) << BITS, low >> BITS & EVEN | high & EVEN << BITS


@triton.jit
def _four_rows(operand, batch, down, along, mask, sizes, strides, ACCESS: tl.constexpr):
    if ACCESS == ALONG:
        at = _four_lines(operand, batch, down, along, sizes, strides, strides[1])
        return tl.load(at[0], mask), tl.load(at[1], mask), tl.load(at[2], mask), tl.load(at[3], mask)
    elif ACCESS == ACROSS:
        at = _four_lines(operand, batch, along, down, sizes, strides, strides[0])
        left_even, left_odd = _exchange(tl.load(at[0], mask), tl.load(at[1], mask), 8, 0x00FF00FF)
        right_even, right_odd = _exchange(tl.load(at[2], mask), tl.load(at[3], mask), 8, 0x00FF00FF)
        first, third = _exchange(left_even, right_even, 16, 0xFFFF)
        second, fourth = _exchange(left_odd, right_odd, 16, 0xFFFF)
        return first, second, third, fourth
    else:
        same = in_every_byte(load(operand, 0, None, ACCESS, tl.uint8), tl.uint32)
        return same, same, same, same


@triton.jit
def tiled_bytes(
    out, a, b, factor, extent, sizes, strides, ACCESS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr
):
    """A `tiled` kernel for aligned one-byte elements, which transposes 4x4 blocks in registers to move whole words."""
    rest, tile_column = divide(tl.program_id(0), sizes[0])
    batch, tile_row = divide(rest, sizes[1])
    along = tile_column * (COLUMNS // 4) + tl.arange(0, COLUMNS // 4)[None, :]
    down = tile_row * (ROWS // 4) + tl.arange(0, ROWS // 4)[:, None]
    mask = (along < reveal(extent[0]) * 4) & (down < reveal(extent[1]) * 4)
    xs = _four_rows(a, batch, down, along, mask, sizes, strides[1], ACCESS[1])
    ys = _four_rows(b, batch, down, along, mask, sizes, strides[2], ACCESS[2])
    targets = _four_lines(out, batch, down, along, sizes, strides[0], strides[0][1])
    for row in tl.static_range(4):
        tl.store(targets[row], add_scaled_bytes(xs[row], ys[row], factor), mask)


@triton.jit
def _load_tile(operand, places, sizes, strides, ACCESS: tl.constexpr, DTYPE: tl.constexpr):
    """Loads an operand's part of a tile for `tiled_realigned`, as one entry for each phase.

    A phase is the rows `LANES * down + phase`, and its entry holds the words `along` from the column `heads[phase]`.
    """
    BITS: tl.constexpr = DTYPE.primitive_bitwidth
    LANES: tl.constexpr = 32 // BITS
    batch, down, along, heads, masks = places
    loaded = ()
    for phase in tl.static_range(LANES):
        if ACCESS == ALONG:
            first = operand + tiled_at(batch, phase, heads[phase], sizes, strides, ACCESS, 1)
            loaded += (load_around(first, down * reveal(strides[1]) + along, masks[phase], tl.uint32),)
        elif ACCESS == ACROSS:
            # The hint only gives neighbouring rows to neighbouring threads. Unaligned and masked, they make no vectors.
            at, elements = tl.max_contiguous(LANES * (along * reveal(strides[0]) + down), (2, 1)), ()
            for lane in tl.static_range(LANES):
                first = operand + tiled_at(batch, phase, heads[phase] + lane, sizes, strides, ACCESS, 1)
                elements += (
                    tl.load(first.to(tl.pointer_type(tl.uint8 if BITS == 8 else tl.uint16)) + at, masks[phase]),
                )
            loaded += (elements,)
        else:
            loaded += (one_value(operand, 0, ACCESS, DTYPE, tl.uint32),)
    return loaded


@triton.jit
def _tile_words(loaded, ACCESS: tl.constexpr):
    if ACCESS == ALONG:
        return cut_word(loaded)
    elif ACCESS == ACROSS:
        packed = loaded[0].to(tl.uint32)
        for lane in tl.static_range(1, len(loaded)):
            packed |= loaded[lane].to(tl.uint32) << lane * loaded[0].dtype.primitive_bitwidth
        return packed
    else:
        return loaded


@triton.jit
def tiled_realigned(
    out, a, b, factor, extent, sizes, strides,
    ACCESS: tl.constexpr, DTYPE: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """A `tiled` kernel for unaligned rows, which shifts each row of a tile so that it can be stored in aligned words.

    Rows that are LANES apart are shifted alike. The elements before and after a row's words are done singly.
    """
    LANES: tl.constexpr = 32 // DTYPE.primitive_bitwidth
    columns, rows = reveal(extent[0]), reveal(extent[1])
    rest, tile_column = divide(tl.program_id(0), sizes[0])
    batch, tile_row = divide(rest, sizes[1])
    along = tile_column * (COLUMNS // LANES) + tl.arange(0, COLUMNS // LANES)[None, :]
    down = tile_row * (ROWS // LANES) + tl.arange(0, ROWS // LANES)[:, None]
    heads, masks = (), ()
    for phase in tl.static_range(LANES):
        heads += (-(position(out) + tiled_at(batch, phase, 0, sizes, strides[0], ALONG, 1)) & (LANES - 1),)
        masks += ((LANES * down + phase < rows) & (along < (columns - heads[phase]) // LANES),)
    # All loads come first, as none moves past a barrier. Triton computes in the last one's layout: the store's.
    places = (batch, down, along, heads, masks)
    if ACCESS[1] == ACROSS:
        xs = _load_tile(a, places, sizes, strides[1], ACCESS[1], DTYPE)
    ys = _load_tile(b, places, sizes, strides[2], ACCESS[2], DTYPE)
    if ACCESS[1] != ACROSS:
        xs = _load_tile(a, places, sizes, strides[1], ACCESS[1], DTYPE)
    for phase in tl.static_range(LANES):
        x, y = _tile_words(xs[phase], ACCESS[1]), _tile_words(ys[phase], ACCESS[2])
        first = as_words(out + tiled_at(batch, phase, heads[phase], sizes, strides[0], ALONG, 1), tl.uint32)
        result = add_scaled_words(x, y, factor, DTYPE, tl.uint32)
        tl.store(first + (down * reveal(strides[0][1]) + along), result, masks[phase])

    if tile_column == 0:
        row, edge = tile_row * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, 2 * LANES)[None, :]
        head = -(position(out) + tiled_at(batch, row, 0, sizes, strides[0], ALONG, 1)) & (LANES - 1)
        column = tl.where(edge < head, edge, edge + (columns - head) // LANES * LANES)
        out_at = tiled_at(batch, row, column, sizes, strides[0], ACCESS[0], 1)
        a_at = tiled_at(batch, row, column, sizes, strides[1], ACCESS[1], 1)
        b_at = tiled_at(batch, row, column, sizes, strides[2], ACCESS[2], 1)
        add_scaled(out, a, b, factor, out_at, a_at, b_at, (row < rows) & (column < columns), ACCESS, DTYPE)
