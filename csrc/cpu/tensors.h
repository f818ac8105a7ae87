// Reads one call's tensors, and allocates its results, with no link to torch.
//
// It reads through DLPack's C exchange interface where torch has that. Asking a tensor for its
// address, shape, strides, type and device in Python takes twenty times as long.
#pragma once

#include <pybind11/pybind11.h>

#include <algorithm>
#include <stdexcept>
#include <string>
#include <vector>

#include "common/arguments.h"
#include "common/instruction_sets.h"
#include "cpu/api.h"

namespace hmlgsn {

namespace py = pybind11;

template <class Kernel, class... Arguments>
void without_gil(Kernel kernel, const Arguments&... arguments) {
  const py::gil_scoped_release released;
  kernel(arguments...);
}

class Shape {
 public:
  Shape(std::initializer_list<int64_t> sizes) : dims(sizes.size()) {
    std::copy(sizes.begin(), sizes.end(), size);
  }
  explicit Shape(const Array& array) : dims(array.dims) { std::copy_n(array.size, dims, size); }

  Shape with_last(int64_t last) const {
    Shape shape = *this;
    shape.size[dims - 1] = last;
    return shape;
  }
  bool fits(const Array& array) const {
    return array.dims == dims && std::equal(size, size + dims, array.size);
  }
  bool is_empty() const { return std::count(size, size + dims, 0) > 0; }

  int dims;
  int64_t size[Array::kMaxDims] = {};
};

enum class Type { kUint8, kInt64, kFloat16, kBfloat16, kFloat32, kFloat64, kOther };

// What must be contiguous. A tensor that is not is copied.
enum class Contiguous { kRowsOrColumns, kRows, kAll };

// What is used of torch.
class Torch {
 public:
  static Torch& get() {
    static Torch* const torch = new Torch;  // never freed, since Python may have ended by then
    return *torch;
  }

  bool is_tensor(py::handle object) const {
    return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(tensor_.ptr()));
  }
  py::handle dtype(Type type) const { return dtypes_[int(type)]; }
  int threads() const { return get_num_threads_().cast<int>(); }

  // kOther for a tensor that is not on the CPU, or has no dimensions or too many.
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

  py::object new_empty(py::handle like, const Shape& shape) const {
    py::object sizes[Array::kMaxDims];
    py::handle arguments[1 + Array::kMaxDims] = {like};
    for (int dim = 0; dim < shape.dims; ++dim) {
      arguments[1 + dim] = sizes[dim] = py::int_(shape.size[dim]);
    }
    return call(new_empty_, arguments, 1 + shape.dims);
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

  static py::object call(PyObject* method, const py::handle* arguments, size_t count) {
    PyObject* const result = PyObject_VectorcallMethod(
        method, reinterpret_cast<PyObject* const*>(arguments), count, nullptr);
    if (!result) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(result);
  }

  Type describe_slowly(py::handle tensor, Array& array) const {
    const py::tuple shape = tensor.attr("shape");
    if (!tensor.attr("is_cpu").cast<bool>() || !has_room(shape.size())) return Type::kOther;
    const py::tuple strides = tensor.attr("stride")();
    array.data = reinterpret_cast<void*>(tensor.attr("data_ptr")().cast<uintptr_t>());
    array.dims = shape.size();
    for (int dim = 0; dim < array.dims; ++dim) {
      array.size[dim] = shape[dim].cast<int64_t>();
      array.stride[dim] = strides[dim].cast<int64_t>();
    }
    const py::object dtype = tensor.attr("dtype");
    const auto is_its = [&](const py::object& known) { return known.is(dtype); };
    return Type(std::find_if(dtypes_.begin(), dtypes_.end(), is_its) - dtypes_.begin());
  }

  py::object tensor_, get_num_threads_;
  std::vector<py::object> dtypes_;
  PyObject* const new_empty_ = PyUnicode_InternFromString("new_empty");
  PyObject* const storage_offset_ = PyUnicode_InternFromString("storage_offset");
  int (*describe_)(void*, DLTensor*) = nullptr;
};

// The first floats that it reads set the call's type. Half types are computed in float32.
class Tensors {
 public:
  Tensors() { held_.reserve(16); }

  // Each gives an absent array for None.
  Array floats(py::handle tensor, Contiguous layout = Contiguous::kRows) {
    if (given_ == Type::kOther) return first(tensor, layout);
    return read(tensor, given_, layout, is_half());
  }
  Array computed(py::handle tensor) { return read(tensor, computed_type(), Contiguous::kAll); }
  Array integers(py::handle tensor, Type type = Type::kInt64) {
    return read(tensor, type, Contiguous::kAll);
  }

  Arrays all_floats(const py::sequence& tensors, Contiguous layout) {
    const py::tuple all = tensors;
    Arrays arrays;
    arrays.reserve(all.size());
    for (const py::handle tensor : all) arrays.push_back(floats(tensor, layout));
    return arrays;
  }

  // Floats that the kernels add to, and so cannot be copied.
  Array in_place(py::handle tensor) {
    Array array;
    expect(describe(tensor, array) == computed_type() && is(Contiguous::kRows, array),
           "a table of gradients must have the call's type, and contiguous rows");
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
    expect(torch_.describe(tensor, array) == type && shape.fits(array), "new_empty was replaced");
    set_contiguous_strides(array);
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
  void expect_float32() const { expect(given_ == Type::kFloat32, "a frozen layer takes float32"); }

 private:
  bool is_half() const { return given_ == Type::kFloat16 || given_ == Type::kBfloat16; }
  Type computed_type() const { return is_half() ? Type::kFloat32 : given_; }

  static bool is(Contiguous layout, const Array& array) {
    if (Shape(array).is_empty()) return true;
    if (layout == Contiguous::kRowsOrColumns && array.dims == 3 && array.stride[1] == 1)
      return true;
    int64_t stride = 1;
    for (int dim = array.dims - 1; dim >= 0; stride *= array.size[dim--]) {
      if (array.size[dim] > 1 && array.stride[dim] != stride) return false;
      if (layout != Contiguous::kAll) break;
    }
    return true;
  }

  // Torch leaves any stride on a dimension of one.
  static void set_contiguous_strides(Array& array) {
    int64_t stride = 1;
    for (int dim = array.dims - 1; dim >= 0; stride *= array.size[dim--])
      array.stride[dim] = stride;
  }

  Type describe(py::handle tensor, Array& array) {
    expect(torch_.is_tensor(tensor), "an argument is not a tensor");
    const Type type = torch_.describe(tensor, array);
    if (type != Type::kOther && !Shape(array).is_empty() &&
        !torch_.has_memory(tensor, type, array)) {
      throw std::runtime_error("a tensor has elements, but its storage is not allocated");
    }
    held_.push_back(py::reinterpret_borrow<py::object>(tensor));
    return type;
  }

  Array first(py::handle tensor, Contiguous layout) {
    Array array;
    given_ = describe(tensor, array);
    expect(given_ >= Type::kFloat16 && given_ <= Type::kFloat64, "x must be floats, on the CPU");
    array = conformed(tensor, array, layout, is_half());
    like_ = held_.back();
    return array;
  }

  Array read(py::handle tensor, Type type, Contiguous layout, bool widen = false) {
    Array array;
    if (tensor.is_none()) return array;
    expect(describe(tensor, array) == type, "a tensor has another type or device than it must");
    return conformed(tensor, array, layout, widen);
  }

  Array conformed(py::handle tensor, Array array, Contiguous layout, bool widen) {
    if (widen) return read(tensor.attr("float")(), Type::kFloat32, layout);
    if (!is(layout, array)) describe(tensor.attr("contiguous")(), array);
    if (layout == Contiguous::kAll) set_contiguous_strides(array);
    return array;
  }

  const Torch& torch_ = Torch::get();
  Type given_ = Type::kOther;
  py::handle like_;
  std::vector<py::object> held_;  // copies, and what another thread might drop during the call
};

// How many real words `lengths` counts in `words`, which are padded or unpadded.
inline int64_t count_words(const Array& words, const Array& lengths) {
  const bool padded = words.dims == 3;
  expect(padded || (words.dims == 2 && lengths.dims), "words must be padded, or have lengths");
  if (!lengths.dims) return words.size[0] * words.size[1];
  expect(lengths.dims == 1 && (!padded || lengths.size[0] == words.size[0]),
         "there must be one length for each sentence");
  int64_t count = 0;
  for (int64_t i = 0; i < lengths.size[0]; ++i) {
    const int64_t length = *lengths.at<int64_t>(i);
    expect(length >= 0 && length <= words.size[padded], "a length does not fit the words");
    count += length;
  }
  expect(padded || count == words.size[0], "the lengths do not add up to the words");
  return count;
}

// Whether all `count` values lie in 0..end.
inline bool all_below(const int64_t* values, int64_t count, int64_t end) {
  return std::all_of(values, values + count, [=](int64_t at) { return at >= 0 && at < end; });
}

// From Python's pair of values and rows.
inline WordTable read_table(Tensors& tensors, const py::tuple& pair, bool is_gradient) {
  const WordTable table{is_gradient ? tensors.in_place(pair[0]) : tensors.floats(pair[0]),
                        tensors.integers(pair[1])};
  expect(table.values.dims == 2 && table.rows.dims == 1 &&
             all_below(table.rows.at<int64_t>(), table.rows.size[0], table.values.size[0]),
         "each word must have a row in the table");
  return table;
}

}  // namespace hmlgsn
