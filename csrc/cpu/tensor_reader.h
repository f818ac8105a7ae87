// Reads tensors for the fast path, through DLPack's C exchange interface. Asking a tensor for its
// address, shape, strides, type and device in Python takes twenty times as long.
#pragma once

#include <pybind11/pybind11.h>

#include <algorithm>

#include "cpu/api.h"

namespace hmlgsn {

class TensorReader {
 public:
  // Takes tensors of exactly these two classes: subclasses may have no memory of their own.
  TensorReader(pybind11::type tensor, pybind11::type parameter)
      : tensor_(tensor), parameter_(parameter) {
    const auto capsule = pybind11::getattr(tensor, "__dlpack_c_exchange_api__", pybind11::none());
    if (!PyCapsule_IsValid(capsule.ptr(), kCapsule)) return;
    const auto* api = static_cast<const Exchange*>(PyCapsule_GetPointer(capsule.ptr(), kCapsule));
    if (api->major_version == 1) describe_ = api->describe;
  }

  // Each returns false unless the values lie in the CPU's memory, in that type.
  bool float32(pybind11::handle object, Array& array) const { return read(object, 2, 32, array); }
  bool int64_or_none(pybind11::handle object, Array& array) const {
    return object.is_none() || read(object, 0, 64, array);
  }
  bool float32(const pybind11::list& objects, Arrays& arrays) const {
    arrays.reserve(objects.size());
    for (const pybind11::handle object : objects) {
      if (!float32(object, arrays.emplace_back())) return false;
    }
    return true;
  }

 private:
  // The layouts of DLTensor, and of the start of DLPackExchangeAPI, in DLPack 1.
  struct Description {
    char* data;
    int32_t device_type, device, dims;
    uint8_t type_code, bits;
    uint16_t lanes;
    const int64_t *shape, *strides;
    uint64_t offset;
  };
  struct Exchange {
    uint32_t major_version, minor_version;
    void *previous, *unused[3];
    int (*describe)(void* object, Description*);
  };
  static constexpr const char* kCapsule = "dlpack_exchange_api";
  static constexpr int kCpu = 1;

  bool read(pybind11::handle object, int type_code, int bits, Array& array) const {
    const auto* type = reinterpret_cast<PyObject*>(Py_TYPE(object.ptr()));
    if (!describe_ || (type != tensor_.ptr() && type != parameter_.ptr())) return false;
    Description found;
    if (describe_(object.ptr(), &found) != 0) return PyErr_Clear(), false;
    if (found.device_type != kCpu || found.type_code != type_code || found.bits != bits ||
        found.dims < 1 || found.dims > Array::kMaxDims || !found.data || !found.strides) {
      return false;
    }
    array.data = found.data + found.offset;
    array.dims = found.dims;
    std::copy_n(found.shape, found.dims, array.size);
    std::copy_n(found.strides, found.dims, array.stride);
    // A negated view holds its values with the wrong sign.
    const auto negated = pybind11::reinterpret_steal<pybind11::object>(
        PyObject_CallMethodNoArgs(object.ptr(), is_neg_.ptr()));
    if (!negated) throw pybind11::error_already_set();
    return negated.ptr() == Py_False;
  }

  pybind11::type tensor_, parameter_;
  pybind11::str is_neg_ =
      pybind11::reinterpret_steal<pybind11::str>(PyUnicode_InternFromString("is_neg"));
  int (*describe_)(void*, Description*) = nullptr;
};

}  // namespace hmlgsn
