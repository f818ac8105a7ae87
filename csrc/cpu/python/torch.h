// What is used of torch, through Python and with no link to it.
//
// Tensors are read through DLPack's C exchange interface where torch has that. Asking a tensor for
// its address, shape, strides, type and device in Python takes twenty times as long.
#pragma once

#include <pybind11/pybind11.h>

#include <algorithm>
#include <vector>

#include "cpu/shape.h"

namespace hmlgsn {

namespace py = pybind11;

template <class Kernel, class... Arguments>
void without_gil(Kernel kernel, const Arguments&... arguments) {
  const py::gil_scoped_release released;
  kernel(arguments...);
}

// The same, unless the work is over in microseconds: getting the GIL back can take far longer.
template <class Kernel, class... Arguments>
void without_gil_if_long(double multiply_adds, Kernel kernel, const Arguments&... arguments) {
  multiply_adds < 1 << 20 ? kernel(arguments...) : without_gil(kernel, arguments...);
}

enum class Type { kUint8, kInt64, kFloat16, kBfloat16, kFloat32, kFloat64, kOther };

class Torch {
 public:
  static Torch& get() {
    static Torch* const torch = new Torch;  // never freed, since Python may have ended by then
    return *torch;
  }

  bool is_tensor(py::handle object) const {
    return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(tensor_.ptr()));
  }
  bool is_dense(py::handle tensor) const {
    return strided_.is(py::object(tensor.attr("layout"))) && !tensor.attr("is_nested").cast<bool>();
  }
  py::handle dtype(Type type) const { return dtypes_[int(type)]; }
  Type type_of(py::handle dtype) const {
    const auto is_it = [&](const py::object& known) { return known.is(dtype); };
    return Type(std::find_if(dtypes_.begin(), dtypes_.end(), is_it) - dtypes_.begin());
  }
  int threads() const { return get_num_threads_().cast<int>(); }

  // kOther for a tensor that is not dense and on the CPU, or has no dimensions or too many.
  Type describe(py::handle tensor, Array& array) const {
    DLTensor found;
    if (!describe_ || !use_dlpack || describe_(tensor.ptr(), &found) != 0) {
      PyErr_Clear();
      return describe_slowly(tensor, array);
    }
    if (found.device_type != kDLCpu || !has_room(found.dims)) return Type::kOther;
    array.data = found.data + found.offset;
    array.dims = found.dims;
    std::copy_n(found.shape, found.dims, array.size);
    std::copy_n(found.strides, found.dims, array.stride);
    return Type(std::find(kDLTypes, kDLTypes + kTypes, found.code << 8 | found.bits) - kDLTypes);
  }

  // A view of a storage that was freed still has its offset, as its address.
  bool has_memory(py::handle tensor, Type type, const Array& array) const {
    const int64_t address = reinterpret_cast<intptr_t>(array.data);
    if (address >> 44) return true;  // no offset is so large
    const int64_t offset = call(storage_offset_, &tensor, 1).cast<int64_t>();
    return address != 0 && address != offset * (kDLTypes[int(type)] & 0xff) / 8;
  }

  // Of `type`, or else of `like`'s.
  py::object new_empty(py::handle like, const Shape& shape, Type type = Type::kOther) const {
    py::object sizes[Array::kMaxDims];
    py::handle arguments[2 + Array::kMaxDims] = {like};
    for (int dim = 0; dim < shape.dims; ++dim) {
      arguments[1 + dim] = sizes[dim] = py::int_(shape.size[dim]);
    }
    if (type == Type::kOther) return call(new_empty_, arguments, 1 + shape.dims);
    arguments[1 + shape.dims] = dtype(type);
    return call(new_empty_, arguments, 1 + shape.dims, dtype_keyword_.ptr());
  }

  bool use_dlpack = true;  // tests turn it off, to read as with an older torch

 private:
  // The layouts of DLTensor, and of the start of DLPackExchangeAPI, in DLPack 1.
  struct DLTensor {
    char* data;
    int32_t device_type, device, dims;
    uint8_t code, bits;
    uint16_t lanes;
    const int64_t *shape, *strides;
    uint64_t offset;
  };
  struct DLExchange {
    uint32_t major_version, minor_version;
    void *previous, *unused[3];
    int (*describe)(void* object, DLTensor*);
  };
  static constexpr int kDLCpu = 1, kTypes = int(Type::kOther);
  // For each Type: DLPack's code, and its bits.
  static constexpr int kDLTypes[] = {1 << 8 | 8,  0 << 8 | 64, 2 << 8 | 16,
                                     4 << 8 | 16, 2 << 8 | 32, 2 << 8 | 64};

  Torch() {
    const py::module_ torch = py::module_::import("torch");
    tensor_ = torch.attr("Tensor");
    strided_ = torch.attr("strided");
    get_num_threads_ = torch.attr("get_num_threads");
    for (const char* name : {"uint8", "int64", "float16", "bfloat16", "float32", "float64"}) {
      dtypes_.push_back(torch.attr(name));
    }
    constexpr const char* kCapsule = "dlpack_exchange_api";
    const py::object capsule = py::getattr(tensor_, "__dlpack_c_exchange_api__", py::none());
    if (!PyCapsule_IsValid(capsule.ptr(), kCapsule)) return;
    const auto* api = static_cast<const DLExchange*>(PyCapsule_GetPointer(capsule.ptr(), kCapsule));
    if (api->major_version == 1) describe_ = api->describe;
  }

  static bool has_room(size_t dims) { return dims >= 1 && dims <= Array::kMaxDims; }

  static py::object call(PyObject* method, const py::handle* arguments, size_t count,
                         PyObject* keywords = nullptr) {
    PyObject* const result = PyObject_VectorcallMethod(
        method, reinterpret_cast<PyObject* const*>(arguments), count, keywords);
    if (!result) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(result);
  }

  Type describe_slowly(py::handle tensor, Array& array) const {
    if (!tensor.attr("is_cpu").cast<bool>() || !is_dense(tensor)) return Type::kOther;
    const py::tuple shape = tensor.attr("shape");
    if (!has_room(shape.size())) return Type::kOther;
    const py::tuple strides = tensor.attr("stride")();
    array.data = reinterpret_cast<void*>(tensor.attr("data_ptr")().cast<uintptr_t>());
    array.dims = shape.size();
    for (int dim = 0; dim < array.dims; ++dim) {
      array.size[dim] = shape[dim].cast<int64_t>();
      array.stride[dim] = strides[dim].cast<int64_t>();
    }
    return type_of(py::object(tensor.attr("dtype")));
  }

  py::object tensor_, strided_, get_num_threads_;
  std::vector<py::object> dtypes_;
  const py::tuple dtype_keyword_ = py::make_tuple("dtype");
  PyObject* const new_empty_ = PyUnicode_InternFromString("new_empty");
  PyObject* const storage_offset_ = PyUnicode_InternFromString("storage_offset");
  int (*describe_)(void*, DLTensor*) = nullptr;
};

}  // namespace hmlgsn
