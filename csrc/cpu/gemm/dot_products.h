// out = start + in . weights^T, straight from weights as torch keeps them.
//
// For a few rows, packing large weights costs more than multiplying by them. Here lanes run along
// the depth, so nothing is packed, and each result pays for a horizontal sum instead.
#pragma once

#include <algorithm>

#include "cpu/gemm/gemm.h"
#include "cpu/halves.h"

namespace hmlgsn::HMLGSN_ISA {

// So many horizontal sums cost about one.
template <class T>
constexpr int kDotColumns = kPartLanes<T>;

// Each row has its sums and its values in registers, and one more holds the weights.
constexpr int kDotRows = (kRegisters - 1) / (kDotColumns<float> + 1);

// The columns from `first` to `end`, whose weights are `stride` apart.
template <int Rows, class T>
HMLGSN_INLINE void dot_tiles(const Row<T>* rows, Stored<T> weights, int64_t stride, int64_t depth,
                             int64_t first, int64_t end) {
  constexpr int kColumns = kDotColumns<T>;
  for (; first < end; first += kColumns, weights = weights + kColumns * stride) {
    Vector<T> sums[Rows][kColumns] = {};
    for_each_vector<T>(depth, [&](Lanes at) HMLGSN_INLINE_LAMBDA {
      Vector<T> values[Rows];
      HMLGSN_UNROLL
      for (int r = 0; r < Rows; ++r) values[r] = at.of(rows[r].in);
      HMLGSN_UNROLL
      for (int c = 0; c < kColumns; ++c) {
        const Vector<T> column = (weights + std::min<int64_t>(c, end - 1 - first) * stride).get(at);
        HMLGSN_UNROLL
        for (int r = 0; r < Rows; ++r) sums[r][c] += values[r] * column;
      }
    });
    HMLGSN_UNROLL
    for (int r = 0; r < Rows; ++r) {
      auto total = sums_of_lanes<T>(sums[r]);
      if (rows[r].start) total += load_up_to<kPartBytes>(rows[r].start + first, end - first);
      store_up_to(rows[r].out + first, total, end - first);
    }
  }
}

template <int Rows, class T>
__attribute__((noinline)) void dot_tiles_of_any(const Row<T>* rows, Stored<T> weights,
                                                int64_t stride, int64_t depth, int64_t first,
                                                int64_t end) {
  with_storage(weights, [=](Stored<T> known) HMLGSN_INLINE_LAMBDA {
    dot_tiles<Rows>(rows, known, stride, depth, first, end);
  });
}

// The same for any number of rows. Several tiles of them share each column while it is in L1.
template <class T>
void dot_products(const Row<T>* rows, int64_t count, Stored<T> weights, int64_t stride,
                  int64_t depth, int64_t first, int64_t end) {
  const int64_t step = count > kDotRows ? kDotColumns<T> : end - first;
  for (; first < end; first += step, weights = weights + step * stride) {
    for (int64_t row = 0, together; row < count; row += together) {
      together = next_share(count - row, kDotRows);
      with_constant<kDotRows>(together, [&](auto kRows) HMLGSN_INLINE_LAMBDA {
        dot_tiles_of_any<decltype(kRows)::value>(rows + row, weights, stride, depth, first,
                                                 std::min(first + step, end));
      });
    }
  }
}

}  // namespace hmlgsn::HMLGSN_ISA
