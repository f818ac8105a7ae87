// A recurrent layer's forward pass. A task takes one cohort in one direction. One product gives the
// gate inputs of a hundred or so of its words, and the recurrence reads them while they are still
// in cache. A cohort of a small layer, unless it is very long, takes both directions, which share
// that product.
//
// Threads take tasks. Where there are too few, they share the products of each task instead.
#pragma once

#include <optional>
#include <vector>

#include "cpu/api.h"
#include "cpu/rnn/recurrence.h"

namespace hmlgsn::HMLGSN_ISA {

template <class T>
class RnnForward : RnnLayer {
 public:
  RnnForward(const RnnLayer& layer, const Sentences& sentences, const Arrays& inputs,
             const RnnOutputs& outputs)
      : RnnLayer(layer),
        sentences_(sentences),
        inputs_(inputs),
        outputs_(outputs),
        states_(outputs.states),
        workers_(workers_for(call.threads, std::max<int64_t>(sentences_.words(), 8) * word_cost())),
        width_(with_overrun<T>(directions * gates)) {}

  void run() {
    ready_outputs();
    // Weights too large for one core's cache are better split among the cores than copied to each.
    const bool split_weights = !stay_in_cache<T>(gates * hidden / 2);
    const int64_t wanted = split_weights ? 1 : ceil_div(workers_, directions);
    const std::vector<Cohort> all = cohorts<T>(sentences_, wanted);
    if (all.empty()) return;
    const std::vector<Task> tasks = tasks_for(all);
    const bool share_tasks =
        int64_t(tasks.size()) >= workers_ * (split_weights ? 4 : 1) || tasks.size() % workers_ == 0;
    inner_workers_ = share_tasks ? 1 : workers_;

    weights_ = call.packed ? &static_cast<const PackedRnn<T>&>(*call.packed).layers[index]
                           : &pack(all, split_weights);
    parallel_for(share_tasks ? workers_ : 1, tasks.size(), [&](int64_t i) { run_task(tasks[i]); });
  }

 private:
  // Words in one product: enough to pay for reading the weights, and few enough to stay in L2.
  static constexpr int64_t kEnoughRows = 96, kMostRows = 192;
  // Two directions that share a product also share its rounding of the words, and its last line of
  // columns. That pays for gate inputs that spill from L2.
  static constexpr int64_t kMostSharedRows = 1024, kMostSharedBytes = 3 << 19;

  struct Task {
    const Cohort* cohort;
    int64_t first_direction, end_direction;
  };

  const LayerWeights<T>& pack(const std::vector<Cohort>& all, bool are_large) {
    const bool one_cohort = all.size() == 1;
    const Packing of_inputs = packing(features, one_cohort && all[0].rows <= kMostRows);
    // For some steps, weights that come from afar are read no faster for being packed. Where the
    // bits are free, dot products take this part, and are up to twice as fast.
    const bool is_short = all[0].size() <= kMR && all[0].steps() <= 32;
    const bool streamed = call.batch_invariant && are_large && is_short;
    const Packing of_states = packing(hidden, one_cohort && (all[0].steps() == 1 || streamed));
    const bool check_finite = call.initial.empty() && stay_in_cache<T>(gates * hidden) &&
                              (sentences_.count() > 2 || of_states == Packing::kAsNeeded);
    const RnnLayer& layer = *this;
    return own_weights_.emplace(layer, of_inputs, of_states, workers_, check_finite);
  }

  // For each column, packing costs in proportion to the depth, and horizontal sums to the words.
  Packing packing(int64_t depth, bool one_product) const {
    const int64_t few = std::min<int64_t>(depth / 4, one_product ? 48 : 128);
    if (!call.batch_invariant && sentences_.words() <= few) return Packing::kNever;
    return one_product ? Packing::kAsNeeded : Packing::kOnce;
  }

  std::vector<Task> tasks_for(const std::vector<Cohort>& cohorts) const {
    const bool plenty = workers_ == 1 || int64_t(cohorts.size()) >= 4 * workers_;
    const int64_t shared =
        std::min<int64_t>(kMostSharedRows, kMostSharedBytes / (width_ * sizeof(T)));
    const int64_t most = directions == 2 ? std::max(shared, kMostRows) : kMostRows;
    auto takes_both = [&](const Cohort& cohort) {
      return plenty && stay_in_cache<T>(word_cost()) && cohort.rows <= most;
    };
    std::vector<Task> tasks;
    for (int64_t d = 0; d < directions; ++d) {
      for (const Cohort& cohort : cohorts) {
        if (!takes_both(cohort)) tasks.push_back({&cohort, d, d + 1});
      }
    }
    for (const Cohort& cohort : cohorts) {
      if (takes_both(cohort)) tasks.push_back({&cohort, 0, directions});
    }
    return tasks;
  }

  void ready_outputs() const {
    states_.zero_padding(sentences_, workers_);
    if (outputs_.mean.data) {
      std::fill_n(outputs_.mean.at<T>(), sentences_.count() * directions * hidden, T{});
    }
    if (!call.saved.data) return;
    T *const first = saved_at<T>(0), *const end = saved_at<T>(call.saved.size[0]);
    prefer_huge_pages(first, (end - first) * sizeof(T));
    std::fill(saved_at<T>(sentences_.words()), end, T{});
  }

  void run_task(const Task& task) const {
    const Cohort& cohort = *task.cohort;
    const bool at_once = cohort.rows <= kMostRows || task.end_direction - task.first_direction > 1;
    const Buffer<T> gate_inputs((at_once ? cohort.rows : kEnoughRows + cohort.size()) * width_);
    if (at_once) project(cohort.words(sentences_), task, gate_inputs.data());

    std::vector<Word> words;
    for (int64_t d = task.first_direction; d < task.end_direction; ++d) {
      Recurrence<T> recurrence(*this, *weights_->of_states[d], cohort.size(), inner_workers_);
      for (int64_t m = 0; m < cohort.size(); ++m) start(recurrence, m, cohort.members[m], d);
      for (int64_t step = 0, ready = 0, row = 0; step < cohort.steps(); ++step) {
        if (!at_once && step == ready) {
          words.clear();
          for (row = 0; ready < cohort.steps() && int64_t(words.size()) < kEnoughRows; ++ready) {
            for (int64_t m = 0, running = cohort.running(ready); m < running; ++m) {
              words.push_back(cohort.word(sentences_, m, ready, d));
            }
          }
          project(words, task, gate_inputs.data());
        }
        const int64_t running = cohort.running(step);
        for (int64_t m = 0; m < running; ++m) {
          const int64_t at = at_once ? cohort.row(m, step, d) : row++;
          prefetch_outputs(cohort.word(sentences_, m, step, d), d);
          recurrence.input(m) = &gate_inputs[at * width_ + d * gates];
        }
        recurrence.step(running);
        for (int64_t m = 0; m < running; ++m) {
          write_word(recurrence, m, cohort.word(sentences_, m, step, d), d);
          if (step + 1 == cohort.members[m].length) finish(recurrence, m, cohort.members[m], d);
        }
      }
    }
  }

  // Each word's gate inputs for the task's directions, and zeros in the line after them.
  void project(const std::vector<Word>& words, const Task& task, T* gate_inputs) const {
    const int64_t count = words.size(), end = task.end_direction * gates;
    const Buffer<Row<T>> rows(count);
    for (int64_t i = 0; i < count; ++i) {
      const WordTable& table = call.gates;
      const T* start = table.rows.dims ? entry_of<T>(table.values, table.rows, words[i].index)
                                       : weights_->bias.data();
      rows[i] = {nullptr, start, gate_inputs + i * width_};
      store(rows[i].out + end, Vector<T>{});
    }
    int64_t first_feature = 0;
    for (const Array& input : inputs_) {
      const Words<const T> part(input);
      for (int64_t i = 0; i < count; ++i) rows[i].in = part.stored(words[i]).computed();
      weights_->of_inputs.apply(inner_workers_, rows.data(), count, first_feature, part.features,
                                task.first_direction * gates, end, false, part.storage);
      for (int64_t i = 0; i < count; ++i) rows[i].start = rows[i].out;
      first_feature += part.features;
    }
  }

  void start(const Recurrence<T>& recurrence, int64_t m, const Cohort::Member& member,
             int64_t d) const {
    for (size_t part = 0; part < call.initial.size(); ++part) {
      copy_row(state_in<T>(call.initial[part], d, member.sentence), hidden,
               recurrence.state(m, part));
    }
    if (member.length == 0) finish(recurrence, m, member, d);
  }

  Stored<T> state_of(const Word& word, int64_t d) const {
    return states_.stored(word) + d * hidden;
  }

  // They are far from the cache, and the step's product hides the wait.
  void prefetch_outputs(const Word& word, int64_t d) const {
    if (call.saved.data) prefetch(saved_at<T>(word.index, d), saved_size);
    if (states_.data) prefetch(state_of(word, d).computed(), hidden);
  }

  void write_word(const Recurrence<T>& recurrence, int64_t m, const Word& word, int64_t d) const {
    if (call.saved.data) recurrence.save(m, saved_at<T>(word.index, d));
    if (states_.data) convert_row<T>(recurrence.state(m), hidden, state_of(word, d));
    if (outputs_.mean.data) {
      add_row(recurrence.state(m), hidden, outputs_.mean.at<T>(word.sentence) + d * hidden);
    }
  }

  void finish(const Recurrence<T>& recurrence, int64_t m, const Cohort::Member& member,
              int64_t d) const {
    for (int part = 0; part < kMostStates; ++part) {
      if (!outputs_.final[part].data) continue;
      copy_row(recurrence.state(m, part), hidden,
               state_in<T>(outputs_.final[part], d, member.sentence));
    }
    if (!outputs_.mean.data || member.length == 0) return;
    T* total = outputs_.mean.at<T>(member.sentence) + d * hidden;
    for (int64_t j = 0; j < hidden; ++j) total[j] /= member.length;
  }

  const Sentences& sentences_;
  const Arrays& inputs_;
  const RnnOutputs& outputs_;
  const Words<T> states_;
  const int workers_;
  int inner_workers_ = 1;
  const int64_t width_;  // of a word's gate inputs
  std::optional<LayerWeights<T>> own_weights_;
  const LayerWeights<T>* weights_ = nullptr;
};

}  // namespace hmlgsn::HMLGSN_ISA
