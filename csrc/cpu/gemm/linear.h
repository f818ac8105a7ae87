// Products with weights as torch keeps them: out = start + in . weights^T.
//
// Weights that several products will read are packed once. Otherwise they are transposed as they
// are needed, in registers or a few panels at a time; the bits are the same. Dot products, which
// never transpose, give other bits, and are never in bfloat16.
#pragma once

#include <optional>

#include "cpu/gemm/dot_products.h"
#include "cpu/gemm/integer.h"
#include "cpu/gemm/staging.h"
#include "cpu/gemm/transposing.h"

namespace hmlgsn::HMLGSN_ISA {

// kForGood is kOnce for frozen weights.
enum class Packing { kForGood, kOnce, kAsNeeded, kNever };

// A matrix of [rows, features], and `lower`, if that is given, stacked below it. With fewer `bits`
// than its type, it holds whole numbers, and each row has a scale.
template <class T>
struct Stacked {
  int64_t rows, features;
  Stored<T> upper, lower = {};
  int bits = 0;
  const T *upper_scales = nullptr, *lower_scales = nullptr, *balance = nullptr;
  bool in_bfloat16 = false;  // its products round both sides so
};

template <class T>
class Linear : Stacked<T> {
  using Stacked<T>::rows, Stacked<T>::features, Stacked<T>::upper, Stacked<T>::lower;

 public:
  // Once they are packed, it no longer reads `weights` afterwards.
  Linear(const Stacked<T>& weights, Packing packing, int workers)
      : Stacked<T>(weights),
        columns_(lower ? 2 * rows : rows),
        packing_(packing),
        in_pairs_(weights.in_bfloat16 && packing != Packing::kNever) {
    if (packing > Packing::kOnce) return;
    if constexpr (std::is_same_v<T, float>) {
      if (weights.bits) {
        integers_.emplace(weights.bits, features, columns_, weights.balance, [&](int64_t at) {
          const T scale = at < rows ? weights.upper_scales[at] : weights.lower_scales[at - rows];
          return std::pair(weights_of(at).computed(), scale);
        });
        return;
      }
    }
    const Depth all{0, features, in_pairs_};
    packed_.emplace(all.size(), columns_,
                    packing == Packing::kForGood ? Lifetime::kLasting : Lifetime::kCall);
    workers = gemm_workers(workers, 1, features, columns_);
    parallel_parts(workers, packed_->count(), [&](int64_t first, int64_t end) {
      for (int64_t panel = first; panel < end; ++panel) {
        pack(panel, all, packed_->line(panel, 0));
      }
    });
  }

  // At most one of these is not null.
  const Panels<T>* panels() const { return packed_ ? &*packed_ : nullptr; }
  const IntegerWeights* integers() const { return integers_ ? &*integers_ : nullptr; }

  // Gives back `count` of the rows.
  void unpack(int64_t first, int64_t count, T* to) const {
    for (int64_t at = first; at < first + count; ++at) {
      for (int64_t d = 0; d < features; ++d) {
        *to++ = integers_ ? integers_->at(at, d)
                : packed_ ? packed_->line(at / kLine<T>, d)[at % kLine<T>]
                          : weights_of(at).computed()[d];
      }
    }
  }

  // Multiplies by `depth` of the features, from `first_feature`. Writes the columns from the start
  // of `first_column`'s line to `end_column`. Calls that take turns to go `backward` each start on
  // the weights that the last left in cache. The rows' `in` point at values in `storage`.
  void apply(int workers, const Row<T>* given, int64_t count, int64_t first_feature, int64_t depth,
             int64_t first_column, int64_t end_column, bool backward = false,
             Storage storage = Storage::kComputed) const {
    const Depth some{first_feature, depth, in_pairs_};
    const StagedRows<T> staged(given, count, storage, some);
    Operand in{staged.data(), count, some};
    if constexpr (std::is_same_v<T, float>) {
      if (integers_) {
        in.quantised.emplace(in.rows, count, depth, first_feature % 2,
                             integers_->balance(first_feature));
      }
    }
    const int64_t first_panel = first_column / kLine<T>;
    const int64_t panels = ceil_div(end_column, kLine<T>) - first_panel;
    auto of_panels = [&](int64_t first, int64_t end) {
      multiply(in, (first_panel + first) * kLine<T>,
               std::min((first_panel + end) * kLine<T>, end_column));
    };
    workers = gemm_workers(workers, count, depth, panels * kLine<T>);
    parallel_parts(workers, panels, [&](int64_t first, int64_t end) {
      const int64_t together = backward ? 8 * kNRPanels : end - first;
      for (; end > first; end -= together) of_panels(std::max(first, end - together), end);
    });
  }

  // May write whole lines.
  void apply(int workers, const Row<T>* given, int64_t count, bool backward) const {
    apply(workers, given, count, 0, features, 0, whole_lines<T>(columns_), backward);
  }

 private:
  struct Operand {
    const Row<T>* rows;
    int64_t count;
    Depth depth;
    std::optional<QuantisedRows> quantised = {};
  };

  // The columns from `first`, which starts a line, to `end`.
  void multiply(const Operand& in, int64_t first, int64_t end) const {
    const Depth depth = in.depth;
    if constexpr (std::is_same_v<T, float>) {
      if (integers_) {
        return integers_->multiply(*in.quantised, in.rows, in.count, depth.first_feature,
                                   depth.features, first, end);
      }
    }
    if (packed_) {
      Matrix<T> matrix = matrix_of(*packed_, depth.first(), in_pairs_);
      matrix.columns = end;
      return gemm(in.rows, in.count, 1, depth.size(),
                  matrix.part(first / kLine<T>, matrix.panels()));
    }
    auto weights = [&](int64_t column) { return weights_of(column) + depth.first_feature; };
    if (packing_ == Packing::kNever) {
      for (const int64_t stop : {std::min(end, rows), std::min(end, columns_)}) {
        dot_products(in.rows, in.count, weights(first), features, depth.features, first, stop);
        first = std::max(first, stop);
      }
      return;
    }
    if (in.count > 0 && in.count <= kTransposingRows && rows >= kLanes<T> && !is_staged()) {
      const TransposingGemm<T> product(in.rows, in.count, depth.features);
      for (int64_t top = 0; top < std::min(end, columns_); top += rows) {
        product.multiply(weights(top).computed(), features, std::max<int64_t>(first - top, 0),
                         std::min(end - top, rows), top);
      }
      return;
    }
    const Panels<T> few(depth.size(), kNRPanels * kLine<T>);
    for (int64_t panels; first < end; first += panels * kLine<T>) {
      panels = next_share(ceil_div(end - first, kLine<T>), kNRPanels);
      for (int64_t i = 0; i < panels; ++i) pack(first / kLine<T> + i, depth, few.line(i, 0));
      Matrix<T> matrix = matrix_of(few, 0, in_pairs_);
      matrix.first = first, matrix.columns = std::min(panels * kLine<T>, end - first);
      gemm(in.rows, in.count, 1, depth.size(), matrix);
    }
  }

  bool is_staged() const { return in_pairs_ || upper.is_half() || lower.is_half(); }

  Stored<T> weights_of(int64_t column) const {
    return column < rows || !lower ? upper + column * features : lower + (column - rows) * features;
  }

  void pack(int64_t panel, Depth depth, T* lines) const {
    const int64_t first = panel * kLine<T>, count = std::min<int64_t>(kLine<T>, columns_ - first);
    auto weights = [&](int64_t i) { return weights_of(first + i) + depth.first_feature; };
    if (is_staged()) {
      const int64_t stride = odd_lines<T>(depth.size());
      const Buffer<T> staged(kLine<T> * stride);
      for (int64_t i = 0; i < count; ++i) stage_row(weights(i), depth, &staged[i * stride]);
      return pack_columns(staged.data(), stride, count, depth.size(), lines);
    }
    const int64_t above = std::clamp<int64_t>(rows - first, 0, count);
    if (above > 0) pack_columns(weights(0).computed(), features, above, depth.features, lines);
    if (above < count) {
      transpose_matrix(weights(above).computed(), features, count - above, depth.features,
                       lines + above, kLine<T>, kLine<T> - above);
    }
  }

  int64_t columns_;
  Packing packing_;
  bool in_pairs_;
  std::optional<Panels<T>> packed_;
  std::optional<IntegerWeights> integers_;
};

}  // namespace hmlgsn::HMLGSN_ISA
