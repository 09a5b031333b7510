// Stands in front of a kernel in Python, and hands torch the calls that would only come back from there.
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
  int64_t least;  // elements, in the largest tensor of any call that might gain
  c10::SafeKernelFunction torchs;
  std::optional<c10::SafeKernelFunction> pythons;
  std::array<std::atomic<uint64_t>, 256> staying{};  // hashes of metadata. A collision only costs a gain.
  std::atomic<int64_t> calls{};
  std::optional<c10::RegistrationHandleRAII> registration;
};

// Zero for a call that is too small.
uint64_t hash_of_metadata(c10::ArrayRef<c10::IValue> arguments, int64_t least) {
  uint64_t hash = 0;
  bool is_large = false;
  auto add = [&](uint64_t word) { hash = (hash ^ hash >> 29 ^ (word + 1)) * 0x9E3779B97F4A7C15; };
  for (const c10::IValue& argument : arguments) {
    add(argument.isTensor());
    if (!argument.isTensor() || !argument.toTensor().defined()) continue;
    const at::Tensor& tensor = argument.toTensor();
    is_large |= tensor.numel() >= least;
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
    const uint64_t hash = hash_of_metadata(torch::jit::last(*stack, op.schema().arguments().size()), bypass.least);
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

// Before the Python kernel is registered.
Bypass* create(const char* name, const char* overload, const char* device, int64_t least) {
  const c10::OperatorHandle op = c10::Dispatcher::singleton().findSchemaOrThrow(name, overload);
  const c10::DispatchKey key = c10::parseDispatchKey(device);
  return new Bypass{op, key, least, op.getComputedKernelForDispatchKey(key)};
}

// After it is.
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
