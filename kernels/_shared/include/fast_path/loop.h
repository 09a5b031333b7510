// A call's loop, as `collapse` of loop.py finds it.
#pragma once

#include "plans.h"

namespace kbench {

// Appends what `Loop.as_sizes` gives. The first operand has the whole shape, and is read once where it repeats.
// The others are broadcast to it, and a number is null.
template <size_t Operands>
void append_loop(const at::Tensor* const (&operands)[Operands], Sizes& sizes) {
  struct Dim {
    int64_t size, strides[Operands];
  };
  c10::SmallVector<Dim, 8> dims;
  const at::IntArrayRef shape = operands[0]->sizes();
  for (size_t back = 1; back <= shape.size(); ++back) {
    Dim dim{shape[shape.size() - back]};
    for (size_t i = 0; i < Operands; ++i) {
      const int64_t own = operands[i] ? operands[i]->dim() - back : -1;
      if (own >= 0 && operands[i]->sizes()[own] != 1) dim.strides[i] = operands[i]->strides()[own];
    }
    auto is_slower = [&](const Dim& other) { return other.strides[0] > dim.strides[0]; };
    if (dim.strides[0]) dims.insert(std::ranges::find_if(dims, is_slower), dim);
  }
  if (dims.empty()) return sizes.append(2 + 2 * Operands, 1);

  size_t rank = 1;
  for (const Dim& dim : std::span(dims.begin() + 1, dims.end())) {
    Dim& inner = dims[rank - 1];
    auto follows = [&](int64_t before, int64_t stride) { return stride == before * inner.size; };
    if (std::ranges::equal(inner.strides, dim.strides, follows)) inner.size *= dim.size;
    else dims[rank++] = dim;
  }

  const size_t first = sizes.size();
  sizes.append(1 + Operands + rank * (1 + Operands), 1);
  int64_t &numel = sizes[first], *is_dense = &numel + 1, *table = is_dense + Operands;
  for (size_t dim = 0; dim < rank; numel *= dims[dim++].size) {
    table[dim] = dims[dim].size;
    for (size_t i = 0; i < Operands; ++i) is_dense[i] &= (table[rank * (1 + i) + dim] = dims[dim].strides[i]) == numel;
  }
}

}  // namespace kbench
