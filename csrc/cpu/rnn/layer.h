// One layer of a stack: its sizes, where its arrays are, and how its sentences are shared out.
#pragma once

#include <vector>

#include "cpu/api.h"
#include "cpu/gemm/linear.h"
#include "cpu/rnn/cell.h"
#include "cpu/rnn/cohort.h"

namespace hmlgsn::HMLGSN_ISA {

struct RnnLayer {
  RnnLayer(const Rnn& call, int64_t index)
      : call(call),
        index(index),
        directions(call.directions),
        features(call.weights[first_weight(0)].size[1]),
        hidden(call.hidden()),
        gates(call.cell->gates * hidden),
        state_gates(gates - call.cell->inner_gates * hidden),
        saved_size(call.cell->saved * hidden) {}

  template <class T>
  const Cell<T>& cell() const {
    return static_cast<const Cell<T>&>(*call.cell);
  }

  // In the call's weights, or their gradients. `of` is null for one that is absent.
  int64_t first_weight(int64_t direction) const {
    return (index * directions + direction) * kPerDirection;
  }
  template <class T>
  Stored<T> of(const Arrays& weights, int64_t direction, RnnWeight which) const {
    return Stored<T>(weights[first_weight(direction) + which]);
  }

  // The whole depth of a product, in the call's format.
  Depth depth_of(int64_t values) const { return {0, values, call.in_bfloat16}; }

  // In initial or final states, or their gradients.
  template <class T>
  T* state_in(const Array& states, int64_t direction, int64_t sentence) const {
    return states.at<T>(index * directions + direction) + sentence * states.stride[1];
  }

  // Each layer has a part of the call's `saved`: [row, direction, saved_size], and then, below the
  // top, its states, which the next layer reads.
  template <class T>
  T* saved_at(int64_t row, int64_t direction = 0) const {
    const int64_t start = index * call.saved.size[0] * directions * (saved_size + hidden);
    return call.saved.at<T>() + start + (row * directions + direction) * saved_size;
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

  const Rnn& call;
  const int64_t index, directions, features, hidden, gates;
  const int64_t state_gates;  // those that read the state; the rest are the second product's
  const int64_t saved_size;
};

// Room for `count` values, read and written in whole vectors from any place among them.
template <class T>
constexpr int64_t with_overrun(int64_t count) {
  return odd_lines<T>(count + kLine<T>);
}

}  // namespace hmlgsn::HMLGSN_ISA
