// The usual calls of sub_tile. It declines any that host.py would refuse, so that Python raises the error.
#include "fast_path/elementwise.h"

namespace kbench {
namespace {

// Returns the valid region of a tile, or an undefined tensor if it does not fit.
at::Tensor region(const at::Tensor& tile, at::IntArrayRef extent) {
  if (tile.dim() != 2 || extent[0] < 0 || extent[1] < 0 || extent[0] > tile.size(0) || extent[1] > tile.size(1))
    return {};
  const at::Tensor rows = extent[0] == tile.size(0) ? tile : tile.narrow(0, 0, extent[0]);
  return extent[1] == tile.size(1) ? rows : rows.narrow(1, 0, extent[1]);
}

// Takes src, scalar, valid and out.
at::Tensor sub_tile(PyObject* const* arguments, Context context) {
  const at::Tensor *src = readable(arguments[0], context), *out = writable(arguments[3], context);
  const auto scalar = as_number(arguments[1]);
  if (!src || src->dim() != 2 || !scalar || scalar->isComplex() || (!out && arguments[3] != Py_None)) return {};
  const at::ScalarType dtype = src->scalar_type();
  if (!is_real(dtype) || (out && out->scalar_type() != dtype)) return {};
  if (scalar->isFloatingPoint() && !src->is_floating_point() && !(std::abs(scalar->toDouble()) < 0x1p63)) return {};
  const bool has_gradient = needs_gradient(src, context);
  if (out && (has_gradient || needs_gradient(out, context))) return {};

  int64_t extent[] = {src->size(0), src->size(1)};
  if (PyObject* valid = arguments[2]; valid != Py_None) {
    if (!(PyTuple_Check(valid) || PyList_CheckExact(valid)) || PySequence_Fast_GET_SIZE(valid) != 2) return {};
    for (int dim = 0; dim < 2; ++dim) {
      const auto size = as_number(PySequence_Fast_GET_ITEM(valid, dim));
      if (!size || size->type() != at::kLong) return {};
      extent[dim] = size->toLong();
    }
  }
  std::optional<at::AutoDispatchBelowADInplaceOrView> untracked;
  if (!has_gradient) untracked.emplace();
  const at::Tensor source = region(*src, extent);
  if (!source.defined()) return {};

  auto compute = [&]() -> at::Tensor {
    const at::Tensor target = out ? region(*out, extent) : allocate(extent, dtype, src->device(), context);
    Elementwise call{{resolved(source)}, {{}, cast(*scalar, dtype)}, cast(-1, dtype), dtype, src->device()};
    call.is_new = !out;
    return !target.defined() || !call.run(&target, context).defined() ? at::Tensor() : out ? *out : target;
  };
  if (has_gradient) return with_gradient(&source, nullptr, 1, nullptr, compute);
  return without_gradient(out, context, compute);
}

}  // namespace
}  // namespace kbench

KBENCH_FAST_PATH(kbench::sub_tile, 4)
