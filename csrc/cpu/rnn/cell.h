// A cell is the elementwise work around the recurrence's products. Its header fills in a `Cell`.
//
// `input` is a word's gate input, and `term` is weight_hh . state + bias_hh, each [gate, hidden].
// The last vector of a gate runs into the next; those lanes are ignored. A pass over the sentences
// does one activation, which keeps its chains of operations short.
#pragma once

#include "common/activations.h"
#include "cpu/api.h"

namespace hmlgsn::HMLGSN_ISA {

// One sentence's step. Each row has room for whole vectors.
template <class T>
struct Step {
  const T* input;
  T *terms, *gates;
  T *before[kMostStates], *after[kMostStates];  // the states; the hidden state is the first
  T* proposed;
  T* inner;  // what a second product multiplies. That gives `terms` again, for the last gates
};

// The same step in reverse.
template <class T>
struct StepGradients {
  const T* saved;
  // Given as those of the states after the step. The cell leaves the part that reaches the states
  // before with no product between.
  T* states[kMostStates];
  T *inputs, *terms;  // before the activations; one row, unless the cell scales its terms
  T* inner;
};

template <class T>
struct Cell : CellShape {
  using Forward = void(const Step<T>* steps, int64_t count, int64_t hidden);
  using Backward = void(const StepGradients<T>&, int64_t hidden);

  Forward* step;
  // All of `saved` but the hidden state before, which comes last. Any `inner` goes just before it.
  void (*save)(const Step<T>&, int64_t hidden, T* saved);
  Backward* step_backward;
  // With a second product: what follows it forward, and what follows it backward.
  Forward* finish = nullptr;
  Backward* finish_backward = nullptr;
};

// gates = activation(input + term), from `first` to `end`.
template <class T, class Activate>
HMLGSN_INLINE void open_gates(const Step<T>& step, int64_t first, int64_t end, Activate activate) {
  const T *input = step.input, *terms = step.terms;
  T* const gates = step.gates;
  for (int64_t j = first; j < end; j += kLanes<T>) {
    store(gates + j, activate(load(input + j) + load(terms + j)));
  }
}

constexpr auto kSigmoid = [](auto x) HMLGSN_INLINE_LAMBDA { return sigmoid(x); };
constexpr auto kTanh = [](auto x) HMLGSN_INLINE_LAMBDA { return tanh(x); };

}  // namespace hmlgsn::HMLGSN_ISA
