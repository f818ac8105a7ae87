// Toom-Cook's method, in overlap-add form: evaluate each block of words at the points, take one
// product for each point, interpolate on the narrow side, and add the blocks' overlapping ends.
#pragma once

#include <cmath>
#include <vector>

#include "cpu/conv/blocks.h"
#include "cpu/conv/word_norms.h"
#include "cpu/gemm/gemm.h"

namespace hmlgsn::HMLGSN_ISA {

template <class T>
class ToomCookSums {
 public:
  // Filters that only one tile will read are evaluated a part at a time, just before their use.
  ToomCookSums(const ConvPlan<T>& plan, const Strip& strip, bool reused)
      : plan_(plan),
        strip_(strip),
        pieces_(strip, true),
        width_(strip.lines.size() * kLine<T>),
        depth_(whole_lines<T>(ceil_div(plan.features, ceil_div(plan.features, kMostFeatures)))),
        reused_(reused),
        filters_(plan, strip, pieces_, reused ? plan.features : depth_),
        filter_norms_(Buffer<T>::zeros(width_)) {
    if (!reused) return;
    filters_.evaluate_filters(0, plan.features, filter_norms_.data());
    take_roots();
  }

  // Known once `compute` has run: each filter's norm, and whether all are small enough.
  const T* filter_norms() const { return filter_norms_.data(); }
  bool filters_are_safe() const { return safe_; }

  // Sets the segments' rows of `sums`, [position, strip's columns].
  // If the filters are `reused` it changes nothing here, and `words` may be another call's plan.
  void compute(const ConvPlan<T>& words, const Tile& segments, const T* bias, T* sums) {
    const WordBlocks blocks(words, segments, kBlockWords, true,
                            [&](const Segment& segment) { return words_under(segment, strip_); });
    for (const Segment& segment : segments) {
      for (int64_t t = 0; t < segment.size(); ++t) {
        copy_row(bias, width_, sums + (segment.row + t) * width_);
      }
    }
    const int64_t stride = odd_lines<T>(pieces_.panels() * kLine<T>);
    const Buffer<T> products((blocks.size() + kBlocksTogether) * stride);
    if (!reused_ && blocks.size() <= kBlocksTogether * kRegisters / 16) {
      multiply_few(blocks, products.data(), stride);
    } else {
      multiply_at_points(words, blocks, products.data(), stride);
    }
    if (!reused_) take_roots();

    // Positions outside the segment go to a spare row.
    const auto spare = Buffer<T>::zeros(width_);
    const int64_t reach = strip_.left + strip_.right + kBlockWords;
    const Buffer<T*> rows(reach);
    for (int64_t b = 0; b < blocks.size(); ++b) {
      const WordBlock& block = blocks.all[b];
      const Segment& segment = *block.segment;
      for (int64_t i = 0, t = block.first - strip_.right - segment.first; i < reach; ++i, ++t) {
        rows[i] = t >= 0 && t < segment.size() ? sums + (segment.row + t) * width_ : spare.data();
      }
      add_block(block.words, &products[b * stride], &rows[strip_.right]);
    }
  }

 private:
  void take_roots() {
    for (int64_t i = 0; i < width_; ++i) {
      safe_ &= filter_norms_[i] < kLargestSquare<T>;
      filter_norms_[i] = std::sqrt(filter_norms_[i]);
    }
  }

  void multiply_at_points(const ConvPlan<T>& words, const WordBlocks& blocks, T* products,
                          int64_t stride) {
    const int64_t word_stride = odd_lines<T>(depth_);
    const int64_t point_stride = odd_lines<T>(blocks.size() * word_stride);
    const Buffer<T> values(kPoints * point_stride);  // [point, block, feature]
    const Buffer<Row<T>> rows(blocks.size());
    for (int64_t done = 0; done < plan_.features; done += depth_) {
      const int64_t depth = std::min(depth_, plan_.features - done);
      if (!reused_) filters_.evaluate_filters(done, depth, filter_norms_.data());
      evaluate_blocks(words, blocks, pieces_, done, depth, values.data(), word_stride,
                      point_stride);
      const Matrix<T> matrix = matrix_of(filters_.panels, reused_ ? done : 0);
      for (int64_t point = 0; point < kPoints; ++point) {
        blocks.for_each_run(pieces_, point, [&](int64_t first, int64_t end, int64_t count) {
          for (int64_t b = first; b < end; ++b) {
            T* out = products + b * stride;
            rows[b] = {&values[point * point_stride + b * word_stride], done ? out : nullptr, out};
          }
          const int64_t panel = pieces_.first_panel[point];
          gemm(&rows[first], end - first, 1, depth, matrix.part(panel, panel + count));
        });
      }
    }
  }

  void multiply_few(const WordBlocks& blocks, T* products, int64_t stride) {
    const int64_t room = ceil_div(blocks.size(), kBlocksTogether) * kBlocksTogether;
    const auto values = Buffer<T>::zeros(room * kPoints * kMostFeatures);
    const auto part = Buffer<T>::zeros(room * stride);
    for (int64_t done = 0; done < plan_.features; done += depth_) {
      const int64_t depth = std::min(depth_, plan_.features - done);
      evaluate_blocks(plan_, blocks, pieces_, done, depth, values.data(), kPoints * kMostFeatures,
                      kMostFeatures);
      filters_.multiply_filters(
          done, depth, filter_norms_.data(),
          {blocks.size(), values.data(), done ? part.data() : products, stride});
      if (done) add_row(part.data(), blocks.size() * stride, products);
    }
  }

  // `rows[i]` is the row of sums at i positions after the block's first word.
  void add_block(int64_t words, const T* products, T* const* rows) const {
    for (size_t i = 0; i < pieces_.all.size(); ++i) {
      const Piece& piece = pieces_.all[i];
      with_constant<kPoints>(words + piece.taps - 1, [&](auto kUsed) HMLGSN_INLINE_LAMBDA {
        for (int64_t v = 0; v < kLine<T>; v += kLanes<T>) {
          Vector<T> values[kUsed.value], terms[kUsed.value];
          HMLGSN_UNROLL
          for (int p = 0; p < kUsed.value; ++p) {
            values[p] = load(products + (pieces_.first_panel[p] + i) * kLine<T> + v);
          }
          interpolate<kUsed.value, T>(values, terms);
          const int64_t column = piece.line * kLine<T> + v;
          T* const* shifted = rows + piece.shift;
          HMLGSN_UNROLL
          for (int q = 0; q < kUsed.value; ++q) {
            store(shifted[q] + column, load(shifted[q] + column) + terms[q]);
          }
        }
      });
    }
  }

  const ConvPlan<T>& plan_;
  const Strip& strip_;
  const Pieces pieces_;
  const int64_t width_, depth_;
  const bool reused_;
  FilterValues<T> filters_;
  const Buffer<T> filter_norms_;
  bool safe_ = true;
};

}  // namespace hmlgsn::HMLGSN_ISA
