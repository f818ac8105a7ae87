// A recurrent layer's backward pass, a direction at a time. Each cohort runs its recurrence in
// reverse, which leaves the gradient of each word's gates. Whenever some two hundred of those are
// in cache, products of them give the gradients of the weights and of the inputs that need one.
//
// For a small layer, threads take cohorts and sum the weights' gradients apart; the sums are added
// in a fixed order. For a large one, or few cohorts, they share each product instead.
#pragma once

#include <optional>
#include <vector>

#include "cpu/api.h"
#include "cpu/rnn/cell_gradients.h"
#include "cpu/rnn/shape.h"

namespace hmlgsn::HMLGSN_ISA {

// Where one direction's gradients are summed. Each is null if it is not needed.
template <class T>
struct RnnSums {
  T* weights[RnnShape::kPerDirection];
  Array gates;  // of the word table
};

// One direction's weights, packed with the gates as their depth.
template <class T>
struct TransposedWeights {
  TransposedWeights(const Rnn& call, const RnnShape& shape, const RnnGradients& grads,
                    int64_t direction, int workers)
      : of_state(shape.gates, shape.hidden) {
    auto pack = [&](Panels<T>& panels, const T* values, int64_t stride) {
      const int parts = gemm_workers(workers, 1, shape.gates, panels.columns());
      parallel_parts(parts, shape.gates, [&](int64_t first, int64_t end) {
        for (int64_t gate = first; gate < end; ++gate) panels.set_row(gate, values + gate * stride);
      });
    };
    pack(of_state, shape.of<T>(call.weights, direction, shape.kWeightHh), shape.hidden);
    const T* values = shape.of<T>(call.weights, direction, shape.kWeightIh);
    for (size_t part = 0; part < call.inputs.size(); ++part) {
      const int64_t features = Words<T>(call.inputs[part]).features;
      auto& panels = of_inputs.emplace_back();
      if (grads.inputs[part].dims)
        pack(panels.emplace(shape.gates, features), values, shape.features);
      values += features;
    }
  }

  Panels<T> of_state;
  std::vector<std::optional<Panels<T>>> of_inputs;  // for each that needs a gradient
};

// What one thread does in one direction.
template <class T>
class RnnReverse : RnnShape {
 public:
  RnnReverse(const Rnn& call, const Sentences& sentences, const RnnOutputs& grad_outputs,
             const RnnGradients& grads, const TransposedWeights<T>& weights, int64_t direction,
             const RnnSums<T>& sums, int workers)
      : RnnShape(call.cell, call.weights),
        call_(call),
        sentences_(sentences),
        grad_outputs_(grad_outputs),
        grads_(grads),
        weights_(weights),
        direction_(direction),
        sums_(sums),
        workers_(workers),
        lines_(whole_lines<T>(hidden)),
        term_offset_(cell == Cell::kGru ? whole_lines<T>(gates) : 0),
        stride_(odd_lines<T>(term_offset_ + gates)),
        room_(std::min(kMostRows, sentences.words())),
        grad_gates_(room_ * stride_),
        rows_(room_) {}

  void run(const Cohort& cohort) {
    // For each member: the gradients of the hidden state, and of the cell or the reset state.
    const int64_t member_size = odd_lines<T>(2 * lines_);
    const auto grad_states = Buffer<T>::zeros(cohort.size() * member_size);
    auto for_each_part = [&](const Array& array, auto visit) {
      for (int64_t m = 0; array.data && m < cohort.size(); ++m) {
        T* given = array.at<T>() +
                   (direction_ * sentences_.count() + cohort.members[m].sentence) * state_size;
        for (int part = 0; part < state_count(cell); ++part) {
          visit(given + part * hidden, &grad_states[m * member_size + part * lines_]);
        }
      }
    };
    for_each_part(grad_outputs_.final, [&](T* given, T* own) { copy_row(given, hidden, own); });
    for (int64_t step = cohort.steps() - 1; step >= 0; --step) {
      step_backward(cohort, step, grad_states.data(), member_size);
    }
    for_each_part(grads_.initial, [&](T* given, T* own) { copy_row(own, hidden, given); });
  }

  // Takes the products of the words so far. The first time, that sets the sums even with no words.
  void flush() {
    const int64_t count = words_.size();
    if (count == 0 && started_) return;
    for (size_t part = 0; part < grads_.inputs.size(); ++part) {
      if (!weights_.of_inputs[part]) continue;
      const Words<T> grad(grads_.inputs[part]);
      for (int64_t i = 0; i < count; ++i) {
        T* out = grad.at(words_[i]);
        rows_[i] = {grad_gates(i), direction_ ? out : nullptr, out};
      }
      gemm(workers_, rows_.data(), count, gates, matrix_of(*weights_.of_inputs[part]));
    }
    for (int64_t i = 0; sums_.gates.data && i < count; ++i) {
      T* entry = entry_of<T>(sums_.gates, call_.gates.rows, words_[i].index);
      add_row(grad_gates(i), gates, entry + direction_ * gates);
    }
    if (sums_.weights[kWeightHh]) add_weight_gradients();
    words_.clear();
    started_ = true;
  }

 private:
  // One strided line of each word stays in L1, and their packed inputs in L2.
  static constexpr int64_t kMostRows = 256;

  T* grad_gates(int64_t i) const { return &grad_gates_[i * stride_]; }
  const T* saved(const Word& word) const {
    return call_.saved.at<T>(word.index) + direction_ * saved_size;
  }

  void step_backward(const Cohort& cohort, int64_t step, T* grad_states, int64_t member_size) {
    const int64_t running = cohort.running(step);
    if (int64_t(words_.size()) + running > room_) flush();
    const int64_t first = words_.size();
    for (int64_t m = 0; m < running; ++m) {
      const Word word = words_.emplace_back(cohort.word(sentences_, m, step, direction_));
      T *grad_state = grad_states + m * member_size, *grad = grad_gates(first + m);
      if (step > 0) prefetch(saved(cohort.word(sentences_, m, step - 1, direction_)), saved_size);
      add_output_gradients(word, cohort.members[m].length, grad_state);
      if (cell == Cell::kGru) {
        gru_step_backward(saved(word), hidden, grad_state, grad, grad + term_offset_);
      } else if (cell == Cell::kLstm) {
        lstm_step_backward(saved(word), hidden, grad_state, grad_state + lines_, grad);
      } else {
        paper_gru_update_backward(saved(word), hidden, grad_state, grad);
        rows_[m] = {grad + state_gates, nullptr, grad_state + lines_};
      }
    }
    if (cell == Cell::kPaperGru) multiply_by_state_weights(running, state_gates, hidden);
    for (int64_t m = 0; m < running; ++m) {
      T *grad_state = grad_states + m * member_size, *grad = grad_gates(first + m);
      if (cell == Cell::kPaperGru) {
        paper_gru_reset_backward(saved(words_[first + m]), hidden, grad_state + lines_, grad_state,
                                 grad);
      }
      rows_[m] = {grad + term_offset_, grad_state, grad_state};
    }
    if (step > 0 || grads_.initial.data) multiply_by_state_weights(running, 0, state_gates);
  }

  void multiply_by_state_weights(int64_t running, int64_t first_gate, int64_t count) const {
    Matrix<T> matrix = matrix_of(weights_.of_state, first_gate);
    matrix.columns = lines_;
    gemm(workers_, rows_.data(), running, count, matrix);
  }

  void add_output_gradients(const Word& word, int64_t length, T* grad_state) const {
    auto add = [&](const T* grads, T share) HMLGSN_INLINE_LAMBDA {
      for_each_vector<T>(hidden, [&](Lanes at) HMLGSN_INLINE_LAMBDA {
        T* sum = grad_state + at.first;
        store(sum, load(sum) + at.of(grads + direction_ * hidden) * share);
      });
    };
    if (grad_outputs_.states.data) add(Words<const T>(grad_outputs_.states).at(word), 1);
    if (grad_outputs_.mean.data) add(grad_outputs_.mean.at<T>(word.sentence), T{1} / length);
  }

  void add_weight_gradients() const {
    int64_t first_feature = 0;
    for (const Array& input : call_.inputs) {
      const Words<const T> part(input);
      add_product(
          0, gates, part.features, [&](const Word& word) { return part.at(word); },
          sums_.weights[kWeightIh] + first_feature, features);
      first_feature += part.features;
    }
    add_product(
        term_offset_, state_gates, hidden,
        [&](const Word& word) { return saved(word) + saved_size - hidden; },
        sums_.weights[kWeightHh], hidden);
    if (cell == Cell::kPaperGru) {
      add_product(
          state_gates, hidden, hidden, [&](const Word& word) { return saved(word) + 3 * hidden; },
          sums_.weights[kWeightHh] + state_gates * hidden, hidden);
    }
    add_bias_gradient(0, sums_.weights[kBiasIh]);
    add_bias_gradient(term_offset_, sums_.weights[kBiasHh]);
  }

  // sums [count, columns] += `count` of the gates' gradients, transposed, . each word's values
  template <class ValuesOf>
  void add_product(int64_t first_gate, int64_t count, int64_t columns, const ValuesOf& values_of,
                   T* sums, int64_t sum_stride) const {
    const int64_t depth = words_.size();
    const int workers = gemm_workers(workers_, depth, count, columns);
    parallel_parts(workers, count, [&](int64_t first, int64_t end) {
      Panels<T> values(depth, columns);  // each thread packs its own, into its own cache
      for (int64_t i = 0; i < depth; ++i) values.set_row(i, values_of(words_[i]));
      gemm_transposed(grad_gates(0) + first_gate + first, stride_, end - first, depth,
                      matrix_of(values), sums + first * sum_stride, sum_stride, started_);
    });
  }

  void add_bias_gradient(int64_t first_gate, T* sums) const {
    const int64_t count = words_.size();
    for_each_vector<T>(gates, [&](Lanes at) HMLGSN_INLINE_LAMBDA {
      Vector<T> parts[4] = {};
      for (int64_t i = 0; i < count; i += 4) {
        HMLGSN_UNROLL
        for (int j = 0; j < 4; ++j) {
          if (i + j < count) parts[j] += at.of(grad_gates(i + j) + first_gate);
        }
      }
      const Vector<T> total = (parts[0] + parts[1]) + (parts[2] + parts[3]);
      at.set(sums, started_ ? at.of(sums) + total : total);
    });
  }

  const Rnn& call_;
  const Sentences& sentences_;
  const RnnOutputs& grad_outputs_;
  const RnnGradients& grads_;
  const TransposedWeights<T>& weights_;
  const int64_t direction_;
  const RnnSums<T> sums_;
  const int workers_;
  const int64_t lines_;
  const int64_t term_offset_;  // to the gradients of the state's terms, where those differ
  const int64_t stride_, room_;
  const Buffer<T> grad_gates_;  // a row for each of words_
  const Buffer<Row<T>> rows_;
  std::vector<Word> words_;
  bool started_ = false;
};

// A second thread's sums: zeros, in the shapes of the first's.
template <class T>
class SpareSums {
 public:
  SpareSums(const RnnShape& shape, const RnnSums<T>& like)
      : sizes_{shape.gates * shape.features, shape.gates * shape.hidden, shape.gates, shape.gates},
        values_(like.weights[shape.kWeightHh] ? shape.gates * (shape.features + shape.hidden + 2)
                                              : 0),
        table_(Buffer<T>::zeros(like.gates.size[0] * like.gates.size[1])),
        sums{{}, like.gates} {
    for (int64_t i = 0, used = 0; like.weights[shape.kWeightHh] && i < 4; used += sizes_[i++]) {
      sums.weights[i] = &values_[used];
    }
    if (!like.gates.data) return;
    sums.gates.data = table_.data();
    sums.gates.stride[0] = like.gates.size[1];
  }

  void add_to(const RnnSums<T>& total) const {
    for (int i = 0; i < 4 && sums.weights[i]; ++i) {
      add_row(sums.weights[i], sizes_[i], total.weights[i]);
    }
    for (int64_t row = 0; row < total.gates.size[0]; ++row) {
      add_row(sums.gates.template at<T>(row), total.gates.size[1], total.gates.template at<T>(row));
    }
  }

 private:
  int64_t sizes_[RnnShape::kPerDirection];
  Buffer<T> values_, table_;

 public:
  RnnSums<T> sums;
};

// Each cohort goes to the worker with the fewest words so far: balanced, and the same each time.
inline std::vector<int> assign_to_workers(const std::vector<Cohort>& cohorts, int workers) {
  std::vector<int64_t> loads(workers);
  std::vector<int> owners;
  for (const Cohort& cohort : cohorts) {
    owners.push_back(std::min_element(loads.begin(), loads.end()) - loads.begin());
    loads[owners.back()] += cohort.rows;
  }
  return owners;
}

template <class T>
void rnn_backward(const Rnn& call, const RnnOutputs& grad_outputs, const RnnGradients& grads) {
  const RnnShape shape(call.cell, call.weights);
  const Sentences sentences = sentences_of(call);
  const int workers =
      workers_for(call.threads, std::max<int64_t>(sentences.words(), 8) * shape.word_cost());
  const bool small = shape.stay_in_cache<T>(shape.gates * shape.hidden / 2);
  const std::vector<Cohort> cohorts = shape.cohorts<T>(sentences, small ? workers : 1);
  const int outer = small && int64_t(cohorts.size()) >= workers ? workers : 1;
  const std::vector<int> owners = assign_to_workers(cohorts, outer);
  for (const Array& grad : grads.inputs) Words<T>(grad).zero_padding(sentences, workers);

  for (int64_t d = 0; d < shape.directions; ++d) {
    const TransposedWeights<T> weights(call, shape, grads, d, workers);
    RnnSums<T> sums = {{}, grads.gates};
    for (int i = 0; i < shape.kPerDirection && !grads.weights.empty(); ++i) {
      sums.weights[i] = shape.of<T>(grads.weights, d, RnnShape::Weight(i));
    }
    std::vector<SpareSums<T>> spares;
    for (int worker = 1; worker < outer; ++worker) spares.emplace_back(shape, sums);
    on_each_worker(outer, [&](int worker) {
      RnnReverse<T> reverse(call, sentences, grad_outputs, grads, weights, d,
                            worker ? spares[worker - 1].sums : sums, workers / outer);
      for (size_t i = 0; i < cohorts.size(); ++i) {
        if (owners[i] == worker) reverse.run(cohorts[i]);
      }
      reverse.flush();
    });
    for (const SpareSums<T>& spare : spares) spare.add_to(sums);
  }
}

}  // namespace hmlgsn::HMLGSN_ISA
