// Packs the right-hand side of a matrix product into panels: [depth, one line of columns], which
// the product then reads straight through. Columns past the last are zero.
//
// Weights are packed afresh on every call, so a change to them is never missed.
#pragma once

#include <algorithm>
#include <type_traits>

#include "buffer.h"
#include "simd.h"

namespace hmlgsn::HMLGSN_ISA {

// One panel from up to a line of columns, each `depth` values `step` apart; null is a column of
// zeros. `next_line()` says where each line goes. Returns whether every value was finite.
template <class T, class NextLine>
bool pack_columns(const T* const* columns, int64_t step, int64_t depth, NextLine next_line) {
  int64_t done = 0;
  T poison = 0;  // stays zero unless it meets NaN or infinity
  if constexpr (std::is_same_v<T, float>) {
    if (step == 1) {
      using Quad = VectorOf<float, 16>::Type;
      Quad poisons[4] = {};
      for (; done + 4 <= depth; done += 4) {
        float* const lines[4] = {next_line(), next_line(), next_line(), next_line()};
        HMLGSN_UNROLL
        for (int c = 0; c < kLine<float>; c += 4) {
          Quad in[4];
          HMLGSN_UNROLL
          for (int i = 0; i < 4; ++i) {
            in[i] = columns[c + i] ? load<16>(columns[c + i] + done) : Quad{};
            poisons[i] += in[i] * 0.0f;
          }
          const Quad low01 = {in[0][0], in[1][0], in[0][1], in[1][1]};
          const Quad low23 = {in[2][0], in[3][0], in[2][1], in[3][1]};
          const Quad high01 = {in[0][2], in[1][2], in[0][3], in[1][3]};
          const Quad high23 = {in[2][2], in[3][2], in[2][3], in[3][3]};
          store(lines[0] + c, Quad{low01[0], low01[1], low23[0], low23[1]});
          store(lines[1] + c, Quad{low01[2], low01[3], low23[2], low23[3]});
          store(lines[2] + c, Quad{high01[0], high01[1], high23[0], high23[1]});
          store(lines[3] + c, Quad{high01[2], high01[3], high23[2], high23[3]});
        }
      }
      const Quad all = poisons[0] + poisons[1] + poisons[2] + poisons[3];
      poison = all[0] + all[1] + all[2] + all[3];
    }
  }
  for (; done < depth; ++done) {
    T* line = next_line();
    for (int c = 0; c < kLine<T>; ++c) {
      line[c] = columns[c] ? columns[c][done * step] : 0;
      poison += line[c] * 0;
    }
  }
  return poison == 0;
}

template <class T>
struct Strided {
  const T* data;
  int64_t step;
};

// A [depth, columns] matrix as panels side by side.
template <class T>
class Panels {
 public:
  Panels(int64_t depth, int64_t columns)
      : depth_(depth), columns_(columns), values_(depth * whole_lines<T>(columns)) {}

  int64_t depth() const { return depth_; }
  int64_t count() const { return ceil_div(columns_, kLine<T>); }
  int64_t width() const { return whole_lines<T>(columns_); }
  T* line(int64_t panel, int64_t row) const {
    return values_.data() + (panel * depth_ + row) * kLine<T>;
  }

  // Fills the matrix from `column_at(c)`, a Strided. Returns whether every value was finite.
  template <class ColumnAt>
  bool set_columns(const ColumnAt& column_at) {
    bool finite = true;
    for (int64_t panel = 0; panel < count(); ++panel) finite &= set_panel(panel, column_at);
    return finite;
  }

  // Fills one row from `columns` contiguous values, or with zeros from null.
  void set_row(int64_t row, const T* values) {
    const int64_t full = values ? columns_ / kLine<T> : 0;
    for (int64_t panel = 0; panel < full; ++panel) {
      std::memcpy(line(panel, row), values + panel * kLine<T>, kLineBytes);
    }
    for (int64_t panel = full; panel < count(); ++panel)
      std::memset(line(panel, row), 0, kLineBytes);
    if (values && full < count()) {
      std::copy(values + full * kLine<T>, values + columns_, line(full, row));
    }
  }

  void set_row(int64_t row, const T* values, int64_t step) {
    if (step == 1 || !values) return set_row(row, values);
    std::memset(line(count() - 1, row), 0, kLineBytes);
    for (int64_t c = 0; c < columns_; ++c) at(row, c) = values[c * step];
  }

  T& at(uint64_t row, uint64_t column) const {
    return line(column / kLine<T>, row)[column % kLine<T>];
  }

 private:
  template <class ColumnAt>
  bool set_panel(int64_t panel, const ColumnAt& column_at) {
    const int64_t first = panel * kLine<T>, present = std::min<int64_t>(kLine<T>, columns_ - first);
    const T* columns[kLine<T>] = {};
    const int64_t step = column_at(first).step;
    bool one_step = true;
    for (int64_t c = 0; c < present; ++c) {
      const Strided<T> column = column_at(first + c);
      columns[c] = column.data;
      one_step &= column.step == step;
    }
    Buffer<T> gathered(one_step ? 0 : present * depth_);
    for (int64_t c = 0; c < present && !one_step; ++c) {
      copy_strided(columns[c], column_at(first + c).step, depth_, &gathered[c * depth_]);
      columns[c] = &gathered[c * depth_];
    }
    auto next_line = [this, panel, row = int64_t{0}]() mutable { return line(panel, row++); };
    return pack_columns(columns, one_step ? step : 1, depth_, next_line);
  }

  int64_t depth_, columns_;
  Buffer<T> values_;
};

// Row `row` of a two-dimensional array.
template <class T>
Strided<T> row_of(const Array& matrix, int64_t row) {
  return {static_cast<const T*>(matrix.data) + row * matrix.stride[0], matrix.stride[1]};
}

template <class T>
void copy_vector(const Array& vector, T* to) {
  copy_strided(static_cast<const T*>(vector.data), vector.stride[0], vector.size[0], to);
}

}  // namespace hmlgsn::HMLGSN_ISA
