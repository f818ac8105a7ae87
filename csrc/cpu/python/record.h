// Reads the fields of Python's records by name.
#pragma once

#include <pybind11/pybind11.h>

#include <string_view>
#include <utility>

#include "common/arguments.h"

// The name is interned once for each place that reads it.
#define HMLGSN_FIELD(record, name)                                       \
  ::hmlgsn::Field(record, [] {                                           \
    static PyObject* const interned = PyUnicode_InternFromString(#name); \
    return interned;                                                     \
  }())

namespace hmlgsn {

namespace py = pybind11;

class Field : public py::object {
 public:
  Field(py::handle record, PyObject* name)
      : py::object(py::reinterpret_steal<py::object>(PyObject_GetAttr(record.ptr(), name))),
        name_(name) {
    if (!ptr()) throw py::error_already_set();
  }

  int64_t integer() const { return cast<int64_t>(); }
  bool flag() const { return ptr() == Py_True || (ptr() != Py_False && cast<bool>()); }

  // It lives as long as the record does.
  std::string_view text() const {
    Py_ssize_t size;
    const char* const letters = PyUnicode_AsUTF8AndSize(ptr(), &size);
    if (letters) return {letters, size_t(size)};
    PyErr_Clear();
    refuse(PyUnicode_AsUTF8(name_), " is ", std::string(py::repr(*this)), ", but must be a string");
  }

  template <class Enum>
  Enum choice(std::initializer_list<std::string_view> choices) const {
    return named<Enum>(PyUnicode_AsUTF8(name_), text(), choices);
  }

 private:
  PyObject* name_;
};

// ops/weights.py describes these. Plain weights are a sequence of tensors.
enum class WeightKind { kPacked, kByWord, kPlain };

inline WeightKind kind_of(py::handle weights) {
  if (PyList_Check(weights.ptr()) || PyTuple_CheckExact(weights.ptr())) return WeightKind::kPlain;
  return HMLGSN_FIELD(weights, kind).choice<WeightKind>({"packed", "by word"});
}

}  // namespace hmlgsn
