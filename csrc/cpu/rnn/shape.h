// The sizes of a recurrent layer, and how its sentences are shared out.
#pragma once

#include <vector>

#include "cpu/api.h"
#include "cpu/gemm/linear.h"
#include "cpu/rnn/cohort.h"

namespace hmlgsn::HMLGSN_ISA {

struct RnnShape {
  enum Weight { kWeightIh, kWeightHh, kBiasIh, kBiasHh, kPerDirection };

  RnnShape(Cell cell, const Arrays& weights)
      : cell(cell),
        directions(weights.size() / kPerDirection),
        features(weights[kWeightIh].size[1]),
        hidden(weights[kWeightHh].size[1]),
        gates(gate_count(cell) * hidden),
        state_size(state_count(cell) * hidden),
        saved_size(saved_count(cell) * hidden),
        state_gates(cell == Cell::kPaperGru ? 2 * hidden : gates) {}

  template <class T>
  static T* of(const Arrays& weights, int64_t direction, Weight which) {
    return weights[direction * kPerDirection + which].at<T>();
  }

  int64_t word_cost() const { return directions * gates * (features + hidden); }

  // Whether `values` weights stay in L2 beside the words that they multiply.
  template <class T>
  static bool stay_in_cache(int64_t values) {
    return values * sizeof(T) <= 512 << 10;
  }

  // One tile of sentences steps together; more, where each step must fetch its weights from afar.
  template <class T>
  std::vector<Cohort> cohorts(const Sentences& sentences, int64_t at_least) const {
    const int64_t most = stay_in_cache<T>(2 * gates * hidden) ? kMR : 64;
    const int64_t count = ceil_div(ceil_div(sentences.count(), most), at_least) * at_least;
    const int64_t even = ceil_div(sentences.count(), std::max<int64_t>(count, 1));
    return form_cohorts(sentences, std::max<int64_t>(even, 1));
  }

  Cell cell;
  int64_t directions, features, hidden, gates, state_size, saved_size;
  int64_t state_gates;  // those that read the state; the rest read it through the reset gate
};

inline Sentences sentences_of(const Rnn& call) {
  return call.batch_sizes.dims ? Sentences::by_step(call.batch_sizes)
                               : Sentences(call.inputs[0], call.lengths);
}

// weight_ih of all directions, so a word's gate inputs are [direction, gate, hidden] with no gaps:
// a GRU of 50 costs 304 columns and not 384.
template <class T>
Linear<T> input_weights(const RnnShape& shape, const Arrays& weights, Packing packing,
                        int workers) {
  std::vector<const T*> matrices;
  for (int64_t d = 0; d < shape.directions; ++d)
    matrices.push_back(shape.of<T>(weights, d, shape.kWeightIh));
  return {matrices, shape.gates, shape.features, packing, workers};
}

// Room for `count` values, read and written in whole vectors from any place among them.
template <class T>
constexpr int64_t with_overrun(int64_t count) {
  return odd_lines<T>(count + kLine<T>);
}

}  // namespace hmlgsn::HMLGSN_ISA
