// Which tensors the fast path takes, and what it must know before it writes one.
#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/empty.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>

#include <numeric>

#include "gradient.h"
#include "python.h"

namespace kbench {

constexpr int64_t kMaxIndexElements = 1 << 30;  // as in loop.py. Python launches a longer loop in pieces.

// Returns the number of elements of storage from the tensor's first element to its last, inclusive.
inline int64_t reach(const at::Tensor& tensor) {
  if (tensor.is_contiguous()) return tensor.numel();
  int64_t last = 0;
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) last += (tensor.sizes()[dim] - 1) * tensor.strides()[dim];
  return last + 1;
}

inline bool is_real(at::ScalarType dtype) {
  return c10::isIntegralType(dtype, false) || dtype == at::kHalf || dtype == at::kBFloat16 || dtype == at::kFloat ||
         dtype == at::kDouble;
}

// Returns the tensor if it is plain, lies within its storage and has no forward-mode tangent, and otherwise null.
inline const at::Tensor* readable(PyObject* object, Context context) {
  using enum c10::DispatchKey;
  constexpr c10::DispatchKeySet kPlain{CPU,         CUDA,         AutogradCPU, AutogradCUDA, ADInplaceOrView,
                                       AutocastCPU, AutocastCUDA, Negative,    Conjugate};
  const at::Tensor* tensor = as_tensor(object);
  if (!tensor || tensor->key_set().raw_repr() & ~kPlain.raw_repr() || !tensor->has_storage()) return nullptr;
  const int64_t elements = reach(*tensor);
  const bool is_held =
      !elements || (tensor->storage_offset() + elements) * tensor->itemsize() <= tensor->storage().nbytes();
  const bool has_tangent = !context.is_dispatched && tensor->_fw_grad(0).defined();
  const bool fits = elements <= kMaxIndexElements && tensor->numel() <= kMaxIndexElements;
  return is_held && fits && !has_tangent ? tensor : nullptr;
}

inline bool has_lazy_values(const at::Tensor& tensor) { return tensor.is_neg() || tensor.is_conj(); }

inline const at::Tensor* writable(PyObject* object, Context context) {
  const at::Tensor* out = readable(object, context);
  if (!out || has_lazy_values(*out) || (out->is_inference() && !c10::InferenceMode::is_enabled())) return nullptr;
  for (int64_t dim = 0; dim < out->dim(); ++dim) {
    if (out->strides()[dim] == 0 && out->sizes()[dim] > 1 && out->numel()) return nullptr;
  }
  return out;
}

inline bool needs_gradient(const at::Tensor* tensor, Context context) {
  return tensor && !context.is_dispatched && tensor->requires_grad() && c10::GradMode::is_enabled();
}

// Runs `compute` unseen by autograd, and bumps the version counter of `out`, if there is one.
template <typename Compute>
at::Tensor without_gradient(const at::Tensor* out, Context context, Compute compute) {
  const at::AutoDispatchBelowADInplaceOrView untracked;
  at::Tensor result = compute();
  if (out && result.defined() && !context.is_dispatched && !out->is_inference())
    out->unsafeGetTensorImpl()->bump_version();
  return result;
}

// Runs `compute` and gives its result a subtraction's autograd node. `out` is null or the input itself.
template <typename Compute>
at::Tensor with_gradient(const at::Tensor* input, const at::Tensor* other, const at::Scalar& alpha,
                         const at::Tensor* out, Compute compute) {
  static RecordSubtraction* record;
  if (!record)
    record =
        reinterpret_cast<RecordSubtraction*>(PyLong_AsVoidPtr(own(PyObject_CallNoArgs(python.load_gradient)).get()));
  at::Tensor none, result;
  auto untracked = [&] { return without_gradient(out, Context{}, compute); };
  if (record) record({input ? *input : none, other ? *other : none, alpha, out != nullptr, untracked}, result);
  return result;
}

// Allocates a contiguous tensor. On the CPU this skips the dispatcher, unless a dispatch mode may be active.
inline at::Tensor allocate(at::IntArrayRef shape, at::ScalarType dtype, at::Device device, Context context) {
  if (device.is_cpu() && !context.is_dispatched) return at::detail::empty_cpu(shape, dtype);
  return at::empty(shape, at::device(device).dtype(dtype));
}

// Returns the tensor itself, or a plain copy if it is a negative or conjugate view.
inline at::Tensor resolved(const at::Tensor& tensor) {
  return has_lazy_values(tensor) ? without_gil([&] { return tensor.clone(); }) : tensor;
}

inline int64_t bytes_apart(const at::Tensor& from, const at::Tensor& to) {
  return static_cast<const char*>(to.const_data_ptr()) - static_cast<const char*>(from.const_data_ptr());
}

inline bool spans_meet(const at::Tensor& out, const at::Tensor& source) {
  if (!out.numel() || !source.numel() || out.device() != source.device()) return false;
  const int64_t apart = bytes_apart(out, source);
  return apart < reach(out) * out.element_size() && -apart < reach(source) * source.element_size();
}

// Whether writing one element of `out` might change what another element reads from `source`.
inline bool may_clobber(const at::Tensor& out, const at::Tensor& source) {
  if (!spans_meet(out, source)) return false;
  if (out.itemsize() != source.itemsize() || out.sizes() != source.sizes() || out.strides() != source.strides()) {
    return true;
  }
  int64_t step = 0;  // the elements of either lie a multiple of this apart, so the two may be interleaved
  for (const int64_t stride : out.strides()) step = std::gcd(step, stride * out.element_size());
  const int64_t apart = std::abs(bytes_apart(out, source)), within = step ? apart % step : 0;
  return apart && std::min(within, step - within) < out.element_size();
}

// Rounds or wraps a number to `dtype`, as `scalars.cast` does.
inline at::Scalar cast(const at::Scalar& number, at::ScalarType dtype) {
  auto from = [&]<typename From>(From value) -> at::Scalar {
    switch (dtype) {
      case at::kHalf: return double(c10::convert<at::Half>(value));
      case at::kBFloat16: return double(c10::convert<at::BFloat16>(value));
      case at::kFloat: return double(c10::convert<float>(value));
      case at::kDouble: return c10::convert<double>(value);
      case at::kComplexFloat: return c10::complex<double>(c10::convert<c10::complex<float>>(value));
      case at::kComplexDouble: return c10::convert<c10::complex<double>>(value);
      default:
        const int spare = 64 - 8 * c10::elementSize(dtype);
        return int64_t(uint64_t(c10::convert<int64_t>(value)) << spare) >> spare;
    }
  };
  if (number.isComplex()) return from(number.toComplexDouble());
  if (number.isFloatingPoint()) return from(number.toDouble());
  return number.type() == at::kUInt64 ? from(number.toUInt64()) : from(number.toLong());
}

}  // namespace kbench
