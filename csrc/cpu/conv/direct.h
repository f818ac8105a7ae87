// The direct method. A tile's words are copied end to end, with zeros between sentences, so that
// each window is contiguous, and each width is one product of depth width * features.
#pragma once

#include <vector>

#include "cpu/conv/plan.h"
#include "cpu/gemm/gemm.h"

namespace hmlgsn::HMLGSN_ISA {

template <class T>
class DirectSums {
 public:
  DirectSums(const ConvPlan<T>& plan, const Strip& strip) : strip_(strip) {
    const int64_t features = plan.features, count = strip.lines.size();
    for (int64_t first = 0, end; first < count; first = end) {
      const FilterLine& line = strip.lines[first];
      for (end = first; end < count && strip.lines[end].width == line.width;) ++end;
      Panels<T>& panels = runs_.emplace_back(features * line.width, (end - first) * kLine<T>);
      const Buffer<T> by_feature(kLine<T> * line.width * kLine<T>);
      for (int64_t i = first; i < end; ++i) {
        for (int64_t done = 0; done < features; done += kLine<T>) {
          const int64_t depth = std::min<int64_t>(kLine<T>, features - done);
          pack_columns(plan.filter(strip.lines[i]) + done * line.width, features * line.width,
                       strip.lines[i].count, depth * line.width, by_feature.data());
          const T* next = by_feature.data();
          for (int64_t d = done; d < done + depth; ++d) {
            for (int64_t tap = 0; tap < line.width; ++tap, next += kLine<T>) {
              copy_row(next, kLine<T>, panels.line(i - first, tap * features + d));
            }
          }
        }
      }
    }
  }

  // Sets the segments' rows of `sums`, [position, strip's columns], where they have windows.
  void compute(const ConvPlan<T>& plan, const Tile& segments, const T* bias, T* sums) const {
    const int64_t features = plan.features, reach = strip_.left + strip_.right;
    const int64_t width = strip_.lines.size() * kLine<T>;
    int64_t count = 0;
    for (const Segment& segment : segments) count += segment.size();
    const Buffer<T> words((count + segments.size() * reach) * features);
    const Buffer<Row<T>> rows(count);
    T* next = words.data();
    Row<T>* row = rows.data();
    for (const Segment& segment : segments) {
      for (int64_t i = 0; i < plan.windows(strip_, segment); ++i) {
        *row++ = {next + i * features, bias, sums + (segment.row + i) * width};
      }
      for (int64_t t = segment.first - strip_.left; t < segment.end + strip_.right; ++t) {
        const T* word = t >= 0 && t < segment.length ? plan.word(segment.sentence, t) : nullptr;
        for_each_vector<T>(features, [=](Lanes at) HMLGSN_INLINE_LAMBDA {
          at.set(next, word ? at.of(word) : Vector<T>{});
        });
        next += features;
      }
    }
    count = row - rows.data();
    int64_t first = 0, left = strip_.left;
    for (const Panels<T>& panels : runs_) {
      const FilterLine& line = strip_.lines[first];
      for (int64_t i = 0; i < count; ++i) rows[i].in += (left - line.left) * features;
      Matrix<T> matrix = matrix_of(panels);
      matrix.first = first * kLine<T>;
      gemm(rows.data(), count, 1, features * line.width, matrix);
      first += panels.count(), left = line.left;
    }
  }

 private:
  const Strip& strip_;
  std::vector<Panels<T>> runs_;  // of neighbouring lines of one width: [tap, feature, filter]
};

}  // namespace hmlgsn::HMLGSN_ISA
