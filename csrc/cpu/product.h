// The matrix product under every dense kernel: out = start + in . panels.
//
// Rows are reached through pointers, so they may be any words of any sentences, and padding is
// never touched. Each result sums over the depth in order, whatever tile it falls in; that is why
// a sentence gives the same bits in any batch.
#pragma once

#include <algorithm>

#include "panels.h"
#include "simd.h"

namespace hmlgsn::HMLGSN_ISA {

// The accumulators, one line of each panel and a broadcast must all fit in registers:
// AVX-512 has 8 x 3 + 3 + 1 of 32, AVX2 6 x 2 + 2 + 1 of 16, NEON 6 x 4 + 4 + 1 of 32.
constexpr int kPanelsPerTile = kVectorsPerLine == 1 ? 3 : 1;
constexpr int kRowsPerTile = kRegisters * 3 / 4 / (kPanelsPerTile * kVectorsPerLine) -
                             (kRegisters / kVectorsPerLine == 4);  // SSE2 needs a spare to multiply

template <class T>
struct Row {
  const T* in;
  const T* start;  // may be `out`
  T* out;
};

template <class T>
struct Panel {
  const T* lines;
  int64_t column;  // where its results go, in `start` and `out`
};

template <int Rows, int PanelCount, class T>
void multiply_tile(const Row<T>* rows, int64_t step, const Panel<T>* panels, int64_t depth) {
  constexpr int kVectors = PanelCount * kVectorsPerLine;
  Vector<T> sums[Rows][kVectors] = {};
  // The far end of the loop needs these, and has nothing to do while it waits.
  HMLGSN_UNROLL
  for (int r = 0; r < Rows; ++r) __builtin_prefetch(rows[r].out + panels[0].column, 1);
#pragma GCC unroll 2
  for (int64_t d = 0; d < depth; ++d) {
    Vector<T> weights[kVectors];
    HMLGSN_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      weights[v] =
          load(panels[v / kVectorsPerLine].lines + d * kLine<T> + v % kVectorsPerLine * kLanes<T>);
    }
    HMLGSN_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const Vector<T> value = broadcast(rows[r].in[d * step]);
      HMLGSN_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[r][v] += value * weights[v];
    }
  }
  int64_t columns[kVectors];
  HMLGSN_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    columns[v] = panels[v / kVectorsPerLine].column + v % kVectorsPerLine * kLanes<T>;
  }
  HMLGSN_UNROLL
  for (int r = 0; r < Rows; ++r) {
    const Row<T> row = rows[r];
    HMLGSN_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      store(row.out + columns[v], load(row.start + columns[v]) + sums[r][v]);
    }
  }
}

// Picks the tile of exactly `row_count` rows and `panel_count` panels.
template <int Rows, int PanelCount, class T>
HMLGSN_INLINE void multiply_any_tile(const Row<T>* rows, int row_count, int64_t step,
                                     const Panel<T>* panels, int panel_count, int64_t depth) {
  if constexpr (PanelCount > 1) {
    if (panel_count < PanelCount) {
      return multiply_any_tile<Rows, PanelCount - 1>(rows, row_count, step, panels, panel_count,
                                                     depth);
    }
  }
  if constexpr (Rows > 1) {
    if (row_count < Rows) {
      return multiply_any_tile<Rows - 1, PanelCount>(rows, row_count, step, panels, PanelCount,
                                                     depth);
    }
  }
  multiply_tile<Rows, PanelCount>(rows, step, panels, depth);
}

// A few panels at a time stay in L1, while all the rows stream past them.
template <class T, class PanelAt>
void multiply(const Row<T>* rows, int64_t row_count, int64_t step, int64_t depth,
              int64_t panel_count, const PanelAt& panel_at) {
  int64_t first = 0;
  if (row_count == 1) {  // alone, a row needs several panels to keep the multipliers busy
    constexpr int kWide = std::min(5, kRegisters * 5 / 8 / kVectorsPerLine);
    for (; first + kWide <= panel_count; first += kWide) {
      Panel<T> panels[kWide];
      for (int p = 0; p < kWide; ++p) panels[p] = panel_at(first + p);
      multiply_tile<1, kWide>(rows, step, panels, depth);
    }
  }
  for (; first < panel_count; first += kPanelsPerTile) {
    const int together = std::min<int64_t>(kPanelsPerTile, panel_count - first);
    Panel<T> panels[kPanelsPerTile] = {};
    for (int p = 0; p < together; ++p) panels[p] = panel_at(first + p);
    for (int64_t done = 0; done < row_count;) {
      // A tile of few rows waits on its own sums, so the last two share what is left.
      const int64_t left = row_count - done;
      const int count = left >= 2 * kRowsPerTile ? kRowsPerTile
                        : left > kRowsPerTile    ? (left + 1) / 2
                                                 : left;
      multiply_any_tile<kRowsPerTile, kPanelsPerTile>(rows + done, count, step, panels, together,
                                                      depth);
      done += count;
    }
  }
}

// Multiplies by rows `first` to `first + depth` of `matrix`.
template <class T>
void multiply(const Row<T>* rows, int64_t row_count, int64_t step, const Panels<T>& matrix,
              int64_t first, int64_t depth) {
  // 128 rows of 300 floats and the paper's weights share a 512 KB L2.
  constexpr int64_t kRowsInCache = 128 / kRowsPerTile * kRowsPerTile;
  // Equal passes of whole tiles, so that no short one is left to read the weights for a few rows.
  const int64_t passes = row_count / (kRowsInCache + 1) + 1;
  const int64_t pass = ceil_div(row_count, passes * kRowsPerTile) * kRowsPerTile;
  for (int64_t done = 0; done < row_count; done += pass) {
    multiply(rows + done, std::min(pass, row_count - done), step, depth, matrix.count(),
             [&](int64_t p) { return Panel<T>{matrix.line(p, first), p * kLine<T>}; });
  }
}

template <class T>
void multiply(const Row<T>* rows, int64_t row_count, int64_t step, const Panels<T>& matrix) {
  multiply(rows, row_count, step, matrix, 0, matrix.depth());
}

// sums [count, matrix.width()] += in^T . matrix, where `in` is [matrix.depth(), count] with rows
// `stride` apart. Here the strided side stays in L1, and the panels stream past it.
template <class T>
void add_transposed_product(const T* in, int64_t stride, int64_t count, const Panels<T>& matrix,
                            T* sums) {
  for (int64_t first = 0; first < count; first += kRowsPerTile) {
    const int64_t together = std::min<int64_t>(kRowsPerTile, count - first);
    Row<T> rows[kRowsPerTile];
    for (int64_t r = 0; r < together; ++r) {
      T* out = sums + (first + r) * matrix.width();
      rows[r] = {in + first + r, out, out};
    }
    multiply(rows, together, stride, matrix);
  }
}

}  // namespace hmlgsn::HMLGSN_ISA
