// Stands in for Python and tvm-ffi under an emulator: reads calls from stdin and answers on stdout.
// Everything is an int64, but for a tensor's memory. test_aarch64.py is the other end.
#include <tvm/ffi/c_api.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <vector>

extern "C" int __tvm_ffi_run(void*, const TVMFFIAny*, int32_t, TVMFFIAny*);

void TVMFFIErrorSetRaisedFromCStr(const char*, const char* message) { std::fprintf(stderr, "%s\n", message); }

template <typename T = int64_t>
std::vector<T> receive(size_t count) {
  std::vector<T> values(count);
  if (std::fread(values.data(), sizeof(T), count, stdin) != count) std::exit(0);
  return values;
}

int64_t number() { return receive(1)[0]; }

struct Held {
  std::vector<int64_t> shape, strides;
  std::vector<char> memory;
  DLTensor tensor;
  struct {
    TVMFFIObject header;
    TVMFFIShapeCell cell;
  } integers;
};

TVMFFIAny argument(Held& held) {
  TVMFFIAny any{};
  any.type_index = number();
  any.v_int64 = number();
  if (any.type_index == kTVMFFIShape) {
    held.shape = receive(any.v_int64);
    held.integers.cell = {held.shape.data(), held.shape.size()};
    any.v_ptr = &held.integers;
  } else if (any.type_index == kTVMFFIDLTensorPtr) {
    const int rank = number();
    held.shape = receive(rank), held.strides = receive(rank), held.memory = receive<char>(number());
    held.tensor = {held.memory.data(), {kDLCPU, 0}, rank, any.v_dtype, held.shape.data(), held.strides.data(), 0};
    any.v_ptr = &held.tensor;
  }
  return any;
}

int main() {
  while (true) {
    std::deque<Held> held(number());
    std::vector<TVMFFIAny> arguments;
    for (Held& each : held) arguments.push_back(argument(each));
    TVMFFIAny result{};
    if (__tvm_ffi_run(nullptr, arguments.data(), arguments.size(), &result) != 0) return 1;
    const auto out = std::ranges::find_if(held, [](Held& each) { return !each.memory.empty(); });  // the first tensor
    std::fwrite(out->memory.data(), 1, out->memory.size(), stdout);
    std::fflush(stdout);
  }
}
