// One step of each cell in reverse, from what recurrence.h saved of it. Each takes the gradient of
// the state after the step, writes those of the gates before their activations, and leaves in
// `grad_state` the part that reaches the state before with no product between.
#pragma once

#include "common/activations.h"

namespace hmlgsn::HMLGSN_ISA {

// `grad_gates` is of the gate inputs, and `grad_terms` of the state's terms.
template <class T>
HMLGSN_INLINE void gru_step_backward(const T* saved, int64_t h, T* grad_state, T* grad_gates,
                                     T* grad_terms) {
  for_each_vector<T>(h, [=](Lanes at) HMLGSN_INLINE_LAMBDA {
    const Vector<T> reset = at.of(saved), update = at.of(saved + h), value = at.of(saved + 2 * h);
    const Vector<T> term = at.of(saved + 3 * h), before = at.of(saved + 4 * h);
    const Vector<T> grad = load(grad_state + at.first);
    const Vector<T> grad_new = grad * (1 - update) * (1 - value * value);
    const Vector<T> grad_reset = grad_new * term * reset * (1 - reset);
    const Vector<T> grad_update = grad * (before - value) * update * (1 - update);
    at.set(grad_gates, grad_reset), at.set(grad_terms, grad_reset);
    at.set(grad_gates + h, grad_update), at.set(grad_terms + h, grad_update);
    at.set(grad_gates + 2 * h, grad_new), at.set(grad_terms + 2 * h, grad_new * reset);
    store(grad_state + at.first, grad * update);
  });
}

template <class T>
HMLGSN_INLINE void lstm_step_backward(const T* saved, int64_t h, T* grad_state, T* grad_cell,
                                      T* grad_gates) {
  for_each_vector<T>(h, [=](Lanes at) HMLGSN_INLINE_LAMBDA {
    const Vector<T> input = at.of(saved), forget = at.of(saved + h), value = at.of(saved + 2 * h);
    const Vector<T> output = at.of(saved + 3 * h), before = at.of(saved + 4 * h);
    const Vector<T> shown = tanh(forget * before + input * value);
    const Vector<T> grad_hidden = load(grad_state + at.first);
    const Vector<T> grad = load(grad_cell + at.first) + grad_hidden * output * (1 - shown * shown);
    at.set(grad_gates, grad * value * input * (1 - input));
    at.set(grad_gates + h, grad * before * forget * (1 - forget));
    at.set(grad_gates + 2 * h, grad * input * (1 - value * value));
    at.set(grad_gates + 3 * h, grad_hidden * shown * output * (1 - output));
    store(grad_cell + at.first, grad * forget);
    store(grad_state + at.first, Vector<T>{});
  });
}

// The paper's GRU has a product inside its step. This is the half after it.
template <class T>
HMLGSN_INLINE void paper_gru_update_backward(const T* saved, int64_t h, T* grad_state,
                                             T* grad_gates) {
  for_each_vector<T>(h, [=](Lanes at) HMLGSN_INLINE_LAMBDA {
    const Vector<T> update = at.of(saved + h), value = at.of(saved + 2 * h);
    const Vector<T> grad = load(grad_state + at.first);
    at.set(grad_gates + h, grad * (value - at.of(saved + 4 * h)) * update * (1 - update));
    at.set(grad_gates + 2 * h, grad * update * (1 - value * value));
    store(grad_state + at.first, grad * (1 - update));
  });
}

// The half before it, from the gradient of reset * state.
template <class T>
HMLGSN_INLINE void paper_gru_reset_backward(const T* saved, int64_t h, const T* grad_reset_state,
                                            T* grad_state, T* grad_gates) {
  for_each_vector<T>(h, [=](Lanes at) HMLGSN_INLINE_LAMBDA {
    const Vector<T> reset = at.of(saved), grad = load(grad_reset_state + at.first);
    at.set(grad_gates, grad * at.of(saved + 3 * h) * (1 - reset));
    store(grad_state + at.first, load(grad_state + at.first) + grad * reset);
  });
}

}  // namespace hmlgsn::HMLGSN_ISA
