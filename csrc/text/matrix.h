// Weights packed once, and their product with a few rows, in either arithmetic.
//
// Columns go in blocks of three vectors, which for a GRU are the three gates of the same units. A
// block is [depth, its sums], read straight through. Each result sums over the depth in order, so
// it has the same bits whichever rows are beside it.
#pragma once

#include <cmath>
#include <vector>

#include "common/simd.h"

namespace hmlgsn::HMLGSN_ISA {

constexpr int kGates = 3;

constexpr int64_t round_up(int64_t count, int64_t step) { return ceil_div(count, step) * step; }

// Room for whole vectors, from any line.
template <class T>
Buffer<T> zero_lines(int64_t count) {
  return Buffer<T>::zeros(whole_lines<T>(count));
}

// Where a column's weights are, and what they and its bias are multiplied by. By default, zeros.
struct Column {
  const float* weights = nullptr;
  int64_t stride = 1;
  float bias = 0, scale = 1;
};

template <class Arithmetic>
class Matrix {
  using Value = typename Arithmetic::Value;
  using Sum = typename Arithmetic::Sum;
  // One multiplication takes this many values of the depth, and one result this many sums.
  static constexpr int kKR = sizeof(Sum) / sizeof(Value);
  static constexpr int kSums = kGates * kKR;

 public:
  static constexpr int kBlock = kGates * kLanes<Value>;
  // The sums take three quarters of the registers.
  static constexpr int kMR = kRegisters * 3 / 4 / kSums;

  Matrix(const std::vector<Column>& columns, int64_t depth)
      : blocks_(ceil_div(columns.size(), kBlock)),
        depth_(round_up(depth, kKR)),
        weights_(zero_lines<Value>(blocks_ * depth_ * kBlock)),
        biases_(zero_lines<Sum>(blocks_ * kBlock)) {
    for (size_t c = 0; c < columns.size(); ++c) {
      const Column& column = columns[c];
      const int64_t block = c / kBlock, gate = c % kBlock / kLanes<Value>, lane = c % kLanes<Value>;
      const int64_t sum = (gate * kKR + lane % kKR) * kLanes<Sum> + lane / kKR;
      biases_.data()[block * kBlock + sum] = Arithmetic::bias(column.bias * column.scale);
      Value* to = weights_.data() + block * depth_ * kBlock + sum * kKR;
      for (int64_t d = 0; column.weights && d < depth; ++d) {
        finite_ &= std::isfinite(column.weights[d * column.stride]);
        to[(d - d % kKR) * kBlock + d % kKR] =
            Arithmetic::weight(column.weights[d * column.stride] * column.scale);
      }
    }
  }

  int64_t blocks() const { return blocks_; }

  // One block of results for each row, `stride` apart. Rows are read up to an even depth.
  // `zeros` says that they hold nothing else.
  void multiply(int64_t block, const Value* const* rows, int64_t count, Value* out, int64_t stride,
                bool zeros = false) const {
    const int64_t depth = zeros && finite_ ? 0 : depth_;
    for (int64_t first = 0; first < count; first += kMR) {
      with_constant<kMR>(count - first, [&](auto kRows) HMLGSN_INLINE_LAMBDA {
        tile<decltype(kRows)::value>(block, depth, rows + first, out + first * stride, stride);
      });
    }
  }

 private:
  template <int Rows>
  __attribute__((noinline)) void tile(int64_t block, int64_t depth, const Value* const* rows,
                                      Value* out, int64_t stride) const {
    Vector<Sum> sums[Rows][kSums];
    HMLGSN_UNROLL
    for (int i = 0; i < Rows * kSums; ++i) {
      sums[i / kSums][i % kSums] = load(biases_.data() + block * kBlock + i % kSums * kLanes<Sum>);
    }
    const Value* weights = weights_.data() + block * depth_ * kBlock;
    for (int64_t d = 0; d < depth; d += kKR, weights += kKR * kBlock) {
      // Whichever of rows and weights are fewer stay in registers while the others pass.
      HMLGSN_UNROLL
      for (int i = 0; i < Rows * kSums; ++i) {
        const int r = Rows < kSums ? i % Rows : i / kSums, s = Rows < kSums ? i / Rows : i % kSums;
        sums[r][s] =
            Arithmetic::multiply_add(sums[r][s], rows[r] + d, load(weights + s * kLanes<Value>));
      }
    }
    HMLGSN_UNROLL
    for (int i = 0; i < Rows * kGates; ++i) {
      const int r = i / kGates, gate = i % kGates;
      store(out + r * stride + gate * kLanes<Value>,
            Arithmetic::result(sums[r][gate * kKR], sums[r][gate * kKR + kKR - 1]));
    }
  }

  int64_t blocks_, depth_;
  bool finite_ = true;
  Buffer<Value> weights_;
  Buffer<Sum> biases_;
};

}  // namespace hmlgsn::HMLGSN_ISA
