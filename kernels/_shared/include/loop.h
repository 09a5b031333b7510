// A collapsed loop, cut into tiles.
#pragma once

#include <algorithm>
#include <utility>

#include "arguments.h"

namespace kbench {

struct Tile {
  int64_t outer;  // linear index over the dimensions from 2 up
  int64_t row, column, rows, columns;
};

// Dimension 0 is the columns, 1 the rows, and the rest are outer loops.
struct Loop {
  int64_t tile_columns, tile_rows;
  int rank;
  const int64_t* sizes;

  // As native_loop.py packs it: tile columns and rows, sizes, then each operand's strides.
  Loop(std::span<const int64_t> packed, int operands) : rank((static_cast<int>(packed.size()) - 2) / (operands + 1)) {
    require(rank >= 2 && std::cmp_equal(packed.size(), 2 + rank * (operands + 1)), "malformed loop");
    tile_columns = packed[0], tile_rows = packed[1], sizes = packed.data() + 2;
    require(*std::min_element(packed.data(), sizes + rank) > 0, "empty loop");
  }

  // An operand's strides, once they are known not to go past its `last` element.
  const int64_t* strides(int operand, int64_t last) const {
    const int64_t* strides = sizes + rank * (operand + 1);
    for (int dim = 0; dim < rank; ++dim) {
      int64_t extent;
      require(strides[dim] >= 0 && !__builtin_mul_overflow(sizes[dim] - 1, strides[dim], &extent) &&
                  (last -= extent) >= 0,
              "the loop leaves a tensor");
    }
    return strides;
  }

  int64_t tiles() const {
    int64_t count = across() * down();
    for (int dim = 2; dim < rank; ++dim) count *= sizes[dim];
    return count;
  }

  Tile tile(int64_t index) const {
    const int64_t column = index % across() * tile_columns, row = index / across() % down() * tile_rows;
    return {index / across() / down(), row, column, std::min(tile_rows, sizes[1] - row),
            std::min(tile_columns, sizes[0] - column)};
  }

  int64_t offset(const Tile& tile, const int64_t* strides) const {
    int64_t at = tile.column * strides[0] + tile.row * strides[1], outer = tile.outer;
    for (int dim = 2; dim < rank; outer /= sizes[dim++]) at += outer % sizes[dim] * strides[dim];
    return at;
  }

 private:
  int64_t across() const { return (sizes[0] - 1) / tile_columns + 1; }
  int64_t down() const { return (sizes[1] - 1) / tile_rows + 1; }
};

}  // namespace kbench
