// Reads one call's tensors, and allocates its results.
#pragma once

#include <stdexcept>
#include <string>
#include <vector>

#include "common/instruction_sets.h"
#include "cpu/python/record.h"
#include "cpu/python/torch.h"

namespace hmlgsn {

// A TypeError in Python.
struct WrongType : std::invalid_argument {
  using invalid_argument::invalid_argument;
};

// The first floats that it reads are "x", and set the call's type. Half types are computed in
// float32. A tensor that is not as contiguous as it must be is copied.
class Tensors {
 public:
  Tensors() { held_.reserve(16); }

  // Each gives an absent array for None.
  Array floats(const Name& name, py::handle tensor, Contiguous layout = Contiguous::kRows) {
    if (given_ == Type::kOther) return first(name, tensor, layout);
    return read(name, tensor, given_, layout, is_half());
  }
  Array computed(const Name& name, py::handle tensor) {
    return read(name, tensor, computed_type(), Contiguous::kAll);
  }
  Array integers(const Name& name, py::handle tensor, Type type = Type::kInt64) {
    return read(name, tensor, type, Contiguous::kAll);
  }

  Arrays all_floats(const Name& name, const py::object& tensors, Contiguous layout) {
    const py::tuple all = tensors;
    Arrays arrays;
    arrays.reserve(all.size());
    for (const py::handle tensor : all) arrays.push_back(floats(name, tensor, layout));
    return arrays;
  }

  // Floats that the kernels add to, and so cannot be copied.
  Array in_place(const Name& name, py::handle tensor) {
    Array array;
    const Type type = describe(name, tensor, array);
    if (given_ == Type::kOther || type != computed_type()) refuse_kind(name, tensor, given_);
    expect(is_contiguous(array, Contiguous::kRows), name, " must have contiguous rows");
    return array;
  }

  // A new contiguous tensor, of `type` or else of the computed type. `array` describes it.
  py::object empty(const Shape& shape, Array& array, Type type = Type::kOther) {
    py::object tensor;
    if (type == Type::kOther) {
      type = computed_type();
      tensor = torch_.new_empty(like_, shape);
    } else {
      py::tuple sizes(shape.dims);
      for (int dim = 0; dim < shape.dims; ++dim) sizes[dim] = shape.size[dim];
      tensor = like_.attr("new_empty")(sizes, py::arg("dtype") = torch_.dtype(type));
    }
    expect(torch_.describe(tensor, array) == type && shape.fits(array),
           "new_empty gave another tensor than it was asked for");
    array = shape.array(array.data);
    return tensor;
  }

  // In the type that the call was given.
  py::object result(py::object tensor) const {
    return is_half() && !tensor.is_none() ? tensor.attr("to")(torch_.dtype(given_)) : tensor;
  }
  py::list results(py::list tensors) const {
    for (size_t i = 0; is_half() && i < tensors.size(); ++i) tensors[i] = result(tensors[i]);
    return tensors;
  }

  const TypedKernels& of(const Kernels& kernels) const {
    return given_ == Type::kFloat64 ? kernels.float64 : kernels.float32;
  }
  int value_bytes() const { return given_ == Type::kFloat64 ? sizeof(double) : sizeof(float); }
  int threads() const { return torch_.threads(); }

  void expect_float32() const {
    if (given_ == Type::kFloat32) return;
    refuse<WrongType>("x is ", printed(torch_.dtype(given_)),
                      ", but a frozen layer takes float32; convert it with .float()");
  }

 private:
  bool is_half() const { return given_ == Type::kFloat16 || given_ == Type::kBfloat16; }
  Type computed_type() const { return is_half() ? Type::kFloat32 : given_; }
  static std::string printed(py::handle value) { return py::str(value); }

  Type describe(const Name& name, py::handle tensor, Array& array) {
    if (!torch_.is_tensor(tensor)) {
      refuse<WrongType>(name, " must be a tensor, not ", Py_TYPE(tensor.ptr())->tp_name);
    }
    const Type type = torch_.describe(tensor, array);
    if (type != Type::kOther && !Shape(array).is_empty() &&
        !torch_.has_memory(tensor, type, array)) {
      refuse<std::runtime_error>(name, " has elements, but its storage is not allocated");
    }
    held_.push_back(py::reinterpret_borrow<py::object>(tensor));
    return type;
  }

  // Says why `tensor` cannot be read as one of type `wanted`; kOther stands for any floats.
  [[noreturn]] void refuse_kind(const Name& name, py::handle tensor, Type wanted) const {
    const std::string dtype = printed(tensor.attr("dtype")),
                      device = printed(tensor.attr("device"));
    const bool is_x = wanted == Type::kOther;
    expect(!is_x || device == "cpu", name, " is on ", device, ", but must be on the CPU");
    expect(device == "cpu", "x is on cpu, but ", name, " is on ", device,
           "; move one with .to(device)");
    expect(torch_.is_dense(tensor), name, " is sparse or nested, but must be dense");
    const int64_t dims = tensor.attr("dim")().cast<int64_t>();
    expect(dims >= 1 && dims <= Array::kMaxDims, name, " has shape ",
           printed(py::tuple(tensor.attr("shape"))), ", which has too few dimensions or too many");
    if (is_x) {
      refuse<WrongType>(name, " is ", dtype, ", but must be float16, bfloat16, float32 or float64");
    }
    const std::string right = printed(torch_.dtype(wanted));
    if (wanted != given_) refuse<WrongType>(name, " is ", dtype, ", but must be ", right);
    refuse<WrongType>("x is ", right, ", but ", name, " is ", dtype,
                      "; convert one with .to(dtype)");
  }

  Array first(const Name& name, py::handle tensor, Contiguous layout) {
    Array array;
    const Type type = describe(name, tensor, array);
    if (type < Type::kFloat16 || type > Type::kFloat64) refuse_kind(name, tensor, Type::kOther);
    given_ = type;
    array = conformed(name, tensor, array, layout, is_half());
    like_ = held_.back();
    return array;
  }

  Array read(const Name& name, py::handle tensor, Type type, Contiguous layout,
             bool widen = false) {
    Array array;
    if (tensor.is_none()) return array;
    if (describe(name, tensor, array) != type) refuse_kind(name, tensor, type);
    return conformed(name, tensor, array, layout, widen);
  }

  Array conformed(const Name& name, py::handle tensor, Array array, Contiguous layout, bool widen) {
    if (widen) return read(name, tensor.attr("float")(), Type::kFloat32, layout);
    if (!is_contiguous(array, layout)) describe(name, tensor.attr("contiguous")(), array);
    return layout == Contiguous::kAll ? Shape(array).array(array.data) : array;
  }

  const Torch& torch_ = Torch::get();
  Type given_ = Type::kOther;
  py::handle like_;
  std::vector<py::object> held_;  // copies, and what another thread might drop during the call
};

}  // namespace hmlgsn
