// The GEMM of a few rows by weights as torch keeps them, with the bits that packed weights give.
//
// Weights are transposed in registers on their way to the multiplier. That keeps up with memory, so
// for weights beyond L2 it saves all the time that packing takes.
#pragma once

#include "cpu/gemm/gemm.h"

namespace hmlgsn::HMLGSN_ISA {

// Each has its sums in a register, and a pointer in another.
constexpr int kTransposingRows = kRegisters * 3 / 8;

// One vector of columns, from `column`, over the depth from `begin` to `end`.
template <int Rows, class T>
__attribute__((noinline)) void transposing_microkernel(const Row<T>* rows, const T* weights,
                                                       int64_t stride, int64_t column,
                                                       int64_t begin, int64_t end) {
  constexpr int kPart = kPartLanes<T>;
  Vector<T> sums[Rows] = {};
  auto add = [&](int64_t d, Vector<T> values) HMLGSN_INLINE_LAMBDA {
    HMLGSN_UNROLL
    for (int r = 0; r < Rows; ++r) sums[r] += broadcast(rows[r].in[d]) * values;
  };
  int64_t d = begin;
  // The next columns' weights are fetched in order, which these many strided reads are not.
  for (const T* ahead = weights + (stride + begin) * kLanes<T>; d + kPart <= end; d += kPart) {
    prefetch(std::exchange(ahead, ahead + kPart * kLanes<T>), kPart * kLanes<T>);
    Vector<T> values[kPart];
    HMLGSN_UNROLL
    for (int i = 0; i < kPart; ++i)
      values[i] = load_parts(weights + i * stride + d, kPart * stride);
    transpose_parts<T>(values);
    HMLGSN_UNROLL
    for (int i = 0; i < kPart; ++i) add(d + i, values[i]);
  }
  for (; d < end; ++d) {
    T values[kLanes<T>];
    for (int lane = 0; lane < kLanes<T>; ++lane) values[lane] = weights[lane * stride + d];
    add(d, load(values));
  }
  HMLGSN_UNROLL
  for (int r = 0; r < Rows; ++r) {
    const T* const start = begin ? rows[r].out : rows[r].start;
    store(rows[r].out + column, start ? load(start + column) + sums[r] : sums[r]);
  }
}

// One whole line of columns, from `first`, for up to kTransposingRows rows. Their weights are
// `stride` apart.
template <class T>
void transposing_gemm(const Row<T>* rows, int64_t count, int64_t depth, const T* weights,
                      int64_t stride, int64_t first) {
  with_constant<kTransposingRows>(count, [&](auto kRows) HMLGSN_INLINE_LAMBDA {
    for (int lane = 0; lane < kLine<T>; lane += kLanes<T>) {
      for_each_depth_part(depth, [&](int64_t begin, int64_t end) HMLGSN_INLINE_LAMBDA {
        transposing_microkernel<kRows.value>(rows, weights + lane * stride, stride, first + lane,
                                             begin, end);
      });
    }
  });
}

}  // namespace hmlgsn::HMLGSN_ISA
