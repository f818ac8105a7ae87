// Packs the right-hand side of a matrix product into panels: [depth, one line of columns], which
// the product then reads straight through. Columns past the last are zero.
//
// Weights are packed afresh on every call, so a change to them is never missed.
#pragma once

#include <algorithm>

#include "buffer.h"
#include "simd.h"

namespace hmlgsn::HMLGSN_ISA {

// Transposes `rows` rows of `columns` values into `columns` rows of `written` values. Those past
// `rows` are zeros.
template <class T>
void transpose_matrix(const T* from, int64_t from_stride, int64_t rows, int64_t columns, T* to,
                      int64_t to_stride, int64_t written) {
  constexpr int kSide = kLanes<T>;
  for (int64_t column = 0; column < columns; column += kSide) {
    for (int64_t row = 0; row < written; row += kSide) {
      const T* in = from + row * from_stride + column;
      T* out = to + column * to_stride + row;
      auto square = [=](int64_t height, int64_t width, int64_t room) HMLGSN_INLINE_LAMBDA {
        Vector<T> values[kSide];
        HMLGSN_UNROLL
        for (int i = 0; i < kSide; ++i) {
          values[i] = i < height ? load_up_to(in + i * from_stride, width) : Vector<T>{};
        }
        transpose<T>(values);
        HMLGSN_UNROLL
        for (int i = 0; i < kSide; ++i) {
          if (i < width) store_up_to(out + i * to_stride, values[i], room);
        }
      };
      if (row + kSide <= rows && column + kSide <= columns) {
        square(kSide, kSide, kSide);
      } else {
        square(rows - row, columns - column, written - row);
      }
    }
  }
}

// One panel from `count` columns, at most a line of them, which start `stride` apart.
template <class T>
void pack_columns(const T* columns, int64_t stride, int64_t count, int64_t depth, T* lines) {
  transpose_matrix(columns, stride, count, depth, lines, kLine<T>, kLine<T>);
}

// A [depth, columns] matrix as panels side by side.
template <class T>
class Panels {
 public:
  Panels(int64_t depth, int64_t columns)
      : stride_((depth | 1) * kLine<T>), columns_(columns), values_(count() * stride_) {}

  int64_t columns() const { return columns_; }
  int64_t count() const { return ceil_div(columns_, kLine<T>); }
  T* line(int64_t panel, int64_t row) const {
    return values_.data() + panel * stride_ + row * kLine<T>;
  }

  void set_row(int64_t row, const T* values) {
    T* to = line(0, row);
    for (int64_t left = columns_; left > 0; left -= kLine<T>, values += kLine<T>, to += stride_) {
      HMLGSN_UNROLL
      for (int i = 0; i < kLine<T>; i += kLanes<T>) store(to + i, load_up_to(values + i, left - i));
    }
  }

 private:
  int64_t stride_;  // an odd number of lines, so that a row's lines spread over the cache's sets
  int64_t columns_;
  Buffer<T> values_;
};

}  // namespace hmlgsn::HMLGSN_ISA
