// The usual calls of is_all_true.
#include "fast_path/loop.h"
#include "fast_path/tensors.h"

namespace kbench {
namespace {

at::Tensor is_all_true(PyObject* const* arguments, Context context) {
  const at::Tensor* mask = readable(arguments[0], context);
  if (!mask || mask->scalar_type() != at::kBool || has_lazy_values(*mask)) return {};
  return without_gradient(nullptr, context, [&] {
    const at::Tensor result = allocate({}, at::kBool, mask->device(), context);
    if (!mask->numel()) return result.fill_(true);
    Sizes sizes{true};  // this is the loop's first piece
    append_loop({mask}, sizes);
    plans.run(context, std::array<Operand, 2>{{{&result}, {mask}}}, at::kBool, sizes);
    return result;
  });
}

}  // namespace
}  // namespace kbench

KBENCH_FAST_PATH(kbench::is_all_true, 1)
