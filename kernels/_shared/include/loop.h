// A collapsed loop, cut into tiles.
#pragma once

#include <algorithm>
#include <utility>

#include "words.h"

namespace kbench {

struct Tile {
  int64_t outer;  // linear index over the dimensions from 2 up
  int64_t row, column, rows, columns;
};

constexpr int64_t kMaxTile = 16384;  // elements
constexpr int64_t kMinTileSide = 16;

// Dimension 0 is the columns, 1 the rows, and the rest are outer loops.
template <int Operands>
struct Loop {
  static constexpr int kMaxRank = 64;  // collapsed dimensions have two elements or more
  static constexpr int64_t kTransposedSide = 128;

  int64_t tile_columns, tile_rows, numel = 1;
  int rank;
  int64_t sizes[kMaxRank], strides[Operands][kMaxRank];

  // Reads the words that `Traversal.as_arguments` gives.
  explicit Loop(Words& words) {
    const bool is_transposed = words.integer();
    const int given = words.integer();
    rank = std::max(given, 2), sizes[1] = 1;
    for (int dim = 0; dim < given; ++dim) numel *= sizes[dim] = words.integer();
    for (auto& each : strides) {
      each[1] = 0;
      for (int dim = 0; dim < given; ++dim) each[dim] = words.integer();
    }
    if (is_transposed) {
      tile_columns = tile_rows = kTransposedSide;
    } else if (sizes[0] < std::min(kMinTileSide, sizes[1])) {
      // Rows this short are all overhead: run down the columns of a tile that stays in cache.
      std::swap(sizes[0], sizes[1]);
      for (auto& each : strides) std::swap(each[0], each[1]);
      tile_columns = kMaxTile / kMinTileSide, tile_rows = kMinTileSide;
    } else {
      tile_columns = std::min(sizes[0], kMaxTile), tile_rows = kMaxTile / tile_columns;
    }
  }

  // Returns how many threads to use: one for a small loop, which takes less time than waking a second.
  int worth(int threads, int64_t one_up_to = 32768) const { return numel > one_up_to ? threads : 1; }

  // Makes one tile for each thread if every operand is read along its rows, which saves the overhead per tile.
  void enlarge_tiles(int threads) {
    auto is_along_rows = [](const auto& each) { return each[0] <= 1; };
    if (rank > 2 || !std::ranges::all_of(strides, is_along_rows)) return;
    if (sizes[1] == 1) tile_columns = ((sizes[0] - 1) / threads | 63) + 1;
    if (sizes[1] >= 16 * threads) tile_columns = sizes[0], tile_rows = (sizes[1] - 1) / threads + 1;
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

  int64_t offset(const Tile& tile, const int64_t* steps) const {
    int64_t at = tile.column * steps[0] + tile.row * steps[1], outer = tile.outer;
    for (int dim = 2; dim < rank; outer /= sizes[dim++]) at += outer % sizes[dim] * steps[dim];
    return at;
  }

 private:
  int64_t across() const { return (sizes[0] - 1) / tile_columns + 1; }
  int64_t down() const { return (sizes[1] - 1) / tile_rows + 1; }
};

}  // namespace kbench
