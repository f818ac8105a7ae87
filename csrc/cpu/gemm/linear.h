// Products with weights as torch keeps them: out = start + in . weights^T.
//
// Weights that several products will read are packed once. Otherwise a few panels at a time are
// packed just before their use, and never leave the cache; the bits are the same. Weights that
// are never packed give other bits.
#pragma once

#include <optional>

#include "cpu/gemm/dot_products.h"
#include "cpu/gemm/gemm.h"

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
  // of `first_column`'s line to `end_column`.
  void apply(int workers, const Row<T>* rows, int64_t count, int64_t first_feature, int64_t depth,
             int64_t first_column, int64_t end_column) const {
    const int64_t first_panel = first_column / kLine<T>, first = first_panel * kLine<T>;
    if (packed_) {
      Matrix<T> matrix = matrix_of(*packed_, first_feature);
      matrix.columns = end_column;
      return gemm(workers, rows, count, depth, matrix.part(first_panel, matrix.panels()));
    }
    workers = gemm_workers(workers, count, depth, end_column - first);
    parallel_parts(workers, ceil_div(end_column - first, kLine<T>), [&](int64_t p, int64_t end) {
      if (packing_ == Packing::kNever) {
        return dot_products(rows, count, depth, first + p * kLine<T>,
                            std::min(first + end * kLine<T>, end_column),
                            [&](int64_t column) { return weights_of(column) + first_feature; });
      }
      const int64_t most = count == 1 ? 4 : kNRPanels;
      const Panels<T> few(depth, most * kLine<T>);
      for (int64_t together; p < end; p += together) {
        together = next_share(end - p, most);
        for (int64_t i = 0; i < together; ++i) {
          pack(first_panel + p + i, first_feature, depth, few.line(i, 0));
        }
        Matrix<T> matrix = matrix_of(few);
        matrix.first = first + p * kLine<T>;
        matrix.columns = std::min(together * kLine<T>, end_column - matrix.first);
        gemm(rows, count, 1, depth, matrix);
      }
    });
  }

  // Writes whole lines.
  void apply(int workers, const Row<T>* rows, int64_t count) const {
    apply(workers, rows, count, 0, features_, 0, whole_lines<T>(columns()));
  }

 private:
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
