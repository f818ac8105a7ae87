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
#include "cpu/partial_sums.h"
#include "cpu/rnn/layer.h"

namespace hmlgsn::HMLGSN_ISA {

struct LayerBackward : RnnLayer {
  const Sentences& sentences;
  const Arrays& inputs;
  const RnnOutputs& grad_outputs;
  const Arrays& grad_inputs;
  const RnnGradients& grads;  // of the whole stack's weights and initial states
};

// Where one direction's gradients are summed. Each is null if it is not needed.
template <class T>
struct RnnSums {
  T* weights[kPerDirection];
  Array gates;  // of the word table
};

// One direction's weights, packed with the gates as their depth.
template <class T>
struct TransposedWeights {
  TransposedWeights(const LayerBackward& layer, int64_t direction, int workers)
      : of_state(layer.depth_of(layer.gates).size(), layer.hidden) {
    const Depth depth = layer.depth_of(layer.gates);
    auto pack = [&](Panels<T>& panels, Stored<T> values, int64_t stride) {
      const int parts = gemm_workers(workers, 1, layer.gates, panels.columns());
      parallel_parts(parts, depth.size(), [&](int64_t first, int64_t end) {
        pack_rows([=](int64_t gate) { return values + gate * stride; }, depth, first, end, panels);
      });
    };
    pack(of_state, layer.of<T>(layer.call.weights, direction, kWeightHh), layer.hidden);
    Stored<T> values = layer.of<T>(layer.call.weights, direction, kWeightIh);
    for (size_t part = 0; part < layer.inputs.size(); ++part) {
      const int64_t features = Words<T>(layer.inputs[part]).features;
      auto& panels = of_inputs.emplace_back();
      if (layer.grad_inputs[part].dims)
        pack(panels.emplace(depth.size(), features), values, layer.features);
      values = values + features;
    }
  }

  Panels<T> of_state;
  std::vector<std::optional<Panels<T>>> of_inputs;  // for each that needs a gradient
};

// What one thread does in one direction.
template <class T>
class RnnReverse : LayerBackward {
 public:
  RnnReverse(const LayerBackward& layer, const TransposedWeights<T>& weights, int64_t direction,
             const RnnSums<T>& sums, int workers)
      : LayerBackward(layer),
        cell_(cell<T>()),
        weights_(weights),
        direction_(direction),
        sums_(sums),
        workers_(workers),
        lines_(whole_lines<T>(hidden)),
        term_offset_(cell_.scales_terms ? whole_lines<T>(gates) : 0),
        stride_(odd_lines<T>(term_offset_ + gates)),
        room_(std::min(kMostRows, sentences.words())),
        grad_gates_(room_ * stride_),
        paired_(call.in_bfloat16 ? depth_of(room_).size() * stride_ : 0),
        rows_(room_) {}

  void run(const Cohort& cohort) {
    // For each member: the gradients of its states, and of a second product's input.
    const int64_t member_size = odd_lines<T>((kMostStates + 1) * lines_);
    const auto scratch = Buffer<T>::zeros(cohort.size() * member_size);
    const Buffer<StepGradients<T>> steps(cohort.size());
    for (int64_t m = 0; m < cohort.size(); ++m) {
      T* const own = &scratch[m * member_size];
      steps[m] = {nullptr, {own, own + lines_}, nullptr, nullptr, own + kMostStates * lines_};
    }
    auto for_each_state = [&](const Array* states, auto visit) {
      for (int part = 0; part < cell_.states; ++part) {
        for (int64_t m = 0; states[part].data && m < cohort.size(); ++m) {
          visit(state_in<T>(states[part], direction_, cohort.members[m].sentence),
                steps[m].states[part]);
        }
      }
    };
    for_each_state(grad_outputs.final, [&](T* given, T* own) { copy_row(given, hidden, own); });
    for (int64_t step = cohort.steps() - 1; step >= 0; --step) {
      step_backward(cohort, step, steps.data());
    }
    for_each_state(grads.initial, [&](T* wanted, T* own) { copy_row(own, hidden, wanted); });
  }

  // Takes the products of the words so far. The first time, that sets the sums even with no words.
  void flush() {
    const int64_t count = words_.size();
    if (count == 0 && started_) return;
    for (size_t part = 0; part < grad_inputs.size(); ++part) {
      if (weights_.of_inputs[part])
        input_gradient(*weights_.of_inputs[part], Words<T>(grad_inputs[part]));
    }
    for (int64_t i = 0; sums_.gates.data && i < count; ++i) {
      T* entry = entry_of<T>(sums_.gates, call.gates.rows, words_[i].index);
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
  const T* saved(const Word& word) const { return saved_at<T>(word.index, direction_); }

  void step_backward(const Cohort& cohort, int64_t step, StepGradients<T>* steps) {
    const int64_t running = cohort.running(step);
    if (int64_t(words_.size()) + running > room_) flush();
    for (int64_t m = 0; m < running; ++m) {
      StepGradients<T>& own = steps[m];
      own.inputs = grad_gates(words_.size()), own.terms = own.inputs + term_offset_;
      const Word word = words_.emplace_back(cohort.word(sentences, m, step, direction_));
      own.saved = saved(word);
      if (step > 0) prefetch_word(cohort.word(sentences, m, step - 1, direction_));
      add_output_gradients(word, cohort.members[m].length, own.states[0]);
      cell_.step_backward(own, hidden);
      rows_[m] = {own.terms + state_gates, nullptr, own.inner};
    }
    if (cell_.finish_backward) multiply_by_state_weights(running, state_gates, gates - state_gates);
    for (int64_t m = 0; m < running; ++m) {
      if (cell_.finish_backward) cell_.finish_backward(steps[m], hidden);
      rows_[m] = {steps[m].terms, steps[m].states[0], steps[m].states[0]};
    }
    if (step > 0 || grads.initial[0].data) multiply_by_state_weights(running, 0, state_gates);
  }

  void prefetch_word(const Word& word) const {
    prefetch(saved(word), saved_size);
    if (!grad_outputs.states.data) return;
    const Stored<T> grad = Words<const T>(grad_outputs.states).stored(word) + direction_ * hidden;
    prefetch(static_cast<const char*>(grad.data), grad.bytes(hidden));
  }

  void multiply_by_state_weights(int64_t running, int64_t first_gate, int64_t count) const {
    multiply(running, {first_gate, count, call.in_bfloat16}, weights_.of_state, lines_);
  }

  void multiply(int64_t rows, Depth depth, const Panels<T>& weights, int64_t columns) const {
    Matrix<T> matrix = matrix_of(weights, depth.first(), depth.in_pairs);
    matrix.columns = columns;
    const StagedRows<T> staged(rows_.data(), rows, Storage::kComputed, depth);
    gemm(workers_, staged.data(), rows, depth.size(), matrix);
  }

  // The second direction adds to the first's.
  void input_gradient(const Panels<T>& weights, const Words<T>& grad) const {
    const int64_t count = words_.size(), stride = odd_lines<T>(grad.features);
    const bool is_half = grad.storage != Storage::kComputed;
    const Buffer<T> sums(is_half ? count * stride : 0);
    for (int64_t i = 0; i < count; ++i) {
      T* const out = is_half ? &sums[i * stride] : grad.at(words_[i]);
      if (is_half && direction_) convert_row<T>(grad.stored(words_[i]), grad.features, out);
      rows_[i] = {grad_gates(i), direction_ ? out : nullptr, out};
    }
    multiply(count, depth_of(gates), weights, grad.features);
    for (int64_t i = 0; is_half && i < count; ++i) {
      convert_row<T>(rows_[i].out, grad.features, grad.stored(words_[i]));
    }
  }

  void add_output_gradients(const Word& word, int64_t length, T* grad_state) const {
    auto add = [&](Stored<T> given, T share) HMLGSN_INLINE_LAMBDA {
      for_each_vector<T>(hidden, [&](Lanes at) HMLGSN_INLINE_LAMBDA {
        T* sum = grad_state + at.first;
        store(sum, load(sum) + (given + direction_ * hidden).get(at) * share);
      });
    };
    if (grad_outputs.states.data) add(Words<const T>(grad_outputs.states).stored(word), 1);
    if (grad_outputs.mean.data) add(grad_outputs.mean.at<T>(word.sentence), T{1} / length);
  }

  void add_weight_gradients() const {
    if (call.in_bfloat16) pair_words();
    int64_t first_feature = 0;
    for (const Array& input : inputs) {
      const Words<const T> part(input);
      add_product(
          0, gates, part.features, [&](const Word& word) { return part.stored(word); },
          sums_.weights[kWeightIh] + first_feature, features);
      first_feature += part.features;
    }
    add_product(
        term_offset_, state_gates, hidden,
        [&](const Word& word) { return saved(word) + saved_size - hidden; },
        sums_.weights[kWeightHh], hidden);
    if (state_gates < gates) {
      add_product(
          term_offset_ + state_gates, gates - state_gates, hidden,
          [&](const Word& word) { return saved(word) + saved_size - 2 * hidden; },
          sums_.weights[kWeightHh] + state_gates * hidden, hidden);
    }
    if (!sums_.weights[kBiasIh]) return;
    add_bias_gradient(0, sums_.weights[kBiasIh]);
    add_bias_gradient(term_offset_, sums_.weights[kBiasHh]);
  }

  // The weights' gradients sum over the words, so there neighbouring words make the pairs.
  void pair_words() const {
    const Depth depth = depth_of(words_.size());
    parallel_parts(gemm_workers(workers_, depth.features, 8, gates), depth.size(),
                   [&](int64_t first, int64_t end) {
                     for (int64_t pair = first; pair < end; ++pair) {
                       T* const to = &paired_[pair * stride_];
                       for (const int64_t offset : {int64_t{0}, term_offset_}) {
                         stage_across<T>(
                             [&](int64_t i) { return grad_gates(i) + offset; }, depth, pair, gates,
                             [=](int64_t at, Vector<T> pairs)
                                 HMLGSN_INLINE_LAMBDA { store(to + offset + at, pairs); });
                         if (!term_offset_) break;
                       }
                     }
                   });
  }

  // sums [count, columns] += `count` of the gates' gradients, transposed, . each word's values
  template <class ValuesOf>
  void add_product(int64_t first_gate, int64_t count, int64_t columns, const ValuesOf& values_of,
                   T* sums, int64_t sum_stride) const {
    const Depth depth = depth_of(words_.size());
    const T* const grads = (depth.in_pairs ? paired_ : grad_gates_).data() + first_gate;
    const int workers = gemm_workers(workers_, depth.features, count, columns);
    parallel_parts(workers, count, [&](int64_t first, int64_t end) {
      Panels<T> values(depth.size(), columns);  // each thread packs its own, into its own cache
      pack_rows([&](int64_t i) { return values_of(words_[i]); }, depth, 0, depth.size(), values);
      gemm_transposed(grads + first, stride_, end - first, depth.size(),
                      matrix_of(values, 0, depth.in_pairs), sums + first * sum_stride, sum_stride,
                      started_);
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

  const Cell<T>& cell_;
  const TransposedWeights<T>& weights_;
  const int64_t direction_;
  const RnnSums<T> sums_;
  const int workers_;
  const int64_t lines_;
  const int64_t term_offset_;  // to the gradients of the state's terms, where those differ
  const int64_t stride_, room_;
  const Buffer<T> grad_gates_;  // a row for each of words_
  const Buffer<T> paired_;      // the same, a row for each two of them
  const Buffer<Row<T>> rows_;
  std::vector<Word> words_;
  bool started_ = false;
};

// Where one of the threads sums a direction's gradients. All but the first sum `apart`.
template <class T>
RnnSums<T> sums_of(const LayerBackward& layer, int64_t direction, PartialSums<T>* apart) {
  const auto own = [&](const Array& total) { return apart ? apart->part_of(total) : total; };
  const Array* weights = &layer.grads.weights[layer.first_weight(direction)];
  RnnSums<T> sums{{}, own(layer.call.gates.values)};
  for (int i = 0; i < kPerDirection; ++i) sums.weights[i] = own(weights[i]).template at<T>();
  // The table is added to, whereas the weights' sums are first set.
  if (apart) std::fill_n(sums.gates.template at<T>(), sums.gates.size[0] * sums.gates.size[1], T{});
  return sums;
}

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
void layer_backward(const LayerBackward& layer) {
  const Rnn& call = layer.call;
  const Sentences& sentences = layer.sentences;
  const int workers =
      workers_for(call.threads, std::max<int64_t>(sentences.words(), 8) * layer.word_cost());
  const bool small = layer.stay_in_cache<T>(layer.gates * layer.hidden / 2);
  const std::vector<Cohort> cohorts = layer.cohorts<T>(sentences, small ? workers : 1);
  const int outer = small && int64_t(cohorts.size()) >= workers ? workers : 1;
  const std::vector<int> owners = assign_to_workers(cohorts, outer);
  for (const Array& grad : layer.grad_inputs) Words<T>(grad).zero_padding(sentences, workers);

  for (int64_t d = 0; d < layer.directions; ++d) {
    const TransposedWeights<T> weights(layer, d, workers);
    PartialSums<T> apart;
    std::vector<RnnSums<T>> sums;
    for (int i = 0; i < outer; ++i) sums.push_back(sums_of(layer, d, i ? &apart : nullptr));
    on_each_worker(outer, [&](int worker) {
      RnnReverse<T> reverse(layer, weights, d, sums[worker], workers / outer);
      for (size_t i = 0; i < cohorts.size(); ++i) {
        if (owners[i] == worker) reverse.run(cohorts[i]);
      }
      reverse.flush();
    });
    apart.add_to_totals();
  }
}

}  // namespace hmlgsn::HMLGSN_ISA
