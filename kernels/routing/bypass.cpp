// Sits in front of a routed operator's Python kernel, and sends torch the calls that Python would only hand back.
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <array>
#include <atomic>
#include <optional>
#include <utility>

namespace {

thread_local bool stayed;  // the Python kernel has found that ours would gain nothing

struct Bypass {
  c10::OperatorHandle op;
  c10::DispatchKey key;
  int64_t min_elements;  // a call whose tensors are all smaller cannot gain
  c10::SafeKernelFunction torchs;
  std::optional<c10::SafeKernelFunction> pythons;
  std::array<std::atomic<uint64_t>, 256> staying{};  // hashes of metadata. A collision only costs a gain.
  std::atomic<int64_t> calls{};
  std::optional<c10::RegistrationHandleRAII> registration;
};

// Returns a hash of the arguments' metadata, or zero if every tensor has fewer than `min_elements`.
uint64_t hash_of_metadata(c10::ArrayRef<c10::IValue> arguments, int64_t min_elements) {
  uint64_t hash = 0;
  bool is_large = false;
  auto add = [&](uint64_t word) { hash = (hash ^ hash >> 29 ^ (word + 1)) * 0x9E3779B97F4A7C15; };
  for (const c10::IValue& argument : arguments) {
    add(argument.isTensor());
    if (!argument.isTensor() || !argument.toTensor().defined()) continue;
    const at::Tensor& tensor = argument.toTensor();
    is_large |= tensor.numel() >= min_elements;
    add(static_cast<int>(tensor.scalar_type()));
    for (const int64_t size : tensor.sizes()) add(size);
    for (const int64_t stride : tensor.strides()) add(stride);
  }
  return is_large ? hash | 1 : 0;
}

struct Kernel : c10::OperatorKernel {
  Bypass& bypass;

  explicit Kernel(Bypass& bypass) : bypass(bypass) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) {
    const auto arguments = torch::jit::last(*stack, op.schema().arguments().size());
    const uint64_t hash = hash_of_metadata(arguments, bypass.min_elements);
    std::atomic<uint64_t>& slot = bypass.staying[hash >> 56];
    if (!hash || slot == hash) {
      ++bypass.calls;
      return bypass.torchs.callBoxed(op, keys, stack);
    }
    stayed = false;
    bypass.pythons->callBoxed(op, keys, stack);
    if (std::exchange(stayed, false)) slot = hash;
  }
};

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// Makes a bypass that holds torch's own kernel. Call it before the Python kernel is registered.
Bypass* create(const char* name, const char* overload, const char* device, int64_t min_elements) {
  const c10::OperatorHandle op = c10::Dispatcher::singleton().findSchemaOrThrow(name, overload);
  const c10::DispatchKey key = c10::parseDispatchKey(device);
  return new Bypass{op, key, min_elements, op.getComputedKernelForDispatchKey(key)};
}

// Puts a bypass in front of the Python kernel. Call it after that is registered.
void install(Bypass* bypass) {
  bypass->pythons.emplace(bypass->op.getComputedKernelForDispatchKey(bypass->key));
  auto kernel = c10::KernelFunction::makeFromBoxedFunctor(std::make_unique<Kernel>(*bypass));
  bypass->registration.emplace(c10::Dispatcher::singleton().registerImpl(
      bypass->op.operator_name(), bypass->key, std::move(kernel), std::nullopt, nullptr, "kbench.kernels.enable"));
}

void note_no_gain() { stayed = true; }
int64_t take_count(Bypass* bypass) { return bypass->calls.exchange(0); }
void destroy(Bypass* bypass) { delete bypass; }
}
#pragma GCC visibility pop
