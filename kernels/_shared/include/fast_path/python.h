// Conversions between Python objects and torch's types. torch's own header for this would triple the build time.
#pragma once

#include <Python.h>
// Python.h must come first.
#include <ATen/core/Tensor.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <memory>
#include <optional>

#ifdef Py_GIL_DISABLED
#error "only the GIL guards the launch plans"
#endif

struct THPDtype;
PyObject* THPVariable_Wrap(const at::TensorBase& tensor);
namespace torch {
THPDtype* getTHPDtype(at::ScalarType dtype);
}

namespace kbench {

struct Raised {};  // a Python exception is set

struct Release {
  void operator()(PyObject* object) const { Py_DECREF(object); }
};
using Object = std::unique_ptr<PyObject, Release>;

inline Object own(PyObject* object) { return object ? Object(object) : throw Raised(); }

// What fast_path.py gives `create`, in this order.
struct Python {
  PyObject *tensor_type, *parameter_type, *run_plan, *current_stream, *load_gradient, *probe, *probe_address;
};
inline Python python;

// Returns the tensor inside a Python Tensor or Parameter, or null for any other object.
inline const at::Tensor* as_tensor(PyObject* object) {
  struct Layout {
    PyObject_HEAD at::Tensor tensor;
  };
  auto* type = reinterpret_cast<PyObject*>(Py_TYPE(object));
  const bool is_plain = type == python.tensor_type || type == python.parameter_type;
  return is_plain ? &reinterpret_cast<Layout*>(object)->tensor : nullptr;
}

// Returns the value of a Python int, float or complex, or nothing for a bool or any other type.
inline std::optional<at::Scalar> as_number(PyObject* object) {
  if (PyFloat_CheckExact(object)) return PyFloat_AS_DOUBLE(object);
  if (PyComplex_CheckExact(object)) {
    return c10::complex<double>(PyComplex_RealAsDouble(object), PyComplex_ImagAsDouble(object));
  }
  if (!PyLong_CheckExact(object)) return {};
  int overflow;
  if (const int64_t value = PyLong_AsLongLongAndOverflow(object, &overflow); !overflow) return value;
  if (const uint64_t value = PyLong_AsUnsignedLongLong(object); !PyErr_Occurred()) return value;
  PyErr_Clear();
  return {};
}

inline PyObject* to_python(const at::Scalar& number) {
  if (number.isComplex())
    return PyComplex_FromDoubles(number.toComplexDouble().real(), number.toComplexDouble().imag());
  return number.isFloatingPoint() ? PyFloat_FromDouble(number.toDouble()) : PyLong_FromLongLong(number.toLong());
}

template <typename Work>
auto without_gil(Work work) {
  const std::unique_ptr<PyThreadState, decltype(&PyEval_RestoreThread)> saved(PyEval_SaveThread(),
                                                                              PyEval_RestoreThread);
  return work();
}

// The two arguments that follow an operator's own in every call.
struct Context {
  PyObject* backend;
  uint64_t backend_index;
  bool is_dispatched;  // then the dispatcher has seen to modes, gradients and version counters
};

// Returns a backend's number, which is 0 for None. Returns nothing for "interpret" and for an unknown name.
inline std::optional<uint64_t> index_of(PyObject* backend) {
  constexpr const char* kNames[] = {"cpu", "triton", "cuda"};
  for (size_t index = 0; PyUnicode_CheckExact(backend) && index < std::size(kNames); ++index) {
    if (PyUnicode_CompareWithASCIIString(backend, kNames[index]) == 0) return index + 1;
  }
  return backend == Py_None ? std::optional(0) : std::nullopt;
}

// `Operator` returns the result, or an undefined tensor to decline the call. An error of torch's declines it too.
template <at::Tensor (*Operator)(PyObject* const*, Context), int Arguments>
PyObject* call(PyObject*, PyObject* const* arguments, Py_ssize_t count) {
  if (count != Arguments + 2) return PyErr_Format(PyExc_TypeError, "expected %d arguments", Arguments + 2);
  const auto backend = index_of(arguments[Arguments]);
  const Context context{arguments[Arguments], backend.value_or(0), arguments[Arguments + 1] == Py_True};
  // Keys that a mode, a transform or a tracer has turned on.
  const uint64_t keys = c10::impl::tls_local_dispatch_key_set().included_.raw_repr();
  if (!backend || (keys & ~c10::default_included_set.raw_repr() && !context.is_dispatched)) Py_RETURN_NONE;
  try {
    if (const at::Tensor result = Operator(arguments, context); result.defined()) return THPVariable_Wrap(result);
  } catch (const Raised&) {
    return nullptr;
  } catch (const std::exception&) {
    PyErr_Clear();
  }
  Py_RETURN_NONE;
}

}  // namespace kbench
