// The GRU's backward pass. Each cohort runs its recurrence in reverse, leaving the gradient of
// every word's gates; products of those give the gradients of the weights and of the inputs that
// need one. Each worker sums weights apart, and the sums are added in a fixed order.
#pragma once

#include <optional>
#include <vector>

#include "api.h"
#include "gru_cell.h"

namespace hmlgsn::HMLGSN_ISA {

template <class T>
class GruBackward : GruShape {
 public:
  GruBackward(const Gru& call, const GruOutputs& grad_outputs, const Arrays& grad_inputs,
              const Arrays& grad_weights)
      : GruShape(call.weights),
        call_(call),
        grad_outputs_(grad_outputs),
        grad_inputs_(grad_inputs),
        grad_weights_(grad_weights),
        sentences_(call.inputs[0], call.lengths),
        workers_(workers_for(call.threads, sentences_.words() * word_cost())),
        all_gates_(directions * gates),
        input_columns_(whole_lines<T>(features + 1)),
        state_columns_(whole_lines<T>(hidden + 1)) {
    for (int64_t d = 0; d < directions; ++d) {
      set_rows(state_weights_.emplace_back(gates, hidden), 0, of(call.weights, d, kWeightHh), 0);
    }
    int64_t first_feature = 0;
    for (size_t part = 0; part < call.inputs.size(); ++part) {
      const int64_t part_features = Words<T>(call.inputs[part]).features;
      auto& weights = input_weights_.emplace_back();
      if (grad_inputs[part].dims) {
        weights.emplace(all_gates_, part_features);
        for (int64_t d = 0; d < directions; ++d) {
          set_rows(*weights, d * gates, of(call.weights, d, kWeightIh), first_feature);
        }
        Words<T>(grad_inputs[part]).zero_padding(sentences_, workers_);
      }
      first_feature += part_features;
    }
  }

  void run() const {
    const std::vector<Cohort> cohorts = form_cohorts(sentences_);
    const int64_t sum_size =
        grad_weights_.empty() ? 0 : all_gates_ * (input_columns_ + state_columns_);
    std::vector<Buffer<T>> sums;
    for (int worker = 0; worker < workers_; ++worker) sums.emplace_back(sum_size);
    const std::vector<int> owners = assign_to_workers(cohorts);
    parallel_for(workers_, workers_, [&](int64_t worker) {
      std::fill_n(sums[worker].data(), sum_size, T{});
      for (size_t i = 0; i < cohorts.size(); ++i) {
        if (owners[i] == worker && cohorts[i].rows > 0) run_cohort(cohorts[i], sums[worker].data());
      }
    });
    for (int worker = 1; worker < workers_; ++worker) {
      add_strided(sums[worker].data(), 1, sum_size, sums[0].data());
    }
    if (sum_size > 0) write_weight_gradients(sums[0].data());
  }

 private:
  void set_rows(Panels<T>& panels, int64_t first_row, const Array& weight, int64_t column) const {
    for (int64_t gate = 0; gate < gates; ++gate) {
      const auto [values, step] = row_of<T>(weight, gate);
      panels.set_row(first_row + gate, values + column * step, step);
    }
  }

  // Each cohort goes to the worker with the fewest words so far: balanced, and the same each time.
  std::vector<int> assign_to_workers(const std::vector<Cohort>& cohorts) const {
    std::vector<int64_t> loads(workers_);
    std::vector<int> owners;
    for (const Cohort& cohort : cohorts) {
      owners.push_back(std::min_element(loads.begin(), loads.end()) - loads.begin());
      loads[owners.back()] += cohort.rows;
    }
    return owners;
  }

  const T* saved(const Word& word, int64_t direction) const {
    return static_cast<const T*>(call_.saved.data) +
           (word.index * directions + direction) * Gru::kSavedValues * hidden;
  }

  void run_cohort(const Cohort& cohort, T* sums) const {
    const std::vector<Word> words = cohort.words(sentences_);
    // [word, direction, gate]: the gradients of the input's and the state's term in each gate.
    const Buffer<T> input_terms(cohort.rows * all_gates_), state_terms(cohort.rows * all_gates_);
    for (int64_t d = 0; d < directions; ++d) {
      run_in_reverse(cohort, words, d, &input_terms[d * gates], &state_terms[d * gates]);
    }
    for (size_t part = 0; part < input_weights_.size(); ++part) {
      if (input_weights_[part]) write_input_gradient(part, words, input_terms.data());
    }
    if (grad_weights_.empty()) return;
    // One strided line of each of 192 words stays in L1, and their packed inputs in L2.
    const int64_t passes = ceil_div(cohort.rows, 192);
    for (int64_t pass = 0; pass < passes; ++pass) {
      const int64_t first = cohort.rows * pass / passes, end = cohort.rows * (pass + 1) / passes;
      add_weight_gradients(&words[first], end - first, &input_terms[first * all_gates_],
                           &state_terms[first * all_gates_], sums);
    }
  }

  void run_in_reverse(const Cohort& cohort, const std::vector<Word>& words, int64_t direction,
                      T* input_terms, T* state_terms) const {
    const int64_t state_size = whole_lines<T>(hidden);
    const auto grad_states = Buffer<T>::zeros(cohort.size() * state_size);
    const Buffer<Row<T>> rows(cohort.size());
    for (int64_t step = cohort.steps() - 1; step >= 0; --step) {
      const int64_t running = cohort.running(step);
      for (int64_t m = 0; m < running; ++m) {
        const Cohort::Member& member = cohort.members[m];
        const int64_t row = member.first_row + cohort.position(m, step, direction);
        T *grad_state = &grad_states[m * state_size], *terms = state_terms + row * all_gates_;
        add_output_gradients(words[row], direction, member.length, step, grad_state);
        step_backward(saved(words[row], direction), grad_state, input_terms + row * all_gates_,
                      terms);
        rows[m] = {terms, grad_state, grad_state};
      }
      if (step > 0) multiply(rows.data(), running, 1, state_weights_[direction]);
    }
  }

  void add_output_gradients(const Word& word, int64_t direction, int64_t length, int64_t step,
                            T* grad_state) const {
    if (const Array& final = grad_outputs_.final; final.dims && step == length - 1) {
      const T* grad = row_of<T>(final, direction).data + word.sentence * final.stride[1];
      add_strided(grad, final.stride[2], hidden, grad_state);
    }
    if (grad_outputs_.states.dims) {
      const Words<const T> states(grad_outputs_.states);
      add_strided(states.at(word) + direction * hidden * states.step, states.step, hidden,
                  grad_state);
    }
    if (grad_outputs_.mean.dims) {
      const auto [grad, stride] = row_of<T>(grad_outputs_.mean, word.sentence);
      const T share = T{1} / length;
      for (int64_t j = 0; j < hidden; ++j) {
        grad_state[j] += grad[(direction * hidden + j) * stride] * share;
      }
    }
  }

  // Leaves in `grad_state` the part that goes straight to the state before.
  void step_backward(const T* __restrict saved, T* __restrict grad_state, T* __restrict input_terms,
                     T* __restrict state_terms) const {
    const int64_t h = hidden;
    HMLGSN_INDEPENDENT_ITERATIONS
    for (int64_t j = 0; j < h; ++j) {
      const T reset = saved[j], update = saved[h + j], candidate = saved[2 * h + j];
      const T recurrent_term = saved[3 * h + j], before = saved[4 * h + j], grad = grad_state[j];
      const T grad_candidate = grad * (1 - update) * (1 - candidate * candidate);
      input_terms[j] = state_terms[j] = grad_candidate * recurrent_term * reset * (1 - reset);
      input_terms[h + j] = state_terms[h + j] = grad * (before - candidate) * update * (1 - update);
      input_terms[2 * h + j] = grad_candidate;
      state_terms[2 * h + j] = grad_candidate * reset;
      grad_state[j] = grad * update;
    }
  }

  void write_input_gradient(size_t part, const std::vector<Word>& words, const T* terms) const {
    const Panels<T>& weights = *input_weights_[part];
    const Words<T> grad(grad_inputs_[part]);
    const int64_t count = words.size();
    const auto zeros = Buffer<T>::zeros(weights.width());
    const Buffer<T> results(count * weights.width());
    const Buffer<Row<T>> rows(count);
    for (int64_t i = 0; i < count; ++i) {
      rows[i] = {terms + i * all_gates_, zeros.data(), &results[i * weights.width()]};
    }
    multiply(rows.data(), count, 1, weights);
    for (int64_t i = 0; i < count; ++i) std::copy_n(rows[i].out, grad.features, grad.at(words[i]));
  }

  // A column of ones after the features makes the same product sum the biases' gradients.
  void add_weight_gradients(const Word* words, int64_t count, const T* input_terms,
                            const T* state_terms, T* sums) const {
    Panels<T> inputs(count, features + 1), states(count, hidden + 1);
    const Buffer<T> row(std::max(features, hidden) + 1);
    row[features] = 1;
    for (int64_t i = 0; i < count; ++i) {
      T* next = row.data();
      for (const Array& input : call_.inputs) {
        const Words<const T> part(input);
        copy_strided(part.at(words[i]), part.step, part.features, next);
        next += part.features;
      }
      inputs.set_row(i, row.data());
    }
    add_transposed_product(input_terms, all_gates_, all_gates_, inputs, sums);
    row[hidden] = 1;
    for (int64_t d = 0; d < directions; ++d) {
      for (int64_t i = 0; i < count; ++i) {
        std::copy_n(saved(words[i], d) + 4 * hidden, hidden, row.data());
        states.set_row(i, row.data());
      }
      add_transposed_product(state_terms + d * gates, all_gates_, gates, states,
                             sums + all_gates_ * input_columns_ + d * gates * state_columns_);
    }
  }

  void write_weight_gradients(const T* sums) const {
    auto write = [&](const T* row, int64_t gate, int64_t count, Weight weight, Weight bias) {
      auto* weights = static_cast<T*>(of(grad_weights_, gate / gates, weight).data);
      std::copy_n(row, count, weights + gate % gates * count);
      static_cast<T*>(of(grad_weights_, gate / gates, bias).data)[gate % gates] = row[count];
    };
    const T* state_sums = sums + all_gates_ * input_columns_;
    for (int64_t gate = 0; gate < all_gates_; ++gate) {
      write(sums + gate * input_columns_, gate, features, kWeightIh, kBiasIh);
      write(state_sums + gate * state_columns_, gate, hidden, kWeightHh, kBiasHh);
    }
  }

  const Gru& call_;
  const GruOutputs& grad_outputs_;
  const Arrays &grad_inputs_, &grad_weights_;
  const Sentences sentences_;
  const int workers_;
  const int64_t all_gates_, input_columns_, state_columns_;
  std::vector<Panels<T>> state_weights_;                 // for each direction
  std::vector<std::optional<Panels<T>>> input_weights_;  // for each input that needs a gradient
};

template <class T>
void gru_backward(const Gru& call, const GruOutputs& grad_outputs, const Arrays& grad_inputs,
                  const Arrays& grad_weights) {
  GruBackward<T>(call, grad_outputs, grad_inputs, grad_weights).run();
}

}  // namespace hmlgsn::HMLGSN_ISA
