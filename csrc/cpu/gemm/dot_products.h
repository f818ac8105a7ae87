// out = start + in . weights^T, straight from weights as torch keeps them.
//
// For a few rows, packing large weights costs more than multiplying by them. Here lanes run along
// the depth, so nothing is packed, and each result pays for a horizontal sum instead.
#pragma once

#include <algorithm>

#include "cpu/gemm/gemm.h"

namespace hmlgsn::HMLGSN_ISA {

// So many horizontal sums cost about one.
template <class T>
constexpr int kDotColumns = kPartLanes<T>;

// Each row has its sums and its values in registers, and one more holds the weights.
constexpr int kDotRows = (kRegisters - 1) / (kDotColumns<float> + 1);

// Writes `count` columns from `first`, out of those whose weights are given.
template <int Rows, class T>
__attribute__((noinline)) void dot_tile(const Row<T>* rows, const T* const* weights, int64_t depth,
                                        int64_t first, int64_t count) {
  constexpr int kColumns = kDotColumns<T>;
  Vector<T> sums[Rows][kColumns] = {};
  for_each_vector<T>(depth, [&](Lanes at) HMLGSN_INLINE_LAMBDA {
    Vector<T> values[Rows];
    HMLGSN_UNROLL
    for (int r = 0; r < Rows; ++r) values[r] = at.of(rows[r].in);
    HMLGSN_UNROLL
    for (int c = 0; c < kColumns; ++c) {
      const Vector<T> column = at.of(weights[c]);
      HMLGSN_UNROLL
      for (int r = 0; r < Rows; ++r) sums[r][c] += values[r] * column;
    }
  });
  HMLGSN_UNROLL
  for (int r = 0; r < Rows; ++r) {
    auto total = sums_of_lanes<T>(sums[r]);
    if (rows[r].start) total += load_up_to<kPartBytes>(rows[r].start + first, count);
    store_up_to(rows[r].out + first, total, count);
  }
}

// The columns from `first` to `end`. `weights_of(column)` gives the `depth` weights of one.
template <class T, class WeightsOf>
void dot_products(const Row<T>* rows, int64_t count, int64_t depth, int64_t first, int64_t end,
                  const WeightsOf& weights_of) {
  for (; first < end; first += kDotColumns<T>) {
    const T* weights[kDotColumns<T>];
    for (int c = 0; c < kDotColumns<T>; ++c) weights[c] = weights_of(std::min(first + c, end - 1));
    for (int64_t row = 0, together; row < count; row += together) {
      together = next_share(count - row, kDotRows);
      with_constant<kDotRows>(together, [&](auto kRows) HMLGSN_INLINE_LAMBDA {
        dot_tile<decltype(kRows)::value>(rows + row, weights, depth, first, end - first);
      });
    }
  }
}

}  // namespace hmlgsn::HMLGSN_ISA
