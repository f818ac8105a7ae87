// Toom-Cook's method mixes a block's words, so its error in a window follows the largest word of
// each block that the window touches. The words' norms tell where that is too much.
#pragma once

#include <cmath>
#include <limits>
#include <vector>

#include "cpu/conv/plan.h"

namespace hmlgsn::HMLGSN_ISA {

// Below this, no value on the way can overflow.
template <class T>
constexpr T kLargestSquare = std::numeric_limits<T>::max() / T(1e8);

// The words that a segment's sums depend on, in whole blocks.
inline std::pair<int64_t, int64_t> words_under(const Segment& segment, const Strip& strip) {
  const int64_t first = std::max<int64_t>(segment.first - strip.left, 0);
  const int64_t end = ceil_div(segment.end + strip.right, kBlockWords) * kBlockWords;
  return {first / kBlockWords * kBlockWords, std::min(end, segment.length)};
}

// Of the words under a segment.
template <class T>
struct WordNorms {
  // Returns whether every word's square is in range.
  bool measure(const ConvPlan<T>& plan, const Strip& strip, const Segment& segment) {
    const auto [from, to] = words_under(segment, strip);
    first = from;
    norms.assign(to - from, 0);
    most = values = 0;
    bool in_range = true;
    Mask<T> counts = {};
    for (size_t i = 0; i < norms.size(); ++i) {
      const T* word = plan.word(segment.sentence, first + i);
      Vector<T> even = {}, odd = {};
      Mask<T> count = {};
      for_each_vector<T>(plan.features, [&](Lanes at) HMLGSN_INLINE_LAMBDA {
        std::swap(even, odd);
        even += at.of(word) * at.of(word);
        count = at.of(word) != 0 ? count + 1 : count;
      });
      if (!any(count)) continue;
      const T square = sum_of_lanes(even + odd);
      in_range &= square > 0 && square < kLargestSquare<T>;
      most = std::max(most, norms[i] = std::sqrt(square));
      counts += count;
      values += plan.features;
    }
    nonzero = sum_of_lanes(counts);
    return in_range;
  }

  T at(int64_t position) const { return norms[position - first]; }

  // Among the words from `from` up to `to`, or among those of their blocks.
  T largest(int64_t from, int64_t to) const {
    const int64_t end = std::min<int64_t>(to, first + norms.size());
    T norm = 0;
    for (int64_t t = std::max(from, first); t < end; ++t) norm = std::max(norm, at(t));
    return norm;
  }
  T largest_mixed(int64_t from, int64_t to) const {
    return largest(from / kBlockWords * kBlockWords, ceil_div(to, kBlockWords) * kBlockWords);
  }

  std::vector<T> norms;
  int64_t first;
  T most;
  int64_t values, nonzero;  // words of zeros may be padding, and count in neither
};

// As in one-hot words, whose exact zeros Toom-Cook would blur. Dropout after a ReLU keeps a
// quarter.
inline bool mostly_zero(int64_t nonzero, int64_t values) { return 5 * nonzero < values; }

// The weights' gradient sums over all windows, and the largest word may lie where there is no
// gradient. So no window of a tile may be far smaller, unless it is all zeros.
template <class T>
bool suits_weight_gradients(const ConvPlan<T>& plan, const Strip& strip, const Tile& tile) {
  constexpr T kMostRatio = 64;
  const int64_t left = plan.call.valid ? 0 : (strip.narrowest - 1) / 2;
  T least = std::numeric_limits<T>::infinity(), most = 0;
  int64_t nonzero = 0, values = 0;
  WordNorms<T> norms;
  for (const Segment& segment : tile) {
    if (!norms.measure(plan, strip, segment)) return false;
    nonzero += norms.nonzero, values += norms.values;
    most = std::max(most, norms.most);
    for (int64_t t = segment.first, end = t + plan.windows(strip, segment); t < end; ++t) {
      if (norms.at(t) >= least) continue;
      const T own = norms.largest(t - left, t - left + strip.narrowest);
      if (own > 0) least = std::min(least, own);
    }
  }
  return most <= least * kMostRatio && !mostly_zero(nonzero, values);
}

}  // namespace hmlgsn::HMLGSN_ISA
