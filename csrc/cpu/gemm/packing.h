// Packs the right-hand side of a matrix product into panels: [depth, one line of columns], which
// the product then reads straight through. Columns past the last are zero.
//
// Weights that are not frozen are packed afresh on every call, so a change to them is never missed.
#pragma once

#include <algorithm>

#include "common/simd.h"

namespace hmlgsn::HMLGSN_ISA {

// `Columns` vectors from a vector's worth of rows. The loads do half of the work. Not inlined, or
// the compiler keeps a pointer for every row, and spills them.
template <int Columns, class T>
__attribute__((noinline)) void transpose_block(const T* from, int64_t from_stride, T* to,
                                               int64_t to_stride) {
  constexpr int kPart = kPartLanes<T>;
  HMLGSN_UNROLL
  for (int first = 0; first < Columns; first += kPart) {
    Vector<T> values[kPart];
    HMLGSN_UNROLL
    for (int i = 0; i < kPart; ++i)
      values[i] = load_parts(from + i * from_stride + first, kPart * from_stride);
    transpose_parts<T>(values);
    HMLGSN_UNROLL
    for (int i = 0; i < kPart; ++i, to += to_stride) store(to, values[i]);
  }
}

// Transposes `rows` rows of `columns` values into `columns` rows of `written` values. Those past
// `rows` are zeros.
template <class T>
void transpose_matrix(const T* from, int64_t from_stride, int64_t rows, int64_t columns, T* to,
                      int64_t to_stride, int64_t written) {
  constexpr int kHeight = kLanes<T>, kWidth = kLine<T>;
  for (int64_t next = 0; next < columns; next += kWidth) {
    // The last block overlaps the one before, which is quicker than an edge.
    const int64_t column = std::max<int64_t>(std::min(next, columns - kWidth), 0);
    for (int64_t row = 0; row < written; row += kHeight) {
      const T* in = from + row * from_stride + column;
      T* out = to + column * to_stride + row;
      if (row + kHeight <= rows && column + kWidth <= columns) {
        transpose_block<kWidth>(in, from_stride, out, to_stride);
        continue;
      }
      alignas(kLineBytes) T edge[kHeight * kWidth], turned[kWidth * kHeight];
      for (int i = 0; i < kHeight; ++i) {
        for (int j = 0; j < kWidth; j += kLanes<T>) {
          const int64_t count = row + i < rows ? columns - column - j : 0;
          store(edge + i * kWidth + j,
                count > 0 ? load_up_to(in + i * from_stride + j, count) : Vector<T>{});
        }
      }
      transpose_block<kWidth>(edge, kWidth, turned, kHeight);
      for (int64_t j = 0; j < std::min<int64_t>(kWidth, columns - column); ++j) {
        store_up_to(out + j * to_stride, load(turned + j * kHeight), written - row);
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
  Panels(int64_t depth, int64_t columns, Lifetime lifetime = Lifetime::kCall)
      : stride_((depth | 1) * kLine<T>), columns_(columns), values_(count() * stride_, lifetime) {}

  int64_t columns() const { return columns_; }
  int64_t count() const { return ceil_div(columns_, kLine<T>); }
  T* line(int64_t panel, int64_t row) const {
    return values_.data() + panel * stride_ + row * kLine<T>;
  }

 private:
  int64_t stride_;  // an odd number of lines, so that a row's lines spread over the cache's sets
  int64_t columns_;
  Buffer<T> values_;
};

}  // namespace hmlgsn::HMLGSN_ISA
