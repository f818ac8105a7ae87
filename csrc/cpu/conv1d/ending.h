// What follows a frozen layer in an nn.Sequential, applied while its sums are still in cache.
#pragma once

#include "common/activations.h"
#include "common/parallel.h"
#include "cpu/conv1d/stretch.h"

namespace hmlgsn::HMLGSN_ISA {

// `parameter(values)` gives the vector of one of the ending's arrays that goes with `sums`.
template <class Parameter>
HMLGSN_INLINE Vector<float> ended(const Ending& ending, Vector<float> sums,
                                  const Parameter& parameter) {
  if (ending.scales) sums = sums * parameter(ending.scales) + parameter(ending.shifts);
  if (ending.rectifier == Rectifier::kNone) return sums;
  if (ending.rectifier == Rectifier::kRelu) return sums < 0 ? Vector<float>{} : sums;
  const Vector<float> below =
      ending.rectifier == Rectifier::kElu ? Exponential<Vector<float>>(sums).plus(-1) : sums;
  return sums < 0 ? below * parameter(ending.slopes) : sums;
}

// Of one filter, at `count` positions.
inline void end_positions(const Ending ending, int64_t filter, const float* from, int64_t count,
                          float* to) {
  for_each_vector<float>(count, [=](Lanes at) HMLGSN_INLINE_LAMBDA {
    at.set(to, ended(ending, at.of(from), [=](const float* values) HMLGSN_INLINE_LAMBDA {
             return broadcast(values[filter]);
           }));
  });
}

// Of all the filters, at one position.
inline void end_filters(const Ending ending, int64_t filters, float* sums) {
  for_each_vector<float>(filters, [=](Lanes at) HMLGSN_INLINE_LAMBDA {
    at.set(sums, ended(ending, at.of(sums),
                       [=](const float* values) HMLGSN_INLINE_LAMBDA { return at.of(values); }));
  });
}

// The max of each of `count` groups of `pool` values, as torch takes it. It reads whole vectors of
// groups, and a part of a vector more.
template <class T>
void max_pool(const T* from, int64_t pool, int64_t count, T* to) {
  for_each_vector<T>(count, [=](Lanes at) HMLGSN_INLINE_LAMBDA {
    if (pool < 1) __builtin_unreachable();
    alignas(kLineBytes) T rows[kMostPool][kLanes<T>];
    deal(from + at.first * pool, pool, 1, pool, rows[0], kLanes<T>);
    Vector<T> best = load(rows[0]);
    for (int64_t i = 1; i < pool; ++i) best = beats(load(rows[i]), best) ? load(rows[i]) : best;
    at.set(to, best);
  });
}

inline void elu(int threads, float alpha, const float* from, int64_t count, float* to) {
  const Ending ending{nullptr, nullptr, Rectifier::kElu, &alpha};
  prefer_huge_pages(to, count * sizeof(float));
  parallel_parts(workers_for(threads, 32 * count), count, [&](int64_t first, int64_t end) {
    end_positions(ending, 0, from + first, end - first, to + first);
  });
}

}  // namespace hmlgsn::HMLGSN_ISA
