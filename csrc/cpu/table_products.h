// The three products of a table of words: table = words . weights^T, and its two gradients.
#pragma once

#include "cpu/api.h"
#include "cpu/gemm/linear.h"

namespace hmlgsn::HMLGSN_ISA {

// Calls visit(rows, count) on some hundred rows of `in` and `out` at a time.
template <class T, class Visit>
void for_each_tile(int workers, const Array& in, const Array& out, const Visit& visit) {
  constexpr int64_t kMostRows = 96;
  const int64_t count = in.size[0], tiles = ceil_div(count, kMostRows * workers) * workers;
  parallel_for(workers, tiles, [&](int64_t tile) {
    Row<T> rows[kMostRows];
    const int64_t first = count * tile / tiles, end = count * (tile + 1) / tiles;
    for (int64_t i = first; i < end; ++i) rows[i - first] = {in.at<T>(i), nullptr, out.at<T>(i)};
    visit(rows, end - first);
  });
}

template <class T>
void table_forward(int threads, const Array& words, const Array& weights, const Array& table) {
  const int64_t columns = weights.size[0], features = weights.size[1];
  const int workers = workers_for(threads, words.size[0] * columns * features);
  const Linear<T> linear({weights.at<T>()}, columns, features, Packing::kOnce, workers);
  for_each_tile<T>(workers, words, table, [&](const Row<T>* rows, int64_t count) {
    linear.apply(1, rows, count, 0, features, 0, columns);
  });
}

// Either gradient may be absent.
template <class T>
void table_backward(int threads, const Array& words, const Array& weights, const Array& grad_table,
                    const Array& grad_words, const Array& grad_weights) {
  const int64_t count = words.size[0], columns = weights.size[0], features = weights.size[1];
  const int workers = workers_for(threads, count * columns * features);
  if (grad_words.dims) {
    Panels<T> panels(columns, features);
    for (int64_t row = 0; row < columns; ++row) panels.set_row(row, weights.at<T>(row));
    for_each_tile<T>(workers, grad_table, grad_words, [&](const Row<T>* rows, int64_t together) {
      gemm(rows, together, 1, columns, matrix_of(panels));
    });
  }
  if (!grad_weights.dims) return;
  parallel_parts(workers, columns, [&](int64_t first, int64_t end) {
    // One strided line of each of these words stays in L1.
    for (int64_t done = 0, depth; done < count; done += depth) {
      depth = next_share(count - done, 256);
      Panels<T> panels(depth, features);
      for (int64_t i = 0; i < depth; ++i) panels.set_row(i, words.at<T>(done + i));
      gemm_transposed(grad_table.at<T>(done) + first, grad_table.stride[0], end - first, depth,
                      matrix_of(panels), grad_weights.at<T>(first), features, done > 0);
    }
  });
}

}  // namespace hmlgsn::HMLGSN_ISA
