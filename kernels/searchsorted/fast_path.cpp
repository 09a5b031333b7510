// The usual calls of searchsorted. It declines any that host.py would refuse, so that Python raises the error.
#include "fast_path/plans.h"
#include "fast_path/tensors.h"
// The headers above include Python.h, which must come before torch's.
#include <ATen/native/TypeProperties.h>
#include <ATen/ops/aminmax.h>

namespace kbench {
namespace {

constexpr int64_t kMinGatheredValuesOnCpu = 4096, kMinGatheredValuesOnGpu = 1 << 19;  // as in host.py

std::optional<bool> goes_right(PyObject* right, PyObject* side) {
  if (!PyBool_Check(right)) return {};
  if (side == Py_None) return right == Py_True;
  if (!PyUnicode_CheckExact(side)) return {};
  if (PyUnicode_CompareWithASCIIString(side, "right") == 0) return true;
  if (PyUnicode_CompareWithASCIIString(side, "left") == 0 && right == Py_False) return false;
  return {};
}

// Whether every element of a contiguous CPU tensor is in [0, length). For any other, it or its distance from the
// last index has the sign bit set.
bool are_indices(const at::Tensor& indices, uint64_t length) {
  uint64_t signs = 0;
#pragma GCC unroll 4
  for (const uint64_t index : std::span(indices.const_data_ptr<int64_t>(), indices.numel())) {
    signs |= index | (length - 1 - index);
  }
  return !(signs >> 63);
}

// Whether every index of a contiguous sorter is in range. Synchronises with the device once.
bool is_in_range(const at::Tensor& sorter) {
  if (!sorter.numel()) return true;
  if (sorter.is_cpu()) return are_indices(sorter, sorter.size(-1));
  const at::Tensor both = at::empty({2}, sorter.options());
  at::Tensor lowest = both.select(0, 0), highest = both.select(0, 1);
  at::aminmax_out(lowest, highest, sorter);
  return are_indices(both.cpu(), sorter.size(-1));
}

at::Tensor laid_out(const at::Tensor& tensor, at::ScalarType dtype) {
  if (tensor.scalar_type() == dtype && tensor.is_contiguous() && !has_lazy_values(tensor)) return tensor;
  const at::Tensor source = resolved(tensor);  // a copy that also casts can lose a negative view's sign
  return without_gil([&] { return at::empty(source.sizes(), source.options().dtype(dtype)).copy_(source); });
}

// Takes sorted_sequence, input, sorter, out, right, out_int32 and side.
at::Tensor searchsorted(PyObject* const* arguments, Context context) {
  const at::Tensor *sorted = readable(arguments[0], context), *input = readable(arguments[1], context);
  const at::Tensor *order = readable(arguments[2], context), *out = writable(arguments[3], context);
  const auto number = input ? std::nullopt : as_number(arguments[1]);
  const auto right = goes_right(arguments[4], arguments[6]);
  if (!sorted || !sorted->dim() || !(input || number) || !right || !PyBool_Check(arguments[5])) return {};
  if ((!order && arguments[2] != Py_None) || (!out && arguments[3] != Py_None)) return {};
  for (const at::Tensor* each : {sorted, input, order, out}) {
    if (each && (each->device() != sorted->device() || !is_real(each->scalar_type()))) return {};
  }
  const at::IntArrayRef shape = input ? input->sizes() : at::IntArrayRef();
  const size_t batch = sorted->dim() - 1;
  if (batch && (shape.size() != batch + 1 || shape.slice(0, batch) != sorted->sizes().slice(0, batch))) return {};
  if (order && (order->scalar_type() != at::kLong || order->sizes() != sorted->sizes())) return {};
  const at::ScalarType indices = arguments[5] == Py_True ? at::kInt : at::kLong;
  if (out && (out->scalar_type() != indices || (out->sizes() != shape && out->numel()))) return {};

  using at::native::update_result_type_state;
  const auto promotion = update_result_type_state(*sorted, {});
  const at::ScalarType dtype = at::native::result_type(input ? update_result_type_state(*input, promotion)
                                                             : update_result_type_state(*number, promotion));
  if (!is_real(dtype) || c10::isBarebonesUnsignedType(dtype) || sorted->size(-1) > kMaxIndexElements) return {};

  return without_gradient(out, context, [&]() -> at::Tensor {
    at::Tensor sequence = laid_out(*sorted, dtype), sorter = order ? laid_out(*order, at::kLong) : at::Tensor();
    if (order && !without_gil([&] { return is_in_range(sorter); })) return {};
    const at::Tensor values =
        input ? laid_out(*input, dtype) : at::empty({}, sequence.options()).fill_(cast(*number, dtype));
    const int64_t length = sequence.size(-1), count = values.numel();
    if (order && count >= (sequence.is_cpu() ? kMinGatheredValuesOnCpu : kMinGatheredValuesOnGpu) &&
        count * int64_t(std::bit_width(uint64_t(length))) >= sequence.numel()) {
      sequence = without_gil([&] { return sequence.gather(-1, std::exchange(sorter, {})); });
    }
    const bool is_direct = out && out->sizes() == shape && out->is_contiguous() && !spans_meet(*out, sequence) &&
                           !spans_meet(*out, values) && !(sorter.defined() && spans_meet(*out, sorter));
    const at::Tensor result = is_direct ? *out : allocate(shape, indices, sequence.device(), context);
    if (count && length) {
      const int64_t rows = sequence.numel() / length;
      const std::array<Operand, 4> operands{
          {{&result}, {&sequence}, {&values}, {sorter.defined() ? &sorter : nullptr}}};
      plans.run(context, operands, dtype, {!is_direct, *right, length, count / rows, count, rows, sequence.numel()});
    } else {
      result.zero_();
    }
    if (!out || is_direct) return result;
    return without_gil([&] { return (out->sizes() == shape ? *out : out->resize_(shape)).copy_(result); });
  });
}

}  // namespace
}  // namespace kbench

KBENCH_FAST_PATH(kbench::searchsorted, 7)
