// The paper's GRU, which has a second product. It saves reset, update, new and reset * state.
//
//   reset, update = sigmoid(input + term)
//   new           = tanh(input + weight_hh . (reset * state))
//   state         = state + update * (new - state)
#pragma once

#include "cpu/rnn/cell.h"

namespace hmlgsn::HMLGSN_ISA::paper_gru {

template <class T>
void step(const Step<T>* steps, int64_t count, int64_t h) {
  for (int64_t m = 0; m < count; ++m) open_gates(steps[m], 0, 2 * h, kSigmoid);
  for (int64_t m = 0; m < count; ++m) {
    const Step<T> own = steps[m];
    for (int64_t j = 0; j < h; j += kLanes<T>) {
      store(own.inner + j, load(own.gates + j) * load(own.before[0] + j));
    }
  }
}

template <class T>
void finish(const Step<T>* steps, int64_t count, int64_t h) {
  for (int64_t m = 0; m < count; ++m) {
    const Step<T> own = steps[m];
    const T *in = own.input + 2 * h, *update = own.gates + h, *old = own.before[0];
    for (int64_t j = 0; j < h; j += kLanes<T>) {
      const Vector<T> value = tanh(load(in + j) + load(own.terms + j));
      store(own.proposed + j, value);
      store(own.after[0] + j, load(old + j) + load(update + j) * (value - load(old + j)));
    }
  }
}

template <class T>
void save(const Step<T>& step, int64_t h, T* saved) {
  copy_row(step.gates, 2 * h, saved);
  copy_row(step.proposed, h, saved + 2 * h);
  copy_row(step.inner, h, saved + 3 * h);
}

template <class T>
void step_backward(const StepGradients<T>& grads, int64_t h) {
  const T* saved = grads.saved;
  T *state = grads.states[0], *inputs = grads.inputs;
  for_each_vector<T>(h, [=](Lanes at) HMLGSN_INLINE_LAMBDA {
    const Vector<T> update = at.of(saved + h), value = at.of(saved + 2 * h);
    const Vector<T> grad = load(state + at.first);
    at.set(inputs + h, grad * (value - at.of(saved + 4 * h)) * update * (1 - update));
    at.set(inputs + 2 * h, grad * update * (1 - value * value));
    store(state + at.first, grad * (1 - update));
  });
}

template <class T>
void finish_backward(const StepGradients<T>& grads, int64_t h) {
  const T *saved = grads.saved, *inner = grads.inner;
  T *state = grads.states[0], *inputs = grads.inputs;
  for_each_vector<T>(h, [=](Lanes at) HMLGSN_INLINE_LAMBDA {
    const Vector<T> reset = at.of(saved), grad = load(inner + at.first);
    at.set(inputs, grad * at.of(saved + 3 * h) * (1 - reset));
    store(state + at.first, load(state + at.first) + grad * reset);
  });
}

constexpr CellShape kShape = {"paper-gru", /*gates=*/3, /*states=*/1, /*saved=*/5,
                              /*inner_gates=*/1};
template <class T>
constexpr Cell<T> kCell = {kShape,           step<T>,   save<T>,
                           step_backward<T>, finish<T>, finish_backward<T>};

}  // namespace hmlgsn::HMLGSN_ISA::paper_gru
