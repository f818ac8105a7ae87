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

  // From Python's `Autocast`, or None. Under it, float32 and the half types may be mixed.
  void allow_mixing(py::handle autocast) {
    if (autocast.is_none()) return;
    result_ = torch_.type_of(HMLGSN_FIELD(autocast, result));
    lower_ = torch_.type_of(HMLGSN_FIELD(autocast, lower));
    expect(is_mixable(result_), "under autocast, a result must be float32 or a half type");
    given_ = Type::kFloat32;
  }

  // Each gives an absent array for None.
  Array floats(const Name& name, py::handle tensor, Contiguous layout = Contiguous::kRows) {
    Array array;
    if (like_ && tensor.is_none()) return array;
    const Type type = describe(name, tensor, array);
    if (given_ == Type::kOther && is_float(type)) result_ = given_ = type;
    const bool fits = lower_ == Type::kOther ? type == given_ && is_float(type) : is_mixable(type);
    if (!fits) refuse_kind(name, tensor, like_ || is_float(type) ? given_ : Type::kOther);
    if (!like_) like_ = tensor, like_type_ = type;
    array.storage = storage_of(type), has_halves_ |= is_half(type);
    const bool takes_columns = layout == Contiguous::kRowsOrColumns && !is_half(type);
    return conformed(
        name, tensor, array,
        layout != Contiguous::kRowsOrColumns || takes_columns ? layout : Contiguous::kRows);
  }
  Array computed(const Name& name, py::handle tensor, Contiguous layout = Contiguous::kAll) {
    return read(name, tensor, computed_type(), layout);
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

  // A new contiguous tensor, of `type` or else of the results' type. `array` describes it.
  py::object empty(const Shape& shape, Array& array, Type type = Type::kOther) {
    if (type == Type::kOther) type = result_;
    py::object tensor = torch_.new_empty(like_, shape, type == like_type_ ? Type::kOther : type);
    expect(torch_.describe(tensor, array) == type && shape.fits(array),
           "new_empty gave another tensor than it was asked for");
    array = shape.array(array.data, storage_of(type)), has_halves_ |= is_half(type);
    return tensor;
  }

  // That of a gradient of `array`.
  Type type_of(const Array& array) const {
    if (array.storage == Storage::kComputed) return computed_type();
    return array.storage == Storage::kBfloat16 ? Type::kBfloat16 : Type::kFloat16;
  }
  Type computed_type() const { return is_half(given_) ? Type::kFloat32 : given_; }
  bool has_halves() const { return has_halves_; }
  bool allows_bfloat16() const { return given_ == Type::kBfloat16 || lower_ == Type::kBfloat16; }

  const TypedKernels& of(const Kernels& kernels) const {
    return given_ == Type::kFloat64 ? kernels.float64 : kernels.float32;
  }
  int value_bytes(const Array& array) const {
    return array.storage != Storage::kComputed ? 2 : given_ == Type::kFloat64 ? 8 : 4;
  }
  int threads() const { return torch_.threads(); }

  void expect_float32() const {
    if (given_ == Type::kFloat32) return;
    refuse<WrongType>("x is ", printed(torch_.dtype(given_)),
                      ", but a frozen layer takes float32; convert it with .float()");
  }

 private:
  static bool is_half(Type type) { return type == Type::kFloat16 || type == Type::kBfloat16; }
  static bool is_mixable(Type type) { return is_half(type) || type == Type::kFloat32; }
  static bool is_float(Type type) { return is_mixable(type) || type == Type::kFloat64; }
  static Storage storage_of(Type type) {
    if (!is_half(type)) return Storage::kComputed;
    return type == Type::kBfloat16 ? Storage::kBfloat16 : Storage::kFloat16;
  }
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

  Array read(const Name& name, py::handle tensor, Type type, Contiguous layout) {
    Array array;
    if (tensor.is_none()) return array;
    if (describe(name, tensor, array) != type) refuse_kind(name, tensor, type);
    return conformed(name, tensor, array, layout);
  }

  Array conformed(const Name& name, py::handle tensor, Array array, Contiguous layout) {
    if (!is_contiguous(array, layout)) describe(name, tensor.attr("contiguous")(), array);
    return layout == Contiguous::kAll ? Shape(array).array(array.data, array.storage) : array;
  }

  const Torch& torch_ = Torch::get();
  Type given_ = Type::kOther, result_ = Type::kOther, like_type_ = Type::kOther;
  Type lower_ = Type::kOther;  // autocast's
  bool has_halves_ = false;
  py::handle like_;
  std::vector<py::object> held_;  // copies, and what another thread might drop during the call
};

}  // namespace hmlgsn
