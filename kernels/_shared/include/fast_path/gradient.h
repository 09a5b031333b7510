// How a fast path reaches gradient.cpp.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>

namespace kbench {

// `input - alpha * other`, where a number is an undefined tensor.
struct Subtraction {
  const at::Tensor &input, &other;
  const at::Scalar& alpha;
  bool is_in_place;
  c10::function_ref<at::Tensor()> compute;  // returns an undefined tensor to decline the call
};

using RecordSubtraction = void(const Subtraction& subtraction, at::Tensor& result);

}  // namespace kbench
