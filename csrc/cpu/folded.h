// The whole encoder from token ids, when word vectors are fixed.
//
// Every product with a word's vector is looked up in a table. What is left for each word is to add
// its neighbours' tap products, one thin product from local features to gates, and the recurrence.
#pragma once

#include <numeric>
#include <vector>

#include "api.h"
#include "gru_cell.h"
#include "gru_inputs.h"

namespace hmlgsn::HMLGSN_ISA {

inline void fold_words(int threads, const Array& x, const Array& weight, const Array& bias,
                       const Array& out) {
  constexpr int64_t kWordsPerTile = 96;
  const int64_t words = x.size[0], columns = weight.size[0];
  Panels<float> panels(weight.size[1], columns);
  panels.set_columns([&](int64_t c) { return row_of<float>(weight, c); });
  const auto start = Buffer<float>::zeros(panels.width());
  copy_vector(bias, start.data());
  const int workers = workers_for(threads, words * columns * panels.depth());
  parallel_for(workers, ceil_div(words, kWordsPerTile), [&](int64_t tile) {
    const int64_t first = tile * kWordsPerTile, count = std::min(kWordsPerTile, words - first);
    const Buffer<float> results(count * panels.width());
    Row<float> rows[kWordsPerTile] = {};
    for (int64_t i = 0; i < count; ++i) {
      rows[i] = {row_of<float>(x, first + i).data, start.data(), &results[i * panels.width()]};
    }
    multiply(rows, count, x.stride[1], panels);
    for (int64_t i = 0; i < count; ++i) {
      std::copy_n(rows[i].out, columns,
                  static_cast<float*>(out.data) + (first + i) * out.stride[0]);
    }
  });
}

class FoldedEncoder {
 public:
  explicit FoldedEncoder(const Folded& call)
      : call_(call),
        sentences_(call.rows, call.lengths),
        cell_(call.gru_weights),
        local_weights_(pack_input_weights<float>(call.gru_weights)),
        groups_(cell_.features),
        pooled_size_(cell_.directions * cell_.hidden),
        gate_column_(groups_ * std::accumulate(call.widths.begin(), call.widths.end(), int64_t{0})),
        conv_biases_(Buffer<float>::zeros(with_overrun<float>(call.widths.size() * groups_))),
        output_weights_(pooled_size_, call.output_weight.size[0]) {
    for (size_t i = 0; i < call.widths.size(); ++i) {
      const auto [biases, step] = row_of<float>(call.conv_biases, i);
      copy_strided(biases, step, groups_, &conv_biases_[i * groups_]);
    }
    output_weights_.set_columns([&](int64_t c) { return row_of<float>(call.output_weight, c); });
  }

  void run() const {
    const std::vector<Cohort> cohorts = form_cohorts(sentences_);
    const int workers = workers_for(call_.threads, sentences_.words() * cell_.word_cost());
    parallel_for(workers, cohorts.size(), [&](int64_t index) { encode(cohorts[index]); });
  }

 private:
  const float* entry(int64_t word_index) const {
    return row_of<float>(call_.table, static_cast<const int64_t*>(call_.rows.data)[word_index])
        .data;
  }

  void encode(const Cohort& cohort) const {
    const std::vector<Word> words = cohort.words(sentences_);
    const int64_t local_size = whole_lines<float>(groups_), width = cell_.input_width();
    const Buffer<float> locals(kRowsPerTile * local_size);
    const Buffer<float> gate_inputs = cell_.gate_inputs(cohort.rows);
    const auto residuals = Buffer<float>::zeros(cohort.size() * output_weights_.width());
    // The table is far larger than the cache, so all that needs a word's entry is done together.
    for (int64_t first = 0, member = 0; first < cohort.rows; first += kRowsPerTile) {
      const int64_t count = std::min<int64_t>(kRowsPerTile, cohort.rows - first);
      Row<float> rows[kRowsPerTile] = {};
      for (int64_t r = 0, i = first; r < count; ++r, ++i) {
        if (i + kRowsPerTile < cohort.rows) prefetch(entry(words[i + kRowsPerTile].index));
        const float* gates = entry(words[i].index) + gate_column_;
        local_features(words[i], &locals[r * local_size]);
        rows[r] = {&locals[r * local_size], gates, &gate_inputs[i * width]};
        member += i > 0 && words[i].position == 0;
        add_strided(gates + cell_.directions * cell_.gates, 1, call_.output_weight.size[0],
                    &residuals[member * output_weights_.width()]);
      }
      multiply(rows, count, 1, local_weights_);
    }
    write_sentences(cohort, pool_states(cohort, gate_inputs.data()), residuals.data());
  }

  void prefetch(const float* entry) const {
    for (int64_t column = 0; column < call_.table.size[1] - kLine<float>; column += kLine<float>) {
      __builtin_prefetch(entry + column, 0, 2);
    }
  }

  void local_features(const Word& word, float* local) const {
    const int64_t after = sentences_.length(word.sentence) - 1 - word.position;
    for (int64_t group = 0; group < groups_; group += kLanes<float>) {
      Vector<float> best = {};
      int64_t first_tap = 0;
      for (size_t i = 0; i < call_.widths.size(); first_tap += call_.widths[i++]) {
        const int64_t reach = call_.widths[i] / 2, last = std::min(reach, after);
        Vector<float> sum = load(&conv_biases_[i * groups_ + group]);
        for (int64_t offset = -std::min(reach, word.position); offset <= last; ++offset) {
          sum += load(entry(word.index + offset) + (first_tap + reach + offset) * groups_ + group);
        }
        best = i == 0 ? sum : beats(sum, best) ? sum : best;
      }
      store(local + group, tanh(best));
    }
  }

  // [member, pooled]: mean states, forward then backward; or last ones, backward then forward.
  Buffer<float> pool_states(const Cohort& cohort, const float* gate_inputs) const {
    auto pooled = Buffer<float>::zeros(cohort.size() * pooled_size_);
    const int64_t hidden = cell_.hidden;
    for (int64_t d = 0; d < cell_.directions; ++d) {
      float* place = &pooled[(call_.mean_pooling ? d : cell_.directions - 1 - d) * hidden];
      cell_.run(cohort, d, gate_inputs, [&](int64_t m, int64_t position, GruStep<float> step) {
        const int64_t length = cohort.members[m].length;
        const bool last = position == (d ? 0 : length - 1);
        float* total = place + m * pooled_size_;
        if (call_.mean_pooling || last) add_strided(step.state, 1, hidden, total);
        for (int64_t j = 0; call_.mean_pooling && last && j < hidden; ++j) total[j] /= length;
      });
    }
    return pooled;
  }

  // `outputs` holds the sum of each member's residuals.
  void write_sentences(const Cohort& cohort, const Buffer<float>& pooled, float* outputs) const {
    const int64_t width = output_weights_.width();
    const bool residual = call_.output_weight.dims;
    if (residual) {
      const Buffer<Row<float>> rows(cohort.size());
      for (int64_t m = 0; m < cohort.size(); ++m) {
        const float share = 1.0f / std::max<int64_t>(cohort.members[m].length, 1);
        for (int64_t j = 0; j < width; ++j) outputs[m * width + j] *= share;
        rows[m] = {&pooled[m * pooled_size_], &outputs[m * width], &outputs[m * width]};
      }
      multiply(rows.data(), cohort.size(), 1, output_weights_);
    }
    for (int64_t m = 0; m < cohort.size(); ++m) {
      float* out =
          static_cast<float*>(call_.out.data) + cohort.members[m].sentence * call_.out.size[1];
      std::copy_n(residual ? &outputs[m * width] : &pooled[m * pooled_size_], call_.out.size[1],
                  out);
    }
  }

  const Folded& call_;
  const Sentences sentences_;
  const GruCell<float> cell_;
  const Panels<float> local_weights_;
  const int64_t groups_, pooled_size_, gate_column_;
  Buffer<float> conv_biases_;
  Panels<float> output_weights_;
};

inline void encode_folded(const Folded& call) { FoldedEncoder(call).run(); }

}  // namespace hmlgsn::HMLGSN_ISA
