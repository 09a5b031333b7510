// The usual calls of sub and sub_. It declines any that host.py would refuse, so that Python raises the error.
#include "fast_path/elementwise.h"
// The header above includes Python.h, which must come before torch's.
#include <ATen/native/TypeProperties.h>

namespace kbench {
namespace {

bool is_taken(at::ScalarType dtype) {
  return is_real(dtype) || dtype == at::kComplexFloat || dtype == at::kComplexDouble;
}

// The factor in `fma(other, factor, input)`. As in torch, alpha is negated before its range is checked.
std::optional<at::Scalar> negate(const at::Scalar& alpha, at::ScalarType dtype) {
  const bool is_integral = c10::isIntegralType(dtype, false);
  if (alpha.isComplex() ? !c10::isComplexType(dtype) : alpha.isFloatingPoint() && is_integral) return {};
  if (alpha.type() == at::kUInt64 || (alpha.type() == at::kLong && alpha.toLong() == INT64_MIN)) return {};
  const bool is_zero = KBENCH_NEGATES_AS_FLOAT && !is_integral && alpha.type() == at::kLong && !alpha.toLong();
  const at::Scalar factor = is_zero ? at::Scalar(-0.0) : -alpha;
  switch (dtype) {
#define KBENCH_CHECK_RANGE(type, name) \
  case at::k##name: factor.to##name(); return cast(factor, dtype);
    AT_FORALL_SCALAR_TYPES_AND2(Half, BFloat16, KBENCH_CHECK_RANGE)
    AT_FORALL_COMPLEX_TYPES(KBENCH_CHECK_RANGE)
    default: return {};
  }
}

// Takes input, other, alpha, out, and whether the call is one of sub_.
at::Tensor sub(PyObject* const* arguments, Context context) {
  const at::Tensor* given[2];
  Input inputs[2];
  at::native::ResultTypeState promotion;
  at::Device device = at::kCPU;
  for (int i = 0; i < 2; ++i) {
    if ((given[i] = readable(arguments[i], context))) {
      if (!is_taken(given[i]->scalar_type())) return {};
      inputs[i].tensor = *given[i], promotion = at::native::update_result_type_state(*given[i], promotion);
      if (!given[i]->is_cpu()) device = given[i]->device();
    } else if ((inputs[i].number = as_number(arguments[i]))) {
      promotion = at::native::update_result_type_state(*inputs[i].number, promotion);
    } else {
      return {};
    }
  }
  const at::ScalarType dtype = at::native::result_type(promotion);
  const bool is_in_place = arguments[4] == Py_True, is_complex = c10::isComplexType(dtype);
  const at::Tensor* out = writable(arguments[3], context);
  if (!out && arguments[3] != Py_None) return {};
  if (out && out->scalar_type() != dtype && !(is_real(out->scalar_type()) && c10::canCast(dtype, out->scalar_type()))) {
    return {};
  }
  // A GPU keeps the scalars of a call with 16-bit floats in fp32.
  const at::ScalarType of_scalars =
      !device.is_cpu() && (dtype == at::kHalf || dtype == at::kBFloat16) ? at::kFloat : dtype;
  const auto alpha = as_number(arguments[2]), factor = alpha ? negate(*alpha, of_scalars) : std::nullopt;
  if (!factor) return {};

  auto compute = [&]() -> at::Tensor {
    for (auto& [tensor, number] : inputs) {
      if (!number && tensor.device() != device) {
        if (!tensor.is_cpu() || tensor.dim()) return {};
        number = tensor.item();
      }
      if (number) {
        number = cast(*number, of_scalars);
        continue;
      }
      // No CPU kernel casts to a complex dtype. And there, a result's strides follow those of the inputs once cast.
      tensor = resolved(tensor);
      if (tensor.scalar_type() == dtype || !device.is_cpu()) continue;
      if (is_complex || !((out && out->numel()) || tensor.is_non_overlapping_and_dense())) {
        if (out && spans_meet(*out, tensor)) return {};
        tensor = without_gil([&] { return tensor.to(dtype); });
      }
    }
    return Elementwise{std::move(inputs[0]), std::move(inputs[1]), *factor, dtype, device}.run(out, context);
  };
  const bool has_gradient = needs_gradient(given[0], context) || needs_gradient(given[1], context);
  if (out && !is_in_place && (has_gradient || needs_gradient(out, context))) return {};
  if (has_gradient) return with_gradient(given[0], given[1], *alpha, out, compute);
  return without_gradient(out, context, compute);
}

}  // namespace
}  // namespace kbench

KBENCH_FAST_PATH(kbench::sub, 5)
