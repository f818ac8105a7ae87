// nn.GRU's recurrence over a cohort:
//
//   reset, update = sigmoid(gate input + weight_hh . state + bias_hh)
//   new           = tanh(gate input + reset * (weight_hh . state + bias_hh))
//   state         = new + update * (state - new)
//
// A word's gate inputs are [direction, gate, hidden] with no gaps, so a hidden size of 50 costs
// 304 columns and not 384. The last vector of a gate runs into the next; those lanes are ignored.
#pragma once

#include <vector>

#include "activations.h"
#include "api.h"
#include "cohort.h"
#include "product.h"

namespace hmlgsn::HMLGSN_ISA {

struct GruShape {
  enum Weight { kWeightIh, kWeightHh, kBiasIh, kBiasHh, kPerDirection };

  explicit GruShape(const Arrays& weights)
      : directions(weights.size() / kPerDirection),
        features(weights[kWeightIh].size[1]),
        hidden(weights[kWeightHh].size[1]),
        gates(3 * hidden) {}

  static const Array& of(const Arrays& weights, int64_t direction, Weight which) {
    return weights[direction * kPerDirection + which];
  }

  int64_t word_cost() const { return directions * gates * (features + hidden); }

  int64_t directions, features, hidden, gates;
};

// Room for `count` values, read and written in whole vectors from any place among them.
template <class T>
constexpr int64_t with_overrun(int64_t count) {
  return whole_lines<T>(count) + kLine<T>;
}

// What one step computed for one word.
template <class T>
struct GruStep {
  const T* reset_and_update;
  const T* candidate;
  const T* recurrent_term;  // of the candidate, before the reset gate
  const T* state_before;
  const T* state;
};

template <class T>
class GruCell : public GruShape {
 public:
  explicit GruCell(const Arrays& weights)
      : GruShape(weights), state_bias_(Buffer<T>::zeros(directions * with_overrun<T>(gates))) {
    for (int64_t d = 0; d < directions; ++d) {
      finite_ &= state_weights_.emplace_back(hidden, gates).set_columns([&](int64_t c) {
        return row_of<T>(of(weights, d, kWeightHh), c);
      });
      copy_vector(of(weights, d, kBiasHh), &state_bias_[d * with_overrun<T>(gates)]);
    }
  }

  int64_t input_width() const { return whole_lines<T>(directions * gates); }

  // [rows, input_width()], to be filled with each word's gate inputs.
  Buffer<T> gate_inputs(int64_t rows) const {
    Buffer<T> inputs(rows * input_width() + kLine<T>);
    std::fill_n(&inputs[rows * input_width()], kLine<T>, T{});
    return inputs;
  }

  // Runs one direction, and calls visit(member, position, GruStep) after each word.
  template <class Visit>
  void run(const Cohort& cohort, int64_t direction, const T* gate_inputs,
           const Visit& visit) const {
    const int64_t members = cohort.size(), state_size = whole_lines<T>(hidden);
    const int64_t gate_size = with_overrun<T>(gates);
    const auto states = Buffer<T>::zeros(2 * members * state_size);
    const auto scratch = Buffer<T>::zeros(members * (2 * gate_size + state_size));
    T *before = states.data(), *after = before + members * state_size;
    T *terms = scratch.data(), *gate_values = terms + members * gate_size;
    T* candidates = gate_values + members * gate_size;
    const T* bias = &state_bias_[direction * gate_size];
    const Buffer<Row<T>> rows(members);

    for (int64_t step = 0; step < cohort.steps(); ++step, std::swap(before, after)) {
      const int64_t running = cohort.running(step);
      const bool only_bias = step == 0 && finite_;  // the first state is zero
      for (int64_t m = 0; m < running; ++m) {
        rows[m] = {before + m * state_size, bias, terms + m * gate_size};
      }
      if (!only_bias) multiply(rows.data(), running, 1, state_weights_[direction]);

      auto input_of = [&](int64_t m) {
        const int64_t row = cohort.members[m].first_row + cohort.position(m, step, direction);
        return gate_inputs + row * input_width() + direction * gates;
      };
      for (int64_t m = 0; m < running; ++m) {
        compute_gates(input_of(m), only_bias ? bias : rows[m].out, gate_values + m * gate_size);
      }
      for (int64_t m = 0; m < running; ++m) {
        const T* term = (only_bias ? bias : rows[m].out) + 2 * hidden;
        T *candidate = candidates + m * state_size, *state = after + m * state_size;
        const GruStep<T> values{gate_values + m * gate_size, candidate, term, rows[m].in, state};
        update_state(input_of(m) + 2 * hidden, values, candidate, state);
        visit(m, cohort.position(m, step, direction), values);
      }
    }
  }

 private:
  HMLGSN_INLINE void compute_gates(const T* input, const T* term, T* gate_values) const {
    for (int64_t j = 0, end = 2 * hidden; j < end; j += kLanes<T>) {
      store(gate_values + j, sigmoid(load(input + j) + load(term + j)));
    }
  }

  HMLGSN_INLINE void update_state(const T* input, GruStep<T> step, T* candidate, T* state) const {
    const T *reset = step.reset_and_update, *update = reset + hidden;
    for (int64_t j = 0, end = hidden; j < end; j += kLanes<T>) {
      const Vector<T> value =
          tanh(load(input + j) + load(reset + j) * load(step.recurrent_term + j));
      store(candidate + j, value);
      store(state + j, value + load(update + j) * (load(step.state_before + j) - value));
    }
  }

  std::vector<Panels<T>> state_weights_;
  Buffer<T> state_bias_;
  bool finite_ = true;
};

}  // namespace hmlgsn::HMLGSN_ISA
