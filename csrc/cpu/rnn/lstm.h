// The LSTM. It saves its four gates and the cell state before.
//
//   in, forget, output = sigmoid(input + term)
//   new                = tanh(input + term), which is the third gate
//   cell               = forget * cell + in * new
//   state              = output * tanh(cell)
#pragma once

#include "cpu/rnn/cell.h"

namespace hmlgsn::HMLGSN_ISA::lstm {

template <class T>
void step(const Step<T>* steps, int64_t count, int64_t h) {
  for (int64_t m = 0; m < count; ++m) {
    open_gates(steps[m], 0, 2 * h, kSigmoid);
    open_gates(steps[m], 2 * h, 3 * h, kTanh);
    open_gates(steps[m], 3 * h, 4 * h, kSigmoid);
  }
  for (int64_t m = 0; m < count; ++m) {
    const Step<T> own = steps[m];
    const T *in = own.gates, *forget = in + h, *proposed = in + 2 * h, *output = in + 3 * h;
    for (int64_t j = 0; j < h; j += kLanes<T>) {
      const Vector<T> value =
          load(forget + j) * load(own.before[1] + j) + load(in + j) * load(proposed + j);
      store(own.after[1] + j, value);
      store(own.after[0] + j, load(output + j) * tanh(value));
    }
  }
}

template <class T>
void save(const Step<T>& step, int64_t h, T* saved) {
  copy_row(step.gates, 4 * h, saved);
  copy_row(step.before[1], h, saved + 4 * h);
}

template <class T>
void step_backward(const StepGradients<T>& grads, int64_t h) {
  const T* saved = grads.saved;
  T *state = grads.states[0], *cell = grads.states[1], *inputs = grads.inputs;
  for_each_vector<T>(h, [=](Lanes at) HMLGSN_INLINE_LAMBDA {
    const Vector<T> input = at.of(saved), forget = at.of(saved + h), value = at.of(saved + 2 * h);
    const Vector<T> output = at.of(saved + 3 * h), before = at.of(saved + 4 * h);
    const Vector<T> shown = tanh(forget * before + input * value);
    const Vector<T> grad_hidden = load(state + at.first);
    const Vector<T> grad = load(cell + at.first) + grad_hidden * output * (1 - shown * shown);
    at.set(inputs, grad * value * input * (1 - input));
    at.set(inputs + h, grad * before * forget * (1 - forget));
    at.set(inputs + 2 * h, grad * input * (1 - value * value));
    at.set(inputs + 3 * h, grad_hidden * shown * output * (1 - output));
    store(cell + at.first, grad * forget);
    store(state + at.first, Vector<T>{});
  });
}

constexpr CellShape kShape = {"lstm", /*gates=*/4, /*states=*/2, /*saved=*/6};
template <class T>
constexpr Cell<T> kCell = {kShape, step<T>, save<T>, step_backward<T>};

}  // namespace hmlgsn::HMLGSN_ISA::lstm
