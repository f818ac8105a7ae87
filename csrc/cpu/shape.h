// The shape that an array must have, and the strides that it may have.
#pragma once

#include <algorithm>
#include <functional>
#include <numeric>
#include <string>

#include "common/arguments.h"
#include "cpu/api.h"

namespace hmlgsn {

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
  int64_t count() const {
    return std::accumulate(size, size + dims, int64_t{1}, std::multiplies());
  }
  bool is_empty() const { return std::count(size, size + dims, 0) > 0; }

  // Of contiguous values at `data`.
  Array array(void* data, Storage storage = Storage::kComputed) const {
    Array array{data, dims, {}, {}, storage};
    for (int64_t dim = dims - 1, stride = 1; dim >= 0; stride *= size[dim--]) {
      array.size[dim] = size[dim], array.stride[dim] = stride;
    }
    return array;
  }

  int dims;
  int64_t size[Array::kMaxDims] = {};
};

inline std::string text_of(const Shape& shape) { return shape_text(shape.size, shape.dims); }
inline std::string text_of(const Array& array) { return shape_text(array.size, array.dims); }

inline void expect_shape(const Name& name, const Array& array, const Shape& shape) {
  expect(shape.fits(array), name, " has shape ", array, ", but must be ", shape);
}

// What must be contiguous.
enum class Contiguous { kNothing, kRowsOrColumns, kRows, kAll };

// Torch leaves any stride on a dimension of one.
inline bool is_contiguous(const Array& array, Contiguous part = Contiguous::kAll) {
  if (part == Contiguous::kNothing || Shape(array).is_empty()) return true;
  if (part == Contiguous::kRowsOrColumns && array.dims == 3 && array.stride[1] == 1) return true;
  int64_t stride = 1;
  for (int dim = array.dims - 1; dim >= 0; stride *= array.size[dim--]) {
    if (array.size[dim] > 1 && array.stride[dim] != stride) return false;
    if (part != Contiguous::kAll) break;
  }
  return true;
}

}  // namespace hmlgsn
