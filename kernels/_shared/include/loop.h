// Runs an elementwise function over a collapsed loop, tile by tile, on any strides and dtypes.
#pragma once

#include <tvm/ffi/container/shape.h>
#include <tvm/ffi/container/tensor.h>

#include <algorithm>
#include <array>

#include "elements.h"
#include "movement.h"

namespace kbench {

constexpr int64_t kChunk = 1024;  // elements staged at a time; stays in L1
constexpr int64_t kMaxTile = 16384;
constexpr int64_t kMinTransposedRows = 16;

inline void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

// Dimension 0 is the columns, 1 the rows, and the rest are outer loops.
struct Loop {
  int64_t tile_columns, tile_rows;
  int rank;
  const int64_t* sizes;

  Loop(const tvm::ffi::Shape& packed, int operands) : rank((static_cast<int>(packed.size()) - 2) / (operands + 1)) {
    require(rank >= 2 && std::cmp_equal(packed.size(), 2 + rank * (operands + 1)), "malformed loop");
    tile_columns = packed[0], tile_rows = packed[1], sizes = packed.data() + 2;
    require(*std::min_element(packed.data(), sizes + rank) > 0, "empty loop");
    require(tile_rows <= kMaxTile / tile_columns, "tile too large");
  }

  const int64_t* strides(int operand) const { return sizes + rank * (operand + 1); }
};

// A tensor or a number, checked against the loop that will walk it.
class Operand {
 public:
  char* data;
  int bytes;  // per element
  const int64_t* strides;
  Converter converter;  // to or from the dtype of the arithmetic

  Operand(tvm::ffi::AnyView value, const Loop& loop, int index, DLDataType arithmetic) : strides(loop.strides(index)) {
    const bool written = index == 0;
    DLDataType dtype{kDLInt, 64, 1};
    int64_t last = 0;
    data = reinterpret_cast<char*>(&number_);
    if (auto integer = value.as<int64_t>()) {
      number_.integer = *integer;
    } else if (auto real = value.as<double>()) {
      number_.real = *real, dtype.code = kDLFloat;
    } else {
      auto tensor = value.cast<tvm::ffi::TensorView>();
      require(tensor.device().device_type == kDLCPU, "not a CPU tensor");
      require(tensor.numel() > 0 && tensor.data_ptr(), "a tensor has no memory");
      data = static_cast<char*>(tensor.data_ptr()) + tensor.byte_offset(), dtype = tensor.dtype();
      for (int dim = 0; dim < tensor.ndim(); ++dim) last += (tensor.size(dim) - 1) * tensor.stride(dim);
    }
    for (int dim = 0; dim < loop.rank; ++dim) {
      int64_t extent;
      require(strides[dim] >= 0 && !__builtin_mul_overflow(loop.sizes[dim] - 1, strides[dim], &extent) &&
                  (last -= extent) >= 0,
              "the loop leaves a tensor");
    }
    bytes = dtype.bits / 8;
    converter = written ? find_converter(arithmetic, dtype) : find_converter(dtype, arithmetic);
  }
  Operand(const Operand&) = delete;  // `data` may point into this object

 private:
  union {
    int64_t integer;
    double real;
  } number_;
};

// A run of input elements as the arithmetic sees it: contiguous, or one value repeated.
template <typename T>
struct Run {
  const T* data;
  bool repeated;
};

// One operand's part of a tile. Steps are in elements.
struct Window {
  const Operand* operand;
  char* data;
  int64_t column_step, row_step;

  char* at(int64_t row, int64_t column) const {
    return data + (row * row_step + column * column_step) * operand->bytes;
  }

  template <typename T>
  Run<T> read(int64_t row, int64_t column, int64_t count, T* converted, void* gathered) const {
    const void* source = at(row, column);
    if (column_step > 1) {
      void* target = operand->converter ? gathered : converted;
      copy_strided(operand->bytes, source, column_step, target, 1, count);
      source = target;
    }
    if (operand->converter) {
      operand->converter(source, converted, column_step ? count : 1);
      source = converted;
    }
    return {static_cast<const T*>(source), column_step == 0};
  }

  bool writable_in_place() const { return column_step == 1 && !operand->converter; }

  void write(int64_t row, int64_t column, int64_t count, const void* values, void* converted) const {
    if (operand->converter) {
      operand->converter(values, converted, count);
      values = converted;
    }
    copy_strided(operand->bytes, values, 1, at(row, column), column_step, count);
  }
};

// `apply(out, a, b, count)` gets at most kChunk elements; `out` may be the same memory as an input.
template <typename T, typename Apply>
void run_tile(std::array<Window, 3> windows, int64_t rows, int64_t columns, Apply apply) {
  constexpr int64_t kPadding = 32;  // keeps the rows of a turned tile out of one cache set
  alignas(64) uint64_t turned[2][kMaxTile + kMaxTile / 4], scratch[kChunk];
  alignas(64) T staged[3][kChunk];
  auto& [out, a, b] = windows;

  for (int input = 0; input < 2; ++input) {
    Window& window = windows[input + 1];
    if (window.row_step == 1 && window.column_step > 1 && rows >= kMinTransposedRows) {
      const int64_t pitch = columns + std::min(kPadding, columns / 4);
      transpose(window.operand->bytes, window.data, window.column_step, turned[input], pitch, rows, columns);
      window = {window.operand, reinterpret_cast<char*>(turned[input]), 1, pitch};
    }
  }
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; column += kChunk) {
      const int64_t count = std::min(kChunk, columns - column);
      T* target = out.writable_in_place() ? reinterpret_cast<T*>(out.at(row, column)) : staged[0];
      apply(target, a.read(row, column, count, staged[1], scratch), b.read(row, column, count, staged[2], scratch),
            count);
      if (!out.writable_in_place()) out.write(row, column, count, target, scratch);
    }
  }
}

template <typename T, typename Apply>
void run_binary(const Loop& loop, const std::array<Operand, 3>& operands, int threads, Apply apply) {
  const int64_t across = (loop.sizes[0] + loop.tile_columns - 1) / loop.tile_columns;
  const int64_t down = (loop.sizes[1] + loop.tile_rows - 1) / loop.tile_rows;
  int64_t tiles = across * down;
  for (int dim = 2; dim < loop.rank; ++dim) tiles *= loop.sizes[dim];

  auto run = [&](int64_t tile) {
    const int64_t column = tile % across * loop.tile_columns, row = tile / across % down * loop.tile_rows;
    std::array<Window, 3> windows;
    for (int i = 0; i < 3; ++i) {
      windows[i] = {&operands[i], operands[i].data, operands[i].strides[0], operands[i].strides[1]};
      windows[i].data = windows[i].at(row, column);
    }
    int64_t outer = tile / across / down;
    for (int dim = 2; dim < loop.rank; outer /= loop.sizes[dim++]) {
      const int64_t index = outer % loop.sizes[dim];
      for (int i = 0; i < 3; ++i) windows[i].data += index * operands[i].strides[dim] * operands[i].bytes;
    }
    run_tile<T>(windows, std::min(loop.tile_rows, loop.sizes[1] - row),
                std::min(loop.tile_columns, loop.sizes[0] - column), apply);
  };
  if (threads > 1) {
#pragma omp parallel for schedule(static) num_threads(threads)
    for (int64_t tile = 0; tile < tiles; ++tile) run(tile);
  } else {
    for (int64_t tile = 0; tile < tiles; ++tile) run(tile);
  }
}

}  // namespace kbench
