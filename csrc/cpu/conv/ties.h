// Toom-Cook rounds differently at each place in a block, so sums that should tie come out a little
// apart, and a sum that should be zero comes out on one side of a ReLU. Wherever its error could
// decide such a comparison, the sums are computed again, directly and in double precision.
// On random data that is about one sum in ten thousand.
#pragma once

#include <limits>
#include <vector>

#include "cpu/conv/toom_cook.h"

namespace hmlgsn::HMLGSN_ISA {

template <class T>
class NearTies {
 public:
  NearTies(const ConvPlan<T>& plan, const Strip& strip, const T* bias, const T* filter_norms)
      : plan_(plan),
        strip_(strip),
        width_(strip.lines.size() * kLine<T>),
        bias_(bias),
        filter_norms_(filter_norms) {}

  // Two sums nearer than this might be in either order, for words of norm up to `norm`.
  HMLGSN_INLINE Vector<T> margin(int64_t column, T norm, Vector<T> sum) const {
    constexpr T kEpsilon = std::numeric_limits<T>::epsilon();
    if (norm == 0) return Vector<T>{};  // the sums are the biases, exactly
    return load(filter_norms_ + column) * (32 * kEpsilon * norm) + magnitude(sum) * (64 * kEpsilon);
  }

  // Equal windows give equal bits, as do filters that differ by taps of zero.
  T exact_sum(const Segment& segment, int64_t position, int64_t column) const {
    const FilterLine& line = strip_.lines[column / kLine<T>];
    const int64_t index = column % kLine<T>, features = plan_.features;
    if (index >= line.count) return 0;
    double sums[4] = {};
    for (int64_t tap = 0, t = position - line.left; tap < line.width; ++tap, ++t) {
      if (t < 0 || t >= segment.length) continue;
      const T *word = plan_.word(segment.sentence, t), *taps = plan_.filter(line, index) + tap;
      for (int64_t d = 0; d < features; d += 4) {
        HMLGSN_UNROLL
        for (int i = 0; i < 4; ++i) {
          if (d + i < features) sums[i] += double{word[d + i]} * taps[(d + i) * line.width];
        }
      }
    }
    return (sums[0] + sums[1]) + (sums[2] + sums[3]) + bias_[column];
  }

  // Mends a segment's sums, given its words' norms. Returns false if it has so many near ties that
  // the direct method is quicker.
  bool settle(const Segment& segment, const WordNorms<T>& norms, T* sums) {
    allowed_ = 4 + segment.size() * width_ / 128;
    return plan_.call.pool == Pool::kWords ? settle_windows(segment, norms, sums)
                                           : settle_positions(segment, norms, sums);
  }

 private:
  static constexpr T kLowest = -std::numeric_limits<T>::infinity();

  // Among `count` sums `stride` apart. `position_step` and `column_step` lead from one to the next.
  HMLGSN_INLINE bool settle_max(const Segment& segment, int64_t position, int64_t position_step,
                                int64_t column, int64_t column_step, int64_t count, T norm,
                                T* sums) {
    const int64_t stride = position_step * width_ + column_step;
    T* const first = sums + (position - segment.first) * width_ + column;
    Vector<T> best = load(first), second = broadcast(kLowest);
    for (int64_t i = 1; i < count; ++i) {
      const Vector<T> sum = load(first + i * stride);
      second = larger(second, sum > best ? best : sum);
      best = larger(best, sum);
    }
    Vector<T> near = {};
    for (int64_t i = 0; i < (column_step ? count : 1); ++i) {
      near = larger(near, margin(column + i * column_step, norm, best));
    }
    Mask<T> close = best - second < near;
    if (plan_.call.activation == Activation::kRelu) {
      close = (close & (best > 0)) | (magnitude(best) < near);
    }
    if (!any(close)) return true;
    for (int lane = 0; lane < kLanes<T>; ++lane) {
      for (int64_t i = 0; close[lane] && i < count; ++i) {
        T& sum = first[i * stride + lane];
        if (!(best[lane] - sum < near[lane])) continue;
        if (--allowed_ < 0) return false;
        sum = exact_sum(segment, position + i * position_step, column + i * column_step + lane);
      }
    }
    return true;
  }

  bool settle_positions(const Segment& segment, const WordNorms<T>& norms, T* sums) {
    const int64_t rivals = plan_.rivals();
    if (rivals == 1 && plan_.call.activation != Activation::kRelu) return true;
    for (int64_t t = segment.first; t < segment.end; ++t) {
      const T norm = norms.largest_mixed(t - strip_.left, t + 1 + strip_.right);
      for (int64_t line = 0; line < width_; line += rivals * kLine<T>) {
        for (int64_t column = line; column < line + kLine<T>; column += kLanes<T>) {
          if (!settle_max(segment, t, 0, column, kLine<T>, rivals, norm, sums)) return false;
        }
      }
    }
    return true;
  }

  bool settle_windows(const Segment& segment, const WordNorms<T>& norms, T* sums) {
    drop_repeated_windows(segment, norms, sums);
    for (int64_t column = 0; column < width_; column += kLanes<T>) {
      const FilterLine& line = strip_.lines[column / kLine<T>];
      const int64_t count =
          std::min(segment.end, plan_.windows(line.width, segment.length)) - segment.first;
      if (count > 0 && !settle_max(segment, segment.first, 1, column, 0, count, norms.most, sums)) {
        return false;
      }
    }
    return true;
  }

  // Text padded with one token has many equal windows, of which only the first can win.
  void drop_repeated_windows(const Segment& segment, const WordNorms<T>& norms, T* sums) const {
    const auto [first, end] = words_under(segment, strip_);
    for (int64_t t = first + 1, repeats = 0; t < end; ++t) {
      const bool same =
          norms.at(t) == norms.at(t - 1) &&
          !std::memcmp(plan_.word(segment.sentence, t), plan_.word(segment.sentence, t - 1),
                       plan_.features * sizeof(T));
      repeats = same ? repeats + 1 : 0;
      for (size_t i = 0; repeats && i < strip_.lines.size(); ++i) {
        const FilterLine& line = strip_.lines[i];
        const int64_t row = t - (line.width - 1) + line.left - segment.first;
        if (repeats < line.width || row < 1 || row >= segment.size()) continue;
        std::fill_n(sums + row * width_ + i * kLine<T>, kLine<T>, kLowest);
      }
    }
  }

  const ConvPlan<T>& plan_;
  const Strip& strip_;
  const int64_t width_;
  const T *bias_, *filter_norms_;
  int64_t allowed_ = 0;
};

}  // namespace hmlgsn::HMLGSN_ISA
