// One direction's recurrence over a cohort, a step at a time. `input` is a word's gate input, and
// `term` is weight_hh . state + bias_hh.
//
//   GRU        reset, update = sigmoid(input + term)      saves reset, update, new, new's term
//              new   = tanh(input + reset * term)
//              state = new + update * (state - new)
//   paper GRU  reset, update = sigmoid(input + term)      saves reset, update, new, reset * state
//              new   = tanh(input + weight_hh . (reset * state))
//              state = state + update * (new - state)
//   LSTM       input, forget, output = sigmoid(input + term)       saves those, with new third,
//              cell  = forget * cell + input * tanh(input + term)  and the cell state before
//              state = output * tanh(cell)
//
// Each also saves the state before. The last vector of a gate runs into the next; those lanes are
// ignored. A pass over the cohort does one activation, which keeps its chains of operations short.
#pragma once

#include <optional>

#include "common/activations.h"
#include "cpu/rnn/shape.h"

namespace hmlgsn::HMLGSN_ISA {

// One direction's weight_hh and bias_hh.
template <class T>
struct StateWeights {
  StateWeights(const RnnShape& shape, const Arrays& weights, int64_t direction, Packing packing,
               int workers)
      : of_state({shape.of<T>(weights, direction, shape.kWeightHh)}, shape.state_gates,
                 shape.hidden, packing, workers),
        bias(Buffer<T>::zeros(with_overrun<T>(shape.gates))) {
    const T* values = shape.of<T>(weights, direction, shape.kWeightHh);
    if (shape.state_gates < shape.gates) {
      of_reset_state.emplace(std::vector{values + shape.state_gates * shape.hidden}, shape.hidden,
                             shape.hidden, packing, workers);
    }
    copy_row(shape.of<T>(weights, direction, shape.kBiasHh), shape.gates, bias.data());
    finite = shape.stay_in_cache<T>(shape.gates * shape.hidden) &&
             all_finite(values, shape.gates * shape.hidden);
  }

  Linear<T> of_state;
  std::optional<Linear<T>> of_reset_state;
  Buffer<T> bias;
  bool finite;  // known to be, so that a state of zeros needs no product
};

template <class T>
class Recurrence : RnnShape {
 public:
  Recurrence(const RnnShape& shape, const StateWeights<T>& weights, int64_t members, int workers)
      : RnnShape(shape),
        weights_(weights),
        workers_(workers),
        lines_(whole_lines<T>(hidden)),
        gate_lines_(with_overrun<T>(gates)),
        stride_(odd_lines<T>(6 * lines_ + 2 * gate_lines_)),
        scratch_(Buffer<T>::zeros(members * stride_)),
        rows_(members),
        inputs_(members) {}

  // Where a member's next step reads its gate inputs, and a line past them.
  const T*& input(int64_t m) const { return inputs_[m]; }

  // The hidden state; an LSTM's cell state is part 1.
  T* state(int64_t m, int part = 0) const { return member(m) + (2 * now_ + part) * lines_; }

  void start_from(int64_t m, const T* initial) {
    from_zeros_ = false;
    for (int part = 0; part < state_count(cell); ++part) {
      copy_row(initial + part * hidden, hidden, state(m, part));
    }
  }

  // Steps the first `running` members.
  void step(int64_t running) {
    const bool only_bias = std::exchange(from_zeros_, false) && weights_.finite;
    for (int64_t m = 0; m < running; ++m) {
      rows_[m] = {state(m), weights_.bias.data(), terms(m)};
      if (only_bias) copy_row(weights_.bias.data(), whole_lines<T>(gates), terms(m));
    }
    if (!only_bias) weights_.of_state.apply(workers_, rows_.data(), running);
    now_ ^= 1;
    // An activation costs about as much as 32 multiply-adds.
    const int workers = gemm_workers(workers_, running, 32, gates);
    parallel_parts(workers, running, [&](int64_t first, int64_t end) {
      for (int64_t m = first; m < end; ++m) open_gates(m);
      for (int64_t m = first; m < end; ++m) {
        cell == Cell::kGru ? update_gru(m) : cell == Cell::kLstm ? update_lstm(m) : reset_state(m);
      }
    });
    if (cell != Cell::kPaperGru) return;
    for (int64_t m = 0; m < running; ++m) {
      rows_[m] = {reset_values(m), &weights_.bias[state_gates], terms(m)};
    }
    weights_.of_reset_state->apply(workers_, rows_.data(), running);
    for (int64_t m = 0; m < running; ++m) update_paper_gru(m);
  }

  // What backward needs of the last step.
  void save(int64_t m, T* saved) const {
    const int64_t h = hidden;
    if (cell == Cell::kLstm) {
      copy_row(gate_values(m), 4 * h, saved);
      copy_row(before(m, 1), h, saved + 4 * h);
    } else {
      copy_row(gate_values(m), 2 * h, saved);
      copy_row(new_values(m), h, saved + 2 * h);
      copy_row(cell == Cell::kGru ? terms(m) + 2 * h : reset_values(m), h, saved + 3 * h);
    }
    copy_row(before(m), h, saved + saved_size - h);
  }

 private:
  T* member(int64_t m) const { return &scratch_[m * stride_]; }
  const T* before(int64_t m, int part = 0) const {
    return member(m) + (2 * (now_ ^ 1) + part) * lines_;
  }
  T* new_values(int64_t m) const { return member(m) + 4 * lines_; }
  T* reset_values(int64_t m) const { return member(m) + 5 * lines_; }
  T* terms(int64_t m) const { return member(m) + 6 * lines_; }
  T* gate_values(int64_t m) const { return terms(m) + gate_lines_; }

  HMLGSN_INLINE void open_gates(int64_t m) const {
    const T *in = input(m), *term = terms(m);
    T* values = gate_values(m);
    const int64_t h = hidden;
    for (int64_t j = 0; j < 2 * h; j += kLanes<T>) {
      store(values + j, sigmoid(load(in + j) + load(term + j)));
    }
    if (cell != Cell::kLstm) return;
    for (int64_t j = 2 * h; j < 3 * h; j += kLanes<T>) {
      store(values + j, tanh(load(in + j) + load(term + j)));
    }
    for (int64_t j = 3 * h; j < 4 * h; j += kLanes<T>) {
      store(values + j, sigmoid(load(in + j) + load(term + j)));
    }
  }

  HMLGSN_INLINE void update_gru(int64_t m) const {
    const int64_t h = hidden;
    const T *in = input(m) + 2 * h, *term = terms(m) + 2 * h, *old = before(m);
    const T *reset = gate_values(m), *update = reset + h;
    T *proposed = new_values(m), *next = state(m);
    for (int64_t j = 0; j < h; j += kLanes<T>) {
      const Vector<T> value = tanh(load(in + j) + load(reset + j) * load(term + j));
      store(proposed + j, value);
      store(next + j, value + load(update + j) * (load(old + j) - value));
    }
  }

  HMLGSN_INLINE void update_lstm(int64_t m) const {
    const int64_t h = hidden;
    const T *in = gate_values(m), *forget = in + h, *proposed = in + 2 * h, *output = in + 3 * h;
    const T* old_cell = before(m, 1);
    T *next = state(m), *next_cell = state(m, 1);
    for (int64_t j = 0; j < h; j += kLanes<T>) {
      const Vector<T> value =
          load(forget + j) * load(old_cell + j) + load(in + j) * load(proposed + j);
      store(next_cell + j, value);
      store(next + j, load(output + j) * tanh(value));
    }
  }

  HMLGSN_INLINE void reset_state(int64_t m) const {
    const T *reset = gate_values(m), *old = before(m);
    T* out = reset_values(m);
    for (int64_t j = 0, h = hidden; j < h; j += kLanes<T>) {
      store(out + j, load(reset + j) * load(old + j));
    }
  }

  HMLGSN_INLINE void update_paper_gru(int64_t m) const {
    const int64_t h = hidden;
    const T *in = input(m) + 2 * h, *term = terms(m), *old = before(m);
    const T* update = gate_values(m) + h;
    T *proposed = new_values(m), *next = state(m);
    for (int64_t j = 0; j < h; j += kLanes<T>) {
      const Vector<T> value = tanh(load(in + j) + load(term + j));
      store(proposed + j, value);
      store(next + j, load(old + j) + load(update + j) * (value - load(old + j)));
    }
  }

  const StateWeights<T>& weights_;
  const int workers_;
  const int64_t lines_, gate_lines_, stride_;
  const Buffer<T> scratch_;  // for each member: two states of two parts, and one step's values
  const Buffer<Row<T>> rows_;
  const Buffer<const T*> inputs_;
  int now_ = 0;  // which of the two states is current
  bool from_zeros_ = true;
};

}  // namespace hmlgsn::HMLGSN_ISA
