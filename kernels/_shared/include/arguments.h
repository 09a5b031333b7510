// A call's arguments, read and checked through tvm-ffi's C ABI. Its C++ headers would triple a small build.
#pragma once

#include <tvm/ffi/c_api.h>

#include <cstdint>
#include <span>
#include <stdexcept>
#include <tuple>

namespace kbench {

inline void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

inline bool same_dtype(DLDataType a, DLDataType b) {
  return a.code == b.code && a.bits == b.bits && a.lanes == b.lanes;
}

struct Tensor {
  char* data;
  DLDataType dtype;
  int64_t numel = 1;
  int64_t last = 0;  // offset of the last element
  bool contiguous = true;

  explicit Tensor(const DLTensor& tensor)
      : data(static_cast<char*>(tensor.data) + tensor.byte_offset), dtype(tensor.dtype) {
    require(tensor.device.device_type == kDLCPU, "a tensor is on the wrong device");
    for (int dim = tensor.ndim - 1; dim >= 0; --dim) {
      const int64_t stride = tensor.strides ? tensor.strides[dim] : numel;
      contiguous &= stride == numel || tensor.shape[dim] == 1;
      last += (tensor.shape[dim] - 1) * stride;
      numel *= tensor.shape[dim];
    }
    require(numel > 0 && tensor.data, "a tensor has no memory");
  }
};

class Argument {
 public:
  explicit Argument(const TVMFFIAny& value) : value_(value) {}

  bool is_none() const { return value_.type_index == kTVMFFINone; }
  bool is_integer() const { return value_.type_index == kTVMFFIInt || value_.type_index == kTVMFFIBool; }
  bool is_real() const { return value_.type_index == kTVMFFIFloat; }

  int64_t integer() const {
    require(is_integer(), "expected an integer");
    return value_.v_int64;
  }
  double real() const {
    require(is_real(), "expected a float");
    return value_.v_float64;
  }
  DLDataType dtype() const {
    require(value_.type_index == kTVMFFIDataType, "expected a dtype");
    return value_.v_dtype;
  }
  std::span<const int64_t> integers() const {
    require(value_.type_index == kTVMFFIShape, "expected a shape");
    const TVMFFIShapeCell* cell = TVMFFIShapeGetCellPtr(value_.v_obj);
    return {cell->data, cell->size};
  }
  Tensor tensor() const {
    if (value_.type_index == kTVMFFIDLTensorPtr) return Tensor(*static_cast<DLTensor*>(value_.v_ptr));
    require(value_.type_index == kTVMFFITensor, "expected a tensor");
    return Tensor(*TVMFFITensorGetDLTensorPtr(value_.v_obj));
  }

 private:
  TVMFFIAny value_;
};

template <typename... Parameters>
int call(void (*function)(Parameters...), const TVMFFIAny* arguments, int32_t count) {
  try {
    require(count == sizeof...(Parameters), "wrong number of arguments");
    std::apply(function, std::tuple{Parameters(*arguments++)...});  // braces read left to right
    return 0;
  } catch (const std::exception& error) {
    TVMFFIErrorSetRaisedFromCStr("RuntimeError", error.what());
    return -1;
  }
}

}  // namespace kbench

// Makes `function`, whose parameters are all Arguments, the one entry point of its library.
#define KBENCH_EXPORT(function)                                                                         \
  extern "C" TVM_FFI_DLL_EXPORT int __tvm_ffi_run(void*, const TVMFFIAny* arguments, int32_t count, TVMFFIAny*) { \
    return kbench::call(function, arguments, count);                                                    \
  }
