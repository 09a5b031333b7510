// An elementwise call, from its checked operands to its launch.
#pragma once

#include "loop.h"
#include "tensors.h"
// The headers above include Python.h, which must come before torch's.
#include <ATen/ExpandUtils.h>
#include <ATen/TensorIterator.h>

namespace kbench {

// A tensor on the call's device, or else a number.
struct Input {
  at::Tensor tensor;
  std::optional<at::Scalar> number;

  Operand operand() const { return number ? Operand{nullptr, &*number} : Operand{&tensor}; }
  at::IntArrayRef shape() const { return number ? at::IntArrayRef() : tensor.sizes(); }

  // Whether this input's strides leave the result's dimensions in row-major order, counting those of size 1.
  bool keeps_order(at::IntArrayRef result) const {
    const at::IntArrayRef sizes = shape();
    std::pair<int64_t, int64_t> outer{INT64_MAX, 0};
    for (size_t dim = 0; dim < sizes.size(); ++dim) {
      if (!sizes[dim]) return false;
      const std::pair inner{tensor.strides()[dim], sizes[dim]};
      if (!inner.first || sizes[dim] != result[result.size() - sizes.size() + dim]) continue;
      if (inner > std::exchange(outer, inner)) return false;
    }
    return true;
  }
};

struct Elementwise {
  Input a, b;
  at::Scalar factor;
  at::ScalarType dtype;
  at::Device device;
  bool is_new = false;  // whether the caller has just allocated `out`

  // Computes `out = a + factor * b`, or returns undefined to decline. The loop is appended to `sizes`.
  at::Tensor run(const at::Tensor* out, Context context, Sizes&& sizes = {}) {
    const at::DimVector shape = at::infer_size_dimvector(a.shape(), b.shape());
    const bool is_resized = out && out->sizes() != at::IntArrayRef(shape);
    if (c10::multiply_integers(shape) > kMaxIndexElements || (out && !make_safe(*out, is_resized))) return {};
    at::Tensor result = out && !is_resized            ? *out
                        : !out && is_row_major(shape) ? allocate(shape, dtype, device, context)
                                                      : laid_out_by_torch(out);
    if (!result.numel()) return result;
    const Operand operands[] = {{&result}, a.operand(), b.operand(), {nullptr, &factor}};
    sizes.push_back(is_new || !out);
    append_loop({operands[0].tensor, operands[1].tensor, operands[2].tensor}, sizes);
    plans.run(context, operands, dtype, sizes);
    return result;
  }

 private:
  // Whether the result is sure to be contiguous.
  bool is_row_major(at::IntArrayRef shape) const {
    const bool is_contiguous = (a.number || a.tensor.is_contiguous()) && (b.number || b.tensor.is_contiguous());
    return (is_contiguous && a.shape() == b.shape()) || (a.keeps_order(shape) && b.keeps_order(shape));
  }

  // Returns a new result, or `out` resized, with the strides that torch's own operator gives it.
  at::Tensor laid_out_by_torch(const at::Tensor* out) const {
    static const at::Tensor& number = *new at::Tensor(at::detail::empty_cpu({}, at::kByte));
    const at::Tensor none;
    at::TensorIteratorConfig config;
    config.set_check_mem_overlap(false).check_all_same_dtype(false).check_all_same_device(false);
    if (!out) config.declare_static_dtype_and_device(dtype, device);
    config.add_output(out ? *out : none);
    return config.add_const_input(a.number ? number : a.tensor)
        .add_const_input(b.number ? number : b.tensor)
        .build()
        .output();
  }

  // Copies any input that writing `out` could change. Returns false where Python must warn or raise.
  bool make_safe(const at::Tensor& out, bool is_resized) {
    if (out.device() != device || (is_resized && out.numel())) return false;
    for (Input* input : {&a, &b}) {
      if (input->number) continue;
      if (is_resized && out.is_alias_of(input->tensor)) return false;
      if (out.is_same(input->tensor) || !may_clobber(out, input->tensor)) continue;
      if (out.is_non_overlapping_and_dense() && input->tensor.is_non_overlapping_and_dense()) return false;
      input->tensor = without_gil([&] { return input->tensor.clone(); });
    }
    return true;
  }
};

}  // namespace kbench
