// Keeps the launch plans that Python has made, and runs them. plans.py and words.py say what they mean.
#pragma once

#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/ops/empty.h>
#include <c10/core/DeviceGuard.h>

#include <bit>
#include <span>
#include <unordered_map>
#include <vector>

#include "python.h"

namespace at {
int get_num_threads();
}

namespace kbench {

using Sizes = c10::SmallVector<int64_t, 32>;

// A tensor, a number that is already cast to the dtype of the arithmetic, or neither.
struct Operand {
  const at::Tensor* tensor = nullptr;
  const at::Scalar* number = nullptr;
};

struct Call {
  std::span<const Operand> operands;  // the result first
  at::ScalarType dtype;
  const Sizes& sizes;
  void* scratch;
};

struct Word {
  enum Source : int64_t { kConstant, kSize, kAddress, kReal, kImaginary };
  enum Part : int64_t { kWhole, kLow, kHigh, kMultiplier, kShift };

  int64_t constant;
  Source source;
  int64_t position, unit;
  Part part;
  int64_t is_hidden;

  int64_t in(const Call& call) const {
    uint64_t value = whole(call);
    if (part == kLow || part == kHigh) {
      value = uint32_t(part == kHigh ? value >> 32 : value);
    } else if (part != kWhole) {
      const int shift = std::bit_width(value - 1);
      value = part == kShift ? shift : (((1ull << shift) - value) << 32) / value + 1;
    }
    return is_hidden ? 1ull << 62 | value << 8 | 1 : value;
  }

 private:
  int64_t whole(const Call& call) const {
    if (source == kConstant) return constant;
    if (source == kSize) return unit == 1 ? call.sizes[position] : (call.sizes[position] + unit - 1) / unit;
    if (source == kAddress) {
      if (position == std::ssize(call.operands)) return reinterpret_cast<int64_t>(call.scratch);
      const at::Tensor& tensor = *call.operands[position].tensor;
      return reinterpret_cast<int64_t>(position ? tensor.const_data_ptr() : tensor.mutable_data_ptr());
    }
    const at::Scalar& number = *call.operands[position].number;
    if (number.isIntegral(false)) return number.toLong();
    const double part = source == kImaginary ? number.toComplexDouble().imag() : number.toComplexDouble().real();
    const bool is_wide = call.dtype == at::kDouble || call.dtype == at::kComplexDouble;
    return is_wide ? std::bit_cast<int64_t>(part) : std::bit_cast<int32_t>(float(part));
  }
};

// Reads the list of integers that `fast_path._export` makes of a plan.
class Reader {
 public:
  explicit Reader(PyObject* list) : list_(list) {}

  int64_t integer() { return PyLong_AsLongLong(PyList_GET_ITEM(list_, next_++)); }

  std::vector<Word> words() {
    std::vector<Word> words(integer());
    for (Word& word : words) {
      word = {integer(), Word::Source(integer()), integer(), integer(), Word::Part(integer()), integer()};
    }
    return words;
  }

 private:
  PyObject* list_;
  Py_ssize_t next_ = 0;
};

class Launch {
 public:
  explicit Launch(Reader& reader)
      : function_(reader.integer()),
        launcher_(reader.integer()),
        threads_(reader.integer()),
        shared_bytes_(reader.integer()),
        max_programs_(reader.integer()),
        blocks_(reader.words()),
        arguments_(reader.words()) {}

  // A Triton kernel takes each word as a parameter, and one in CUDA C++ takes them all as its first.
  void run(const Call& call, void* stream) const {
    c10::SmallVector<int64_t, 64> words;
    words.resize_for_overwrite(arguments_.size());
    std::ranges::transform(arguments_, words.begin(), [&](const Word& word) { return word.in(call); });
    if (!launcher_) {
      const auto function = reinterpret_cast<const char* (*)(const int64_t*, int)>(function_);
      if (without_gil([&] { return function(words.data(), at::get_num_threads()); })) throw std::exception();
      return;
    }
    c10::SmallVector<void*, 64> parameters;
    for (int64_t& word : words) parameters.push_back(&word);
    const Config config{{programs(call), 1, 1}, {threads_, 1, 1}, shared_bytes_, stream};
    const auto launch = reinterpret_cast<int (*)(const Config*, int64_t, void**, void**)>(launcher_);
    if (without_gil([&] { return launch(&config, function_, parameters.data(), nullptr); })) throw std::exception();
  }

 private:
  struct Config {  // the driver's CUlaunchConfig
    unsigned grid[3], block[3], shared_bytes;
    void *stream, *attributes;
    unsigned attribute_count;
  };

  unsigned programs(const Call& call) const {
    int64_t blocks = 1;
    for (const Word& word : blocks_) blocks *= word.in(call);
    return (blocks - 1) / ((blocks - 1) / max_programs_ + 1) + 1;
  }

  int64_t function_, launcher_;
  unsigned threads_, shared_bytes_;
  int64_t max_programs_;
  std::vector<Word> blocks_, arguments_;
};

class Plan {
 public:
  Plan(PyObject* exported, size_t sizes) : exported_(Py_NewRef(exported)), settings_(PyTuple_GET_ITEM(exported, 1)) {
    Reader reader(PyTuple_GET_ITEM(exported, 0));
    for (size_t position = 0; position < sizes; ++position) {
      bounds_.push_back({reader.integer(), reader.integer()});
      for (int64_t left = reader.integer(); left > 0; --left) {
        multiples_.push_back({position, reader.integer(), reader.integer() != 0});
      }
    }
    scratch_itemsize_ = reader.integer(), scratch_ = reader.words();
    for (int64_t left = reader.integer(); left > 0; --left) launches_.emplace_back(reader);
  }

  bool serves(const Sizes& sizes) const {
    for (size_t position = 0; position < sizes.size(); ++position) {
      if (sizes[position] < bounds_[position].minimum || sizes[position] > bounds_[position].maximum) return false;
    }
    for (const auto [position, factor, is_multiple] : multiples_) {
      if ((sizes[position] % factor == 0) != is_multiple) return false;
    }
    return true;
  }

  // Whether a Triton launch hook is set. Launches then go through Triton, so that a profiler sees them.
  bool is_hooked() const {
    if (settings_ == Py_None) return false;
    static PyObject *kHook = PyUnicode_InternFromString("launch_enter_hook"),
                    *kCalls = PyUnicode_InternFromString("calls");
    const Object hook = own(PyObject_GetAttr(settings_, kHook)), calls(PyObject_GetAttr(hook.get(), kCalls));
    if (!calls) PyErr_Clear();
    return PyObject_IsTrue(calls ? calls.get() : hook.get());
  }

  void run(Call& call, Context context) const {
    const at::Device device = call.operands[0].tensor->device();
    c10::OptionalDeviceGuard guard;
    void* stream = nullptr;
    if (!device.is_cpu()) {
      guard.reset_device(device);
      const Object gpu = own(PyLong_FromLong(device.index()));
      stream = PyLong_AsVoidPtr(own(PyObject_CallOneArg(python.current_stream, gpu.get())).get());
    }
    int64_t elements = 0;
    for (const Word& word : scratch_) elements += word.in(call);
    const auto scratch = elements ? allocate_bytes(elements * scratch_itemsize_, device, context) : at::Storage();
    call.scratch = elements ? scratch.mutable_data() : nullptr;
    for (const Launch& launch : launches_) launch.run(call, stream);
  }

 private:
  struct Bounds {
    int64_t minimum, maximum;
  };
  struct Multiple {
    size_t position;
    int64_t factor;
    bool is_multiple;
  };

  // Allocates on the current device. A tensor is slower to make than a storage, so only a dispatch mode gets one.
  static at::Storage allocate_bytes(int64_t bytes, at::Device device, Context context) {
    if (device.is_cuda() && !context.is_dispatched) {
      return {at::Storage::use_byte_size_t(), bytes, at::detail::getCUDAHooks().getCUDADeviceAllocator()};
    }
    return at::empty({bytes}, at::device(device).dtype(at::kByte)).storage();
  }

  Object exported_;  // keeps the kernels loaded
  PyObject* settings_;
  std::vector<Bounds> bounds_;
  std::vector<Multiple> multiples_;
  int64_t scratch_itemsize_;
  std::vector<Word> scratch_;
  std::vector<Launch> launches_;
};

class Plans {
 public:
  void run(Context context, std::span<const Operand> operands, at::ScalarType dtype, const Sizes& sizes) {
    Call call{operands, dtype, sizes};
    const Signature signature = signature_of(context.backend_index, call);
    std::shared_ptr<const Plan> plan;  // another thread may forget it while it runs
    for (const auto& each : kept_[signature]) {
      if (each->serves(sizes)) plan = each;
      if (plan) break;
    }
    if (plan && !plan->is_hooked()) return plan->run(call, context);

    const Object exported = run_in_python(context.backend, call);
    if (plan || exported.get() == Py_None) return;
    auto& alike = kept_[signature];
    if (alike.size() == kMaxPlansPerSignature) alike.pop_back();
    alike.insert(alike.begin(), std::make_shared<const Plan>(exported.get(), sizes.size()));
  }

  void forget() { kept_.clear(); }

 private:
  static constexpr size_t kMaxPlansPerSignature = 256;

  // All that a plan knows, beside the sizes: a byte for each operand's dtype and alignment, and the rest.
  struct Signature {
    uint64_t operands, rest;
    bool operator==(const Signature&) const = default;
  };
  struct Hash {
    size_t operator()(const Signature& signature) const { return signature.operands * 31 + signature.rest; }
  };

  static Signature signature_of(uint64_t backend, const Call& call) {
    uint64_t operands = 0;
    for (const auto& [tensor, number] : call.operands) {
      const bool is_aligned = tensor && reinterpret_cast<uintptr_t>(tensor->const_data_ptr()) % 16 == 0;
      operands = operands << 8 | (tensor ? 2 * (int(tensor->scalar_type()) + 1) + is_aligned : number != nullptr);
    }
    const at::Device device = call.operands[0].tensor->device();
    const uint64_t place = uint8_t(device.type()) << 8 | uint8_t(device.index());
    return {operands, backend << 48 | call.sizes.size() << 24 | place << 8 | uint8_t(call.dtype)};
  }

  static Object run_in_python(PyObject* backend, const Call& call) {
    const Object operands = own(PyTuple_New(call.operands.size())), sizes = own(PyTuple_New(call.sizes.size()));
    for (size_t index = 0; index < call.operands.size(); ++index) {
      const auto& [tensor, number] = call.operands[index];
      Object operand = own(tensor ? THPVariable_Wrap(*tensor) : number ? to_python(*number) : Py_NewRef(Py_None));
      PyTuple_SET_ITEM(operands.get(), index, operand.release());
    }
    for (size_t index = 0; index < call.sizes.size(); ++index) {
      PyTuple_SET_ITEM(sizes.get(), index, own(PyLong_FromLongLong(call.sizes[index])).release());
    }
    void* dtype = torch::getTHPDtype(call.dtype);
    return own(PyObject_CallFunctionObjArgs(python.run_plan, backend, operands.get(), dtype, sizes.get(), nullptr));
  }

  std::unordered_map<Signature, std::vector<std::shared_ptr<const Plan>>, Hash> kept_;
};

inline Plans& plans = *new Plans;  // never destroyed, as Python may be gone by then

// Takes the members of `Python` as a tuple. Returns the operator's function and one that drops its plans, or None.
template <at::Tensor (*Operator)(PyObject* const*, Context), int Arguments>
PyObject* create(PyObject* given) {
  std::memcpy(&python, PySequence_Fast_ITEMS(Py_NewRef(given)), sizeof(python));
  if (as_tensor(python.probe)->unsafeGetTensorImpl() != PyLong_AsVoidPtr(python.probe_address)) Py_RETURN_NONE;
  static PyMethodDef methods[] = {
      {"fast_path", reinterpret_cast<PyCFunction>(call<Operator, Arguments>), METH_FASTCALL},
      {"forget", [](PyObject*, PyObject*) { return plans.forget(), Py_NewRef(Py_None); }, METH_NOARGS}};
  return Py_BuildValue("NN", PyCFunction_New(&methods[0], nullptr), PyCFunction_New(&methods[1], nullptr));
}

}  // namespace kbench

#define KBENCH_FAST_PATH(function, arguments)                                   \
  extern "C" [[gnu::visibility("default")]] PyObject* create(PyObject* given) { \
    return kbench::create<function, arguments>(given);                          \
  }
