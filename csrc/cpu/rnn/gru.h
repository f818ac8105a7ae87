// cuDNN's GRU, which is torch's. It saves reset, update, new and new's term.
//
//   reset, update = sigmoid(input + term)
//   new           = tanh(input + reset * term)
//   state         = new + update * (state - new)
#pragma once

#include "cpu/rnn/cell.h"

namespace hmlgsn::HMLGSN_ISA::gru {

template <class T>
void step(const Step<T>* steps, int64_t count, int64_t h) {
  for (int64_t m = 0; m < count; ++m) open_gates(steps[m], 0, 2 * h, kSigmoid);
  for (int64_t m = 0; m < count; ++m) {
    const Step<T> own = steps[m];
    const T *in = own.input + 2 * h, *term = own.terms + 2 * h;
    const T *reset = own.gates, *update = reset + h;
    for (int64_t j = 0; j < h; j += kLanes<T>) {
      const Vector<T> value = tanh(load(in + j) + load(reset + j) * load(term + j));
      store(own.proposed + j, value);
      store(own.after[0] + j, value + load(update + j) * (load(own.before[0] + j) - value));
    }
  }
}

template <class T>
void save(const Step<T>& step, int64_t h, T* saved) {
  copy_row(step.gates, 2 * h, saved);
  copy_row(step.proposed, h, saved + 2 * h);
  copy_row(step.terms + 2 * h, h, saved + 3 * h);
}

template <class T>
void step_backward(const StepGradients<T>& grads, int64_t h) {
  const T* saved = grads.saved;
  T *state = grads.states[0], *inputs = grads.inputs, *terms = grads.terms;
  for_each_vector<T>(h, [=](Lanes at) HMLGSN_INLINE_LAMBDA {
    const Vector<T> reset = at.of(saved), update = at.of(saved + h), value = at.of(saved + 2 * h);
    const Vector<T> term = at.of(saved + 3 * h), before = at.of(saved + 4 * h);
    const Vector<T> grad = load(state + at.first);
    const Vector<T> grad_new = grad * (1 - update) * (1 - value * value);
    const Vector<T> grad_reset = grad_new * term * reset * (1 - reset);
    const Vector<T> grad_update = grad * (before - value) * update * (1 - update);
    at.set(inputs, grad_reset), at.set(terms, grad_reset);
    at.set(inputs + h, grad_update), at.set(terms + h, grad_update);
    at.set(inputs + 2 * h, grad_new), at.set(terms + 2 * h, grad_new * reset);
    store(state + at.first, grad * update);
  });
}

constexpr CellShape kShape = {"gru",
                              /*gates=*/3,
                              /*states=*/1,
                              /*saved=*/5,
                              /*inner_gates=*/0,
                              /*scales_terms=*/true};
template <class T>
constexpr Cell<T> kCell = {kShape, step<T>, save<T>, step_backward<T>};

}  // namespace hmlgsn::HMLGSN_ISA::gru
