// Products with weights as torch keeps them: out = start + in . weights^T.
//
// Weights that several products will read are packed once. Otherwise they are transposed as they
// are needed, in registers or a few panels at a time; the bits are the same. Dot products, which
// never transpose, give other bits.
#pragma once

#include <optional>

#include "cpu/gemm/dot_products.h"
#include "cpu/gemm/transposing.h"

namespace hmlgsn::HMLGSN_ISA {

enum class Packing { kOnce, kAsNeeded, kNever };

template <class T>
class Linear {
 public:
  // A matrix of [rows, features], and `lower`, if that is given, stacked below it.
  Linear(const T* upper, const T* lower, int64_t rows, int64_t features, Packing packing,
         int workers)
      : upper_(upper),
        lower_(lower),
        rows_(rows),
        columns_(lower ? 2 * rows : rows),
        features_(features),
        packing_(packing) {
    if (packing != Packing::kOnce) return;
    packed_.emplace(features, columns());
    workers = gemm_workers(workers, 1, features, columns());
    parallel_parts(workers, packed_->count(), [&](int64_t first, int64_t end) {
      for (int64_t panel = first; panel < end; ++panel) {
        pack(panel, 0, features, packed_->line(panel, 0));
      }
    });
  }

  int64_t columns() const { return columns_; }

  // Multiplies by `depth` of the features, from `first_feature`. Writes the columns from the start
  // of `first_column`'s line to `end_column`. Calls that take turns to go `backward` each start on
  // the weights that the last left in cache.
  void apply(int workers, const Row<T>* rows, int64_t count, int64_t first_feature, int64_t depth,
             int64_t first_column, int64_t end_column, bool backward = false) const {
    const int64_t first_panel = first_column / kLine<T>;
    const int64_t panels = ceil_div(end_column, kLine<T>) - first_panel;
    workers = gemm_workers(workers, count, depth, panels * kLine<T>);
    parallel_parts(workers, panels, [&](int64_t first, int64_t end) {
      constexpr int64_t kTogether = 8 * kNRPanels;
      const int64_t step = backward ? kTogether : end - first;
      for (int64_t at = first + (end - first - 1) / std::max<int64_t>(step, 1) * step;
           at >= first && at < end; at -= step) {
        const int64_t last = first_panel + std::min(at + step, end);
        multiply({rows, count, first_feature, depth}, (first_panel + at) * kLine<T>,
                 std::min(last * kLine<T>, end_column));
      }
    });
  }

  // Writes whole lines.
  void apply(int workers, const Row<T>* rows, int64_t count, bool backward) const {
    apply(workers, rows, count, 0, features_, 0, whole_lines<T>(columns()), backward);
  }

 private:
  struct Operand {
    const Row<T>* rows;
    int64_t count, first_feature, depth;
  };

  // The columns from `first`, which starts a line, to `end`.
  void multiply(const Operand& in, int64_t first, int64_t end) const {
    auto weights = [&](int64_t column) { return weights_of(column) + in.first_feature; };
    if (packed_) {
      Matrix<T> matrix = matrix_of(*packed_, in.first_feature);
      matrix.columns = end;
      return gemm(in.rows, in.count, 1, in.depth, matrix.part(first / kLine<T>, matrix.panels()));
    }
    if (packing_ == Packing::kNever) {
      return dot_products(in.rows, in.count, in.depth, first, end, weights);
    }
    const Panels<T> few(in.depth, kNRPanels * kLine<T>);
    for (int64_t panels; first < end; first += panels * kLine<T>) {
      const bool is_small = in.count > 0 && in.count <= kTransposingRows;
      panels = is_small ? 1 : next_share(ceil_div(end - first, kLine<T>), kNRPanels);
      if (is_small && first + kLine<T> <= std::min(end, first < rows_ ? rows_ : columns_)) {
        transposing_gemm(in.rows, in.count, in.depth, weights(first), features_, first);
        continue;
      }
      for (int64_t i = 0; i < panels; ++i) {
        pack(first / kLine<T> + i, in.first_feature, in.depth, few.line(i, 0));
      }
      Matrix<T> matrix = matrix_of(few);
      matrix.first = first, matrix.columns = std::min(panels * kLine<T>, end - first);
      gemm(in.rows, in.count, 1, in.depth, matrix);
    }
  }

  // Columns that only fill the last line repeat the last one.
  const T* weights_of(int64_t column) const {
    column = std::min(column, columns_ - 1);
    return column < rows_ ? upper_ + column * features_ : lower_ + (column - rows_) * features_;
  }

  void pack(int64_t panel, int64_t first_feature, int64_t depth, T* lines) const {
    const int64_t first = panel * kLine<T>, count = std::min<int64_t>(kLine<T>, columns() - first);
    const int64_t above = std::clamp<int64_t>(rows_ - first, 0, count);
    if (above > 0) {
      pack_columns(weights_of(first) + first_feature, features_, above, depth, lines);
    }
    if (above < count) {
      const T* below = weights_of(first + above) + first_feature;
      transpose_matrix(below, features_, count - above, depth, lines + above, kLine<T>,
                       kLine<T> - above);
    }
  }

  const T *upper_, *lower_;
  int64_t rows_, columns_, features_;
  Packing packing_;
  std::optional<Panels<T>> packed_;
};

}  // namespace hmlgsn::HMLGSN_ISA
