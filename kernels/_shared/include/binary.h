// Runs a function of two inputs over a loop, tile by tile, on any strides and dtypes.
#pragma once

#include <array>

#include "elements.h"
#include "loop.h"
#include "movement.h"
#include "parallel.h"

namespace kbench {

constexpr int64_t kChunk = 1024;  // elements staged at a time; stays in L1

// A tensor or a number. Operand 0 is the one written.
struct Operand {
  char* data;
  int bytes;  // per element
  const int64_t* strides;
  Converter converter;  // to or from the dtype of the arithmetic

  Operand(Words& words, const Loop<3>& loop, int index, DType arithmetic) : strides(loop.strides[index]) {
    DType dtype = words.number<DType>();
    if (dtype.bytes) {
      data = words.pointer<char>();
    } else {
      data = static_cast<char*>(const_cast<void*>(words.place()));
      dtype = arithmetic.kind >= DType::kFloat && arithmetic.bytes == 2 ? DType{4, DType::kFloat} : arithmetic;
    }
    bytes = dtype.bytes;
    converter = index == 0 ? find_converter(arithmetic, dtype) : find_converter(dtype, arithmetic);
  }
};

// Elements as the arithmetic sees them. A step of 0 repeats one value along each row.
template <typename T>
struct Rows {
  T* data;
  int64_t step, pitch;

  T* row(int64_t index) const { return data + index * pitch; }
};

// Only wide elements are read at a stride. Narrower ones gain more from being gathered into vectors first.
template <typename T>
constexpr bool kWalksStrides = sizeof(T) >= 4;

// One operand's part of a tile. Steps are in elements.
struct Window {
  const Operand* operand;
  char* data;
  int64_t column_step, row_step;

  char* at(int64_t row, int64_t column) const {
    return data + (row * row_step + column * column_step) * operand->bytes;
  }

  template <typename T>
  bool is_usable_in_place() const {
    return !operand->converter && (column_step <= 1 || kWalksStrides<T>);
  }
  bool is_one_value() const { return column_step == 0 && row_step == 0; }
  bool is_transposed() const { return row_step == 1 && column_step > 1; }

  template <typename T>
  Rows<T> in_place(int64_t row, int64_t column) const {
    return {reinterpret_cast<T*>(at(row, column)), column_step, row_step};
  }

  template <typename T>
  Rows<const T> read(int64_t row, int64_t column, int64_t count, T* staged, void* gathered) const {
    if (is_usable_in_place<T>()) return in_place<const T>(row, column);
    const void* source = at(row, column);
    if (column_step > 1) {
      void* target = operand->converter ? gathered : staged;
      copy_strided(operand->bytes, source, column_step, target, 1, count);
      source = target;
    }
    if (operand->converter) operand->converter(source, staged, column_step ? count : 1);
    return {staged, column_step != 0, 0};
  }

  void write(int64_t row, int64_t column, int64_t count, const void* values, void* converted) const {
    if (operand->converter) {
      operand->converter(values, converted, count);
      values = converted;
    }
    copy_strided(operand->bytes, values, 1, at(row, column), column_step, count);
  }
};

// `apply(out, a, b, rows, columns)` does the arithmetic; `out` may be the same memory as an input.
template <typename T, typename Apply>
void run_tile(const std::array<Window, 3>& windows, int64_t rows, int64_t columns, Apply apply) {
  alignas(64) uint64_t scratch[kChunk];
  alignas(64) T staged[3][kChunk];
  const auto& [out, a, b] = windows;

  // A tile that needs no staging is done in one call, since a call for each row or chunk is measurably slower.
  auto is_ready = [](const Window& input) { return input.is_usable_in_place<T>() || input.is_one_value(); };
  const bool writes_in_place = out.is_usable_in_place<T>(), is_direct = writes_in_place && is_ready(a) && is_ready(b);
  const int64_t height = is_direct ? rows : 1, width = is_direct ? columns : kChunk;
  for (int64_t row = 0; row < rows; row += height) {
    for (int64_t column = 0; column < columns; column += width) {
      const int64_t count = std::min(width, columns - column);
      apply(writes_in_place ? out.in_place<T>(row, column) : Rows<T>{staged[0], 1, 0},
            a.read(row, column, count, staged[1], scratch), b.read(row, column, count, staged[2], scratch), height,
            count);
      if (!writes_in_place) out.write(row, column, count, staged[0], scratch);
    }
  }
}

// A function of its own, since its large stack frame would cost a small call more than its work does.
template <typename T, typename Apply>
[[gnu::noinline]] void run_turned_tile(std::array<Window, 3> windows, int64_t rows, int64_t columns, Apply apply) {
  constexpr int64_t kPadding = 32;  // keeps the rows of a transposed tile out of one cache set
  alignas(64) uint64_t turned[2][kMaxTile + kMaxTile / 4];
  for (int input = 0; input < 2; ++input) {
    if (Window& window = windows[input + 1]; window.is_transposed()) {
      const int64_t pitch = columns + std::min(kPadding, columns / 4);
      transpose(window.operand->bytes, window.data, window.column_step, turned[input], pitch, rows, columns);
      window = {window.operand, reinterpret_cast<char*>(turned[input]), 1, pitch};
    }
  }
  run_tile<T>(windows, rows, columns, apply);
}

template <typename T, typename Apply>
void run_binary(Loop<3>& loop, const std::array<Operand, 3>& operands, int threads, Apply apply) {
  loop.enlarge_tiles(loop.worth(threads));
  parallel_for(loop.tiles(), loop.worth(threads), [&](int64_t index) {
    const Tile tile = loop.tile(index);
    auto window = [&](const Operand& operand) {
      char* start = operand.data + loop.offset(tile, operand.strides) * operand.bytes;
      return Window{&operand, start, operand.strides[0], operand.strides[1]};
    };
    const std::array windows{window(operands[0]), window(operands[1]), window(operands[2])};
    if (tile.rows >= kMinTileSide && (windows[1].is_transposed() || windows[2].is_transposed())) {
      run_turned_tile<T>(windows, tile.rows, tile.columns, apply);
    } else {
      run_tile<T>(windows, tile.rows, tile.columns, apply);
    }
  });
}

}  // namespace kbench
