// One direction's recurrence over a cohort, a step at a time: the product with the states, then the
// cell.
#pragma once

#include <utility>

#include "cpu/rnn/weights.h"

namespace hmlgsn::HMLGSN_ISA {

template <class T>
class Recurrence : RnnLayer {
 public:
  Recurrence(const RnnLayer& layer, const StateWeights<T>& weights, int64_t members, int workers)
      : RnnLayer(layer),
        cell_(cell<T>()),
        weights_(weights),
        workers_(workers),
        stride_(odd_lines<T>(6 * whole_lines<T>(hidden) + 2 * with_overrun<T>(gates))),
        scratch_(Buffer<T>::zeros(members * stride_)),
        steps_(members),
        rows_(members) {
    const int64_t size = whole_lines<T>(hidden);
    for (int64_t m = 0; m < members; ++m) {
      T *const own = &scratch_[m * stride_], *const terms = own + 6 * size;
      steps_[m] = {nullptr,
                   terms,
                   terms + with_overrun<T>(gates),
                   {own, own + size},
                   {own + 2 * size, own + 3 * size},
                   own + 4 * size,
                   own + 5 * size};
    }
  }

  // Where a member's next step reads its gate inputs, and a line past them.
  const T*& input(int64_t m) const { return steps_[m].input; }

  // Zeros at first.
  T* state(int64_t m, int part = 0) const { return steps_[m].after[part]; }

  // Steps the first `running` members.
  void step(int64_t running) {
    const bool only_bias = std::exchange(from_zeros_, false) && weights_.finite;
    backward_ = !backward_ && !stay_in_cache<T>(gates * hidden);
    for (int64_t m = 0; m < running; ++m) {
      Step<T>& own = steps_[m];
      std::swap(own.before, own.after);
      rows_[m] = {own.before[0], weights_.bias.data(), own.terms};
      if (only_bias) copy_row(weights_.bias.data(), whole_lines<T>(gates), own.terms);
    }
    if (!only_bias) weights_.of_state.apply(workers_, rows_.data(), running, backward_);
    // An activation costs about as much as 32 multiply-adds.
    const int workers = gemm_workers(workers_, running, 32, gates);
    parallel_parts(workers, running, [&](int64_t first, int64_t end) {
      cell_.step(&steps_[first], end - first, hidden);
    });
    if (!cell_.finish) return;
    for (int64_t m = 0; m < running; ++m) {
      rows_[m] = {steps_[m].inner, &weights_.bias[state_gates], steps_[m].terms};
    }
    weights_.of_inner->apply(workers_, rows_.data(), running, backward_);
    cell_.finish(steps_.data(), running, hidden);
  }

  // What backward needs of the last step.
  void save(int64_t m, T* saved) const {
    cell_.save(steps_[m], hidden, saved);
    copy_row(steps_[m].before[0], hidden, saved + saved_size - hidden);
  }

 private:
  const Cell<T>& cell_;
  const StateWeights<T>& weights_;
  const int workers_;
  const int64_t stride_;
  const Buffer<T> scratch_;  // all that each member's Step points at
  const Buffer<Step<T>> steps_;
  const Buffer<Row<T>> rows_;
  bool backward_ = true;  // through the weights, in the last step
  bool from_zeros_ = call.initial.empty();
};

}  // namespace hmlgsn::HMLGSN_ISA
