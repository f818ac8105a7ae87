// The GRU's forward pass. For each cohort, one product gives the gate inputs of all its real words
// in both directions, and the recurrence reads them while they are still in cache.
#pragma once

#include <stdexcept>
#include <vector>

#include "api.h"
#include "gru_cell.h"
#include "gru_inputs.h"

namespace hmlgsn::HMLGSN_ISA {

template <class T>
void save_step(const GruStep<T>& step, int64_t hidden, T* saved) {
  saved = std::copy_n(step.reset_and_update, 2 * hidden, saved);
  saved = std::copy_n(step.candidate, hidden, saved);
  saved = std::copy_n(step.recurrent_term, hidden, saved);
  std::copy_n(step.state_before, hidden, saved);
}

template <class T>
void gru_forward(const Gru& call, const GruOutputs& outputs) {
  const Sentences sentences(call.inputs[0], call.lengths);
  const GruCell<T> cell(call.weights);
  const GruInputs<T> inputs(call, cell, sentences.words());
  const int64_t hidden = cell.hidden, saved_size = Gru::kSavedValues * hidden;
  const int workers = workers_for(call.threads, sentences.words() * cell.word_cost());
  const Words<T> states(outputs.states);
  T* const mean = static_cast<T*>(outputs.mean.data);
  T* const final = static_cast<T*>(outputs.final.data);
  T* const saved = static_cast<T*>(call.saved.data);

  const int64_t pooled = sentences.count() * cell.directions * hidden;
  std::fill_n(final, pooled, T{});
  if (mean) std::fill_n(mean, pooled, T{});
  if (states.data) states.zero_padding(sentences, workers);
  if (saved) {
    if (call.saved.size[0] < sentences.words()) throw std::invalid_argument("a length is negative");
    const int64_t word_size = cell.directions * saved_size;
    std::fill(saved + sentences.words() * word_size, saved + call.saved.size[0] * word_size, T{});
  }

  const std::vector<Cohort> cohorts = form_cohorts(sentences);
  parallel_for(workers, cohorts.size(), [&](int64_t index) {
    const Cohort& cohort = cohorts[index];
    const Buffer<T> gate_inputs = inputs.of(cohort.words(sentences));
    for (int64_t d = 0; d < cell.directions; ++d) {
      cell.run(cohort, d, gate_inputs.data(), [&](int64_t m, int64_t position, GruStep<T> step) {
        const Cohort::Member& member = cohort.members[m];
        const Word word = sentences.word(member.sentence, position);
        const bool last = position == (d ? 0 : member.length - 1);
        if (saved) save_step(step, hidden, saved + (word.index * cell.directions + d) * saved_size);
        if (states.data) std::copy_n(step.state, hidden, states.at(word) + d * hidden);
        if (last) {
          std::copy_n(step.state, hidden, final + (d * sentences.count() + word.sentence) * hidden);
        }
        if (mean) {
          T* total = mean + (word.sentence * cell.directions + d) * hidden;
          add_strided(step.state, 1, hidden, total);
          for (int64_t j = 0; last && j < hidden; ++j) total[j] /= member.length;
        }
      });
    }
  });
}

}  // namespace hmlgsn::HMLGSN_ISA
