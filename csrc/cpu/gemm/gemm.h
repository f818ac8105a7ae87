// The GEMM under every dense kernel: out = start + in . panels.
//
// It is an indirect GEMM: rows are reached through pointers, so they may be any words of any
// sentences, and padding is never touched. Each result sums over the depth in order, whatever tile
// it falls in; that is why a sentence gives the same bits in any batch.
#pragma once

#include <algorithm>

#include "common/parallel.h"
#include "common/simd.h"
#include "cpu/gemm/packing.h"
#include "cpu/gemm/tile.h"

namespace hmlgsn::HMLGSN_ISA {

// Longer sums go in parts, which bounds both their rounding error and a tile's share of the cache.
constexpr int64_t kKC = 512;

template <class T>
struct Row {
  const T* in;
  const T* start;  // may be `out`, or null for zeros
  T* out;
};

// Panels `stride` apart. Their results go to `columns` columns of `start` and `out`, from `first`,
// each panel's `out_stride` after the last's.
template <class T>
struct Matrix {
  const T* lines;
  int64_t stride, first, columns;
  int64_t out_stride = kLine<T>;
  bool in_pairs = false;  // each value of both sides is two of bfloat16, and the depth counts those

  int64_t panels() const { return ceil_div(columns, kLine<T>); }
  Matrix part(int64_t panel, int64_t end) const {
    return {lines + panel * stride,
            stride,
            first + panel * out_stride,
            std::min(columns, end * kLine<T>) - panel * kLine<T>,
            out_stride,
            in_pairs};
  }
};

template <class T>
Matrix<T> matrix_of(const Panels<T>& panels, int64_t first_row = 0, bool in_pairs = false) {
  const int64_t stride = panels.line(1, 0) - panels.line(0, 0);
  return {panels.line(0, first_row), stride, 0, panels.columns(), kLine<T>, in_pairs};
}

// Sums over the depth from `begin` to `end`. A part after the first adds to `out`.
template <class Format, int Rows, int PanelCount, class T>
__attribute__((noinline)) void float_tile(const Row<T>* rows, int64_t step, const Matrix<T>& matrix,
                                          int64_t begin, int64_t end) {
  constexpr int kVectors = PanelCount * kVectorsPerLine;
  const int64_t first = matrix.first, columns = matrix.columns, stride = matrix.stride;
  const int64_t out_stride = matrix.out_stride;
  RegisterTile<Format, Rows, kVectors> tile;
  // The far end of the loop needs these, and has nothing to do while it waits.
  HMLGSN_UNROLL
  for (int r = 0; r < Rows; ++r) {
    HMLGSN_UNROLL
    for (int p = 0; p < PanelCount; ++p)
      __builtin_prefetch(rows[r].out + first + p * out_stride, 1);
  }
  const T* lines = matrix.lines + begin * kLine<T>;
#pragma GCC unroll 2
  for (int64_t d = begin; d < end; ++d, lines += kLine<T>) {
    tile.add_products(
        [&](int r) HMLGSN_INLINE_LAMBDA { return rows[r].in[d * step]; },
        [&](int v) HMLGSN_INLINE_LAMBDA {
          return load(lines + v / kVectorsPerLine * stride + v % kVectorsPerLine * kLanes<T>);
        });
  }
  HMLGSN_UNROLL
  for (int r = 0; r < Rows; ++r) {
    T* const out = rows[r].out;
    const T* const start = begin ? out : rows[r].start;
    HMLGSN_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const bool whole = v < kVectors - kVectorsPerLine;
      const Lanes at{first + v / kVectorsPerLine * out_stride + v % kVectorsPerLine * kLanes<T>,
                     whole ? kLanes<T> : columns - v * kLanes<T>};
      at.set(out, start ? at.of(start) + tile.sums[r][v] : tile.sums[r][v]);
    }
  }
}

// Only tests take pairs on a processor with no instruction for them, so a row at a time will do.
template <class T>
__attribute__((noinline)) void portable_pairs(const Row<T>* rows, int count, int64_t step,
                                              const Matrix<T>& matrix, int64_t begin, int64_t end) {
  for (int r = 0; r < count; ++r) {
    for (int64_t p = 0; p < matrix.panels(); ++p) {
      float_tile<Bfloat16Pairs<false>, 1, 1>(rows + r, step, matrix.part(p, p + 1), begin, end);
    }
  }
}

template <int Rows, int PanelCount, class T>
HMLGSN_INLINE void microkernel(const Row<T>* rows, int64_t step, const Matrix<T>& matrix,
                               int64_t begin, int64_t end) {
  if constexpr (std::is_same_v<T, float>) {
    if (matrix.in_pairs) {
#ifdef __AVX512BW__
      if (kHasBfloat16) {
        return float_tile<Bfloat16Pairs<true>, Rows, PanelCount>(rows, step, matrix, begin, end);
      }
#endif
      return portable_pairs(rows, Rows, step, matrix, begin, end);
    }
  }
  float_tile<Floats<T>, Rows, PanelCount>(rows, step, matrix, begin, end);
}

// How many of `left` things to take next, `most` at a time. A small tile waits on its own sums, so
// the last two share what is left.
constexpr int64_t next_share(int64_t left, int64_t most) {
  return left >= 2 * most ? most : left > most ? (left + 1) / 2 : left;
}

// Calls visit(begin, end) at least once, so that a depth of 0 still sets the results.
template <class Visit>
HMLGSN_INLINE void for_each_depth_part(int64_t depth, const Visit& visit) {
  int64_t begin = 0;
  do {
    const int64_t end = begin + next_share(depth - begin, kKC);
    visit(std::exchange(begin, end), end);
  } while (begin < depth);
}

template <int MostRows, int MostPanels, class Rows, class Weights>
void macrokernel(const Rows* rows, int64_t count, int64_t step, const Weights& matrix,
                 int64_t begin, int64_t end) {
  // A few panels at a time stay in cache, while all the rows stream past them.
  for (int64_t panel = 0, panels; panel < matrix.panels(); panel += panels) {
    panels = next_share(matrix.panels() - panel, MostPanels);
    const Weights part = matrix.part(panel, panel + panels);
    for (int64_t row = 0, together; row < count; row += together) {
      together = next_share(count - row, MostRows);
      with_constant<MostPanels>(panels, [&](auto kPanels) HMLGSN_INLINE_LAMBDA {
        with_constant<MostRows>(together, [&](auto kRows) HMLGSN_INLINE_LAMBDA {
          microkernel<kRows.value, decltype(kPanels)::value>(rows + row, step, part, begin, end);
        });
      });
    }
  }
}

// Each row's `depth` values are `step` apart. integer.h has other rows and weights.
template <class Rows, class Weights>
void gemm(const Rows* rows, int64_t count, int64_t step, int64_t depth, const Weights& matrix) {
  // 128 rows of 300 floats and the paper's weights share a 512 KB L2.
  constexpr int64_t kMC = 128 / kMR * kMR;
  // Equal passes of whole tiles, so that no short one is left to read the weights for a few rows.
  const int64_t pass = count <= kMC ? count : ceil_div(count, ceil_div(count, kMC) * kMR) * kMR;
  for (int64_t done = 0; done < count; done += pass) {
    for_each_depth_part(depth, [&](int64_t begin, int64_t end) HMLGSN_INLINE_LAMBDA {
      if (count == 1) {
        macrokernel<1, kWidePanels>(rows, 1, step, matrix, begin, end);
      } else {
        macrokernel<kMR, kNRPanels>(rows + done, std::min(pass, count - done), step, matrix, begin,
                                    end);
      }
    });
  }
}

// How many of `workers` a product keeps busy. One with few rows waits on its weights instead.
inline int gemm_workers(int workers, int64_t rows, int64_t depth, int64_t columns) {
  return workers_for(workers, 4 * std::max<int64_t>(rows, 4) * depth * columns);
}

// The same, with the columns shared among threads.
template <class T>
void gemm(int workers, const Row<T>* rows, int64_t count, int64_t depth, const Matrix<T>& matrix) {
  workers = gemm_workers(workers, count, depth, matrix.columns);
  if (workers == 1) return gemm(rows, count, 1, depth, matrix);
  parallel_parts(workers, matrix.panels(), [&](int64_t first, int64_t end) {
    gemm(rows, count, 1, depth, matrix.part(first, end));
  });
}

// sums = in^T . matrix, or += if `add`. `in` is [depth, count], and `sums` [count, columns], with
// rows `in_stride` and `sum_stride` apart. The strided side stays in L1, and panels stream past it.
template <class T>
void gemm_transposed(const T* in, int64_t in_stride, int64_t count, int64_t depth,
                     const Matrix<T>& matrix, T* sums, int64_t sum_stride, bool add) {
  for (int64_t first = 0, together; first < count; first += together) {
    together = next_share(count - first, kMR);
    Row<T> rows[kMR];
    for (int64_t r = 0; r < together; ++r) {
      T* out = sums + (first + r) * sum_stride;
      rows[r] = {in + first + r, add ? out : nullptr, out};
    }
    gemm(rows, together, in_stride, depth, matrix);
  }
}

}  // namespace hmlgsn::HMLGSN_ISA
