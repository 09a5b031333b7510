// An elementwise call, from its checked operands to its launch. torch's iterator lays out the result and the loop.
#pragma once

#include <ATen/ExpandUtils.h>
#include <ATen/TensorIterator.h>

#include "plans.h"
#include "tensors.h"

namespace kbench {

// As `Loop.as_sizes` gives them. The iterator's dimensions are innermost first, and its strides count bytes.
inline void append_loop(const at::TensorIteratorBase& iterator, bool skips_repeats, Sizes& sizes) {
  c10::SmallVector<int, 8> dims;
  int64_t numel = 1;
  for (int dim = 0; dim < iterator.ndim(); ++dim) {
    if (iterator.shape()[dim] == 1 || (skips_repeats && iterator.strides(0)[dim] == 0)) continue;
    dims.push_back(dim), numel *= iterator.shape()[dim];
  }
  const int operands = iterator.ntensors();
  sizes.push_back(numel);
  const size_t dense = sizes.size();
  sizes.append(dims.empty() ? 2 * operands + 1 : operands, 1);  // no dimensions count as one, of one element
  for (const int dim : dims) sizes.push_back(iterator.shape()[dim]);
  for (int operand = 0; operand < operands; ++operand) {
    int64_t packed = 1;
    for (const int dim : dims) {
      sizes.push_back(iterator.strides(operand)[dim] / iterator.element_size(operand));
      sizes[dense + operand] &= sizes.back() == packed, packed *= iterator.shape()[dim];
    }
  }
}

// An input: a tensor on the call's device, or else a number.
struct Input {
  at::Tensor tensor;
  std::optional<at::Scalar> number;

  Operand operand() const { return {number ? nullptr : &tensor, number}; }

  const at::Tensor& for_iterator() const {
    static const at::Tensor& placeholder = *new at::Tensor(at::detail::empty_cpu({}, at::kByte));
    return number ? placeholder : tensor;
  }
};

struct Elementwise {
  Input a, b;
  at::Scalar factor;
  at::ScalarType dtype;
  at::Device device;
  bool is_new = false;  // whether the caller has just allocated `out`

  // `out = a + factor * b`, or undefined to decline. `sizes` has those that the plan gets before the loop's.
  at::Tensor run(const at::Tensor* out, Context context, Sizes sizes = {}) {
    if (out && !make_safe(*out)) return {};
    sizes.push_back(is_new || !out);
    const at::Tensor result = is_flat(out) ? lay_out_flat(out, context, sizes) : lay_out(out, sizes);
    if (result.numel() > kIndexLimit) return {};
    const Operand operands[] = {{&result}, a.operand(), b.operand(), {nullptr, factor}};
    if (result.numel()) plans.run(context, operands, dtype, sizes);
    return result;
  }

 private:
  // The commonest call can do without the iterator. Beside a number, that may reorder dimensions of one element.
  bool is_flat(const at::Tensor* out) const {
    if (a.number || a.tensor.numel() < 2 || !a.tensor.is_contiguous()) return false;
    const at::IntArrayRef shape = a.tensor.sizes();
    auto is_alike = [&](const at::Tensor& tensor) { return tensor.is_contiguous() && tensor.sizes() == shape; };
    return (!out || is_alike(*out)) && (b.number ? std::ranges::count(shape, 1) == 0 : is_alike(b.tensor));
  }

  at::Tensor lay_out_flat(const at::Tensor* out, Context context, Sizes& sizes) const {
    sizes.append({a.tensor.numel(), true, true, !b.number, a.tensor.numel(), 1, 1, !b.number});
    return out ? *out : allocate(a.tensor.sizes(), dtype, device, context);
  }

  at::Tensor lay_out(const at::Tensor* out, Sizes& sizes) const {
    const at::Tensor none;
    at::TensorIteratorConfig config;
    config.set_check_mem_overlap(false).check_all_same_dtype(false).check_all_same_device(false);
    if (!out) config.declare_static_dtype_and_device(dtype, device);
    config.add_output(out ? *out : none).add_const_input(a.for_iterator()).add_const_input(b.for_iterator());
    const at::TensorIterator iterator = config.build();
    append_loop(iterator, false, sizes);
    return iterator.output();
  }

  // Copies any input that writing `out` could change. Python warns of a resize, and refuses a partial overlap.
  bool make_safe(const at::Tensor& out) {
    const at::IntArrayRef left = a.for_iterator().sizes(), right = b.for_iterator().sizes();
    const bool fits = out.sizes() == left && (right == left || right.empty());
    const bool is_resized = !fits && out.sizes() != at::IntArrayRef(at::infer_size_dimvector(left, right));
    if (out.device() != device || (is_resized && out.numel())) return false;
    for (Input* input : {&a, &b}) {
      if (input->number) continue;
      if (is_resized && out.is_alias_of(input->tensor)) return false;
      if (!may_clobber(out, input->tensor)) continue;
      if (out.is_non_overlapping_and_dense() && input->tensor.is_non_overlapping_and_dense()) return false;
      input->tensor = without_gil([&] { return input->tensor.clone(); });
    }
    return true;
  }
};

}  // namespace kbench
