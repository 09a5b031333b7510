// Gives a subtraction's result the autograd node that torch's own would have.
#include "fast_path/gradient.h"

#include <torch/csrc/autograd/VariableTypeUtils.h>
#include <torch/csrc/autograd/generated/Functions.h>

namespace {

using namespace torch::autograd;

// Before torch 2.12, nodes were held by shared pointers.
template <typename Kind>
auto make_node() {
  if constexpr (std::is_constructible_v<Edge, std::shared_ptr<Kind>, uint32_t>) {
    return std::shared_ptr<Kind>(new Kind, [](auto* node) { deleteNode(node); });
  } else {
    return c10::make_intrusive<Kind>();
  }
}

at::ScalarType dtype_of(const at::Tensor& operand) { return operand.defined() ? operand.scalar_type() : at::kDouble; }

}  // namespace

extern "C" [[gnu::visibility("default")]] void record_subtraction(const kbench::Subtraction& call, at::Tensor& result) {
  if (call.is_in_place) check_inplace(call.input, true);
  const auto node = make_node<generated::SubBackward0>();
  node->set_next_edges(collect_next_edges(call.input, call.other));
  node->alpha = call.alpha, node->self_scalar_type = dtype_of(call.input),
  node->other_scalar_type = dtype_of(call.other);
  if (result = call.compute(); !result.defined()) return;
  call.is_in_place ? rebase_history(result, node) : set_history(result, node);
}
