// The whole encoder from token ids, when word vectors are fixed.
//
// Every product with a word's vector is looked up in a table. What is left for each word is to add
// its neighbours' tap products, one thin product from local features to gates, and the recurrence.
#pragma once

#include <numeric>
#include <vector>

#include "api.h"
#include "conv_by_word.h"
#include "recurrence.h"

namespace hmlgsn::HMLGSN_ISA {

inline void fold_words(int threads, const Array& x, const Array& weight, const Array& bias,
                       const Array& out) {
  constexpr int64_t kWordsPerTile = 96;
  const int64_t words = x.size[0], columns = weight.size[0];
  const Linear<float> weights({weight.at<float>()}, columns, weight.size[1], true, 1);
  const int workers = workers_for(threads, words * columns * weight.size[1]);
  parallel_for(workers, ceil_div(words, kWordsPerTile), [&](int64_t tile) {
    const int64_t first = tile * kWordsPerTile, count = std::min(kWordsPerTile, words - first);
    Row<float> rows[kWordsPerTile] = {};
    for (int64_t i = 0; i < count; ++i) {
      rows[i] = {x.at<float>(first + i), bias.at<float>(), out.at<float>(first + i)};
    }
    weights.apply(1, rows, count, 0, weight.size[1], 0, columns);
  });
}

class FoldedEncoder {
 public:
  explicit FoldedEncoder(const Folded& call)
      : call_(call),
        sentences_(call.rows, call.lengths),
        shape_(Cell::kGru, call.gru_weights),
        local_weights_(input_weights<float>(shape_, call.gru_weights, true, 1)),
        groups_(shape_.features),
        pooled_size_(shape_.directions * shape_.hidden),
        gate_column_(groups_ * std::accumulate(call.widths.begin(), call.widths.end(), int64_t{0})),
        gate_width_(with_overrun<float>(shape_.directions * shape_.gates)),
        output_width_(whole_lines<float>(call.output_weight.size[0])),
        output_weights_({call.output_weight.at<float>()}, call.output_weight.size[0], pooled_size_,
                        true, 1) {
    for (int64_t d = 0; d < shape_.directions; ++d) {
      state_weights_.emplace_back(shape_, call.gru_weights, d, true, 1);
    }
  }

  void run() const {
    const std::vector<Cohort> cohorts = form_cohorts(sentences_, kRowsPerTile);
    const int workers = workers_for(call_.threads, sentences_.words() * shape_.word_cost());
    parallel_for(workers, cohorts.size(), [&](int64_t index) { encode(cohorts[index]); });
  }

 private:
  const float* entry(int64_t word_index) const {
    return entry_of<float>(call_.table, call_.rows, word_index);
  }

  void encode(const Cohort& cohort) const {
    const std::vector<Word> words = cohort.words(sentences_);
    const int64_t local_size = whole_lines<float>(groups_), all_gates = local_weights_.columns();
    const Buffer<float> locals(kRowsPerTile * local_size), gate_inputs(cohort.rows * gate_width_);
    const auto residuals = Buffer<float>::zeros(cohort.size() * output_width_);
    // The table is far larger than the cache, so all that needs a word's entry is done together.
    for (int64_t first = 0, member = 0; first < cohort.rows; first += kRowsPerTile) {
      const int64_t count = std::min<int64_t>(kRowsPerTile, cohort.rows - first);
      Row<float> rows[kRowsPerTile] = {};
      for (int64_t r = 0, i = first; r < count; ++r, ++i) {
        if (i + kRowsPerTile < cohort.rows) {
          prefetch(entry(words[i + kRowsPerTile].index), call_.table.size[1] - kLine<float>);
        }
        const float* gates = entry(words[i].index) + gate_column_;
        local_features(words[i], &locals[r * local_size]);
        rows[r] = {&locals[r * local_size], gates, &gate_inputs[i * gate_width_]};
        store(rows[r].out + all_gates, Vector<float>{});
        member += i > 0 && words[i].position == 0;
        add_row(gates + all_gates, call_.output_weight.size[0], &residuals[member * output_width_]);
      }
      local_weights_.apply(1, rows, count);
    }
    write_sentences(cohort, pool_states(cohort, gate_inputs.data()), residuals.data());
  }

  void local_features(const Word& word, float* local) const {
    const WordTable table{call_.table, call_.rows};
    for_each_vector<float>(groups_, [&](Lanes at) HMLGSN_INLINE_LAMBDA {
      const Best<float> best =
          max_of_looked_up(table, word, sentences_.length(word.sentence), call_.widths,
                           call_.conv_biases.at<float>(), groups_, at);
      store(local + at.first, tanh(best.value));
    });
  }

  // [member, pooled]: mean states, forward then backward; or last ones, backward then forward.
  Buffer<float> pool_states(const Cohort& cohort, const float* gate_inputs) const {
    auto pooled = Buffer<float>::zeros(cohort.size() * pooled_size_);
    const int64_t hidden = shape_.hidden;
    for (int64_t d = 0; d < shape_.directions; ++d) {
      float* place = &pooled[(call_.mean_pooling ? d : shape_.directions - 1 - d) * hidden];
      Recurrence<float> recurrence(shape_, state_weights_[d], cohort.size(), 1);
      for (int64_t step = 0; step < cohort.steps(); ++step) {
        const int64_t running = cohort.running(step);
        for (int64_t m = 0; m < running; ++m) {
          recurrence.input(m) =
              gate_inputs + cohort.row(m, step, d) * gate_width_ + d * shape_.gates;
        }
        recurrence.step(running);
        for (int64_t m = 0; m < running; ++m) {
          const int64_t length = cohort.members[m].length;
          const bool last = step + 1 == length;
          float* total = place + m * pooled_size_;
          if (call_.mean_pooling || last) add_row(recurrence.state(m), hidden, total);
          for (int64_t j = 0; call_.mean_pooling && last && j < hidden; ++j) total[j] /= length;
        }
      }
    }
    return pooled;
  }

  // `outputs` holds the sum of each member's residuals.
  void write_sentences(const Cohort& cohort, const Buffer<float>& pooled, float* outputs) const {
    const int64_t width = output_width_;
    const bool residual = call_.output_weight.dims;
    if (residual) {
      const Buffer<Row<float>> rows(cohort.size());
      for (int64_t m = 0; m < cohort.size(); ++m) {
        const float share = 1.0f / std::max<int64_t>(cohort.members[m].length, 1);
        for (int64_t j = 0; j < width; ++j) outputs[m * width + j] *= share;
        rows[m] = {&pooled[m * pooled_size_], &outputs[m * width], &outputs[m * width]};
      }
      output_weights_.apply(1, rows.data(), cohort.size());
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
  const RnnShape shape_;
  const Linear<float> local_weights_;
  const int64_t groups_, pooled_size_, gate_column_, gate_width_, output_width_;
  const Linear<float> output_weights_;
  std::vector<StateWeights<float>> state_weights_;
};

inline void encode_folded(const Folded& call) { FoldedEncoder(call).run(); }

}  // namespace hmlgsn::HMLGSN_ISA
