// The usual calls of add_constant. It declines any that host.py would refuse, so that Python raises the error.
#include "fast_path/elementwise.h"

namespace kbench {
namespace {

// Takes src, constant and out.
at::Tensor add_constant(PyObject* const* arguments, Context context) {
  const at::Tensor *src = readable(arguments[0], context), *out = writable(arguments[2], context);
  const auto given = as_number(arguments[1]);
  if (!src || src->scalar_type() != at::kInt || !given || !given->isIntegral(false)) return {};
  if (out ? out->scalar_type() != at::kInt : arguments[2] != Py_None) return {};
  const at::Scalar constant = cast(*given, at::kInt);
  return without_gradient(out, context, [&] {
    return Elementwise{{resolved(*src)}, {{}, constant}, 1, at::kInt, src->device()}.run(out, context,
                                                                                         {constant.toLong()});
  });
}

}  // namespace
}  // namespace kbench

KBENCH_FAST_PATH(kbench::add_constant, 3)
