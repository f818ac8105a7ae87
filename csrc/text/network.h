// The folded G-CNN and GRU, in either arithmetic. It follows `reference.encode`.
//
// A token's row holds its gate inputs [direction, block, gate, lane], its tap products [tap, group]
// and its residual, each padded to whole vectors; in int16, the scales of the last two follow. With
// signed gates, the residual is the word vector itself.
//
// A cohort of sentences of like length steps together, so each weight is loaded once for several.
// States are pooled as they come: all that a long text stores is its local features and gates.
#pragma once

#include <cmath>
#include <numeric>
#include <optional>
#include <vector>

#include "text/api.h"
#include "text/float32.h"
#include "text/matrix.h"
#include "text/signed_gates.h"

namespace hmlgsn::HMLGSN_ISA {

template <class Arithmetic>
class FoldedNetwork final : public Network {
  using Value = typename Arithmetic::Value;
  static constexpr int kUnits = kLanes<Value>, kFloats = kLanes<float>;
  static constexpr int kBlock = Matrix<Arithmetic>::kBlock, kFloatBlock = Matrix<Float32>::kBlock;
  static constexpr int64_t kCohort = 8;              // a whole number of every product's tiles
  static constexpr int64_t kCohortTokens = 1 << 16;  // past which longer texts step alone
  static constexpr int64_t kPartialSum = 256;  // long sums go in parts, or float32 would drift
  static constexpr int kResidualVectors = 4;   // summed at once, to hide the additions' latency
  enum Section { kTaps, kResidual };

 public:
  FoldedNetwork(const Shape& shape, const Weights& weights, const Arithmetic& arithmetic)
      : Network(shape),
        arithmetic_(arithmetic),
        groups_(round_up(shape.groups, kFloats)),
        hidden_(round_up(shape.hidden, kUnits)),
        first_tap_(shape.directions * kGates * hidden_),
        first_residual_(first_tap_ +
                        groups_ * std::reduce(shape.widths.begin(), shape.widths.end())),
        columns_(first_residual_ +
                 shape.sums_words() * round_up(shape.features, kResidualVectors * kFloats)),
        conv_biases_(zero_lines<float>(shape.widths.size() * groups_)),
        of_vector_(row_columns(weights), shape.features),
        of_pooled_(output_columns(weights), shape.pooled()),
        output_stride_(shape.gated() ? columns_ - first_residual_
                                     : of_pooled_.blocks() * kFloatBlock) {
    if (shape.gated()) gates_.emplace(shape, weights.gates, hidden_, Arithmetic::kOne);
    for (size_t i = 0; i < shape.widths.size(); ++i) {
      std::copy_n(weights.biases[i], shape.groups, conv_biases_.data() + i * groups_);
    }
    for (const Weights::Gru& gru : weights.gru) {
      const int64_t inputs = shape.features + shape.groups;
      of_local_.emplace_back(gate_columns(gru.weight_ih + shape.features, inputs, nullptr),
                             shape.groups);
      of_state_.emplace_back(gate_columns(gru.weight_hh, shape.hidden, gru.bias_hh), shape.hidden);
    }
  }

  int64_t row_bytes() const override {
    return round_up(columns_ * sizeof(Value) + Arithmetic::kScaledRows * 2 * sizeof(float),
                    kLineBytes);
  }

  bool fold(const float* vectors, int64_t count, std::byte* const* rows) const override {
    constexpr int64_t kTogether = 32;  // their vectors and results stay in L2
    const int64_t stride = round_up(columns_, kFloatBlock), features = shape.features;
    const int64_t most = std::min(count, kTogether);
    const auto results = zero_lines<float>(most * stride);
    const auto units = zero_lines<float>(shape.gated() * most * features);
    for (int64_t first = 0; first < count; first += kTogether) {
      const int64_t together = std::min(kTogether, count - first);
      const float* inputs[kTogether];
      for (int64_t i = 0; i < together; ++i) {
        const float* vector = vectors + (first + i) * features;
        inputs[i] = gates_ ? units.data() + i * features : vector;
        if (gates_) unit_length(vector, features, units.data() + i * features);
      }
      for (int64_t block = 0; block < of_vector_.blocks(); ++block) {
        of_vector_.multiply(block, inputs, together, results.data() + block * kFloatBlock, stride);
      }
      for (int64_t i = 0; i < together; ++i) {
        float* result = results.data() + i * stride;
        if (gates_) copy_row(vectors + (first + i) * features, features, result + first_residual_);
        if (!write_row(result, rows[first + i])) return false;
      }
    }
    return true;
  }

  bool encode(const Sentence* sentences, int64_t count) const override {
    if (count == 0) return true;
    const int64_t longest = sentences[0].length, most = std::min(count, kCohort);
    const int64_t tokens = std::max(longest, std::min(most * longest, kCohortTokens));
    Scratch scratch{zero_lines<Value>(round_up(tokens * groups_, kUnits)),
                    zero_lines<Value>(2 * most * hidden_),
                    zero_lines<float>(2 * most * hidden_),
                    zero_lines<float>(most * shape.pooled()),
                    zero_lines<float>((gates_ ? kWordGates : most) * output_stride_),
                    zero_lines<float>(shape.gated() * tokens * kWordGates)};
    bool finite = true;
    for (int64_t first = 0, size; first < count; first += size) {
      const int64_t fitting = tokens / std::max<int64_t>(sentences[first].length, 1);
      size = std::clamp<int64_t>(fitting, 1, std::min(most, count - first));
      Cohort cohort{sentences + first, size, std::min(size, count - first - size), {}, {}};
      find_local_features(cohort, scratch);
      finite &= gates_ ? pool_by_gates(cohort, scratch) : pool_states(cohort, scratch);
    }
    return finite;
  }

 private:
  struct Cohort {
    const Sentence* members;
    int64_t size;
    int64_t following;             // sentences after it, whose rows it prefetches
    const Value* locals[kCohort];  // each member's, [position, groups]
    float* gates[kCohort];         // [position, kWordGates]
  };

  struct Scratch {
    Buffer<Value> locals, states;
    Buffer<float> sums, pooled, outputs, gates;
  };

  std::vector<Column> gate_columns(const float* weights, int64_t stride, const float* bias) const {
    std::vector<Column> columns(kGates * hidden_);
    for (int gate = 0; gate < kGates; ++gate) {
      for (int64_t unit = 0, row = gate * shape.hidden; unit < shape.hidden; ++unit, ++row) {
        columns[unit / kUnits * kBlock + gate * kUnits + unit % kUnits] = {
            weights + row * stride, 1, bias ? bias[row] : 0, arithmetic_.gate_scale(gate)};
      }
    }
    return columns;
  }

  std::vector<Column> row_columns(const Weights& weights) const {
    const int64_t features = shape.features;
    std::vector<Column> columns;
    for (const Weights::Gru& gru : weights.gru) {
      const auto gates = gate_columns(gru.weight_ih, features + shape.groups, gru.bias_ih);
      columns.insert(columns.end(), gates.begin(), gates.end());
    }
    columns.resize(shape.residual ? columns_ : first_residual_);
    Column* column = columns.data() + first_tap_;
    for (size_t i = 0; i < shape.widths.size(); ++i) {
      const int64_t width = shape.widths[i];
      for (int64_t tap = 0; tap < width; ++tap, column += groups_) {
        for (int64_t group = 0; group < shape.groups; ++group) {
          column[group] = {weights.filters[i] + group * features * width + tap, width};
        }
      }
    }
    for (int64_t j = 0; shape.residual && j < features; ++j) {
      column[j] = {weights.output + j * (shape.pooled() + features) + shape.pooled()};
    }
    return columns;
  }

  std::vector<Column> output_columns(const Weights& weights) const {
    std::vector<Column> columns;
    for (int64_t j = 0; shape.residual && j < shape.features; ++j) {
      columns.push_back({weights.output + j * (shape.pooled() + shape.features)});
    }
    return columns;
  }

  static const Value* values_of(const std::byte* row) {
    return reinterpret_cast<const Value*>(row);
  }

  HMLGSN_INLINE float scale_of(const std::byte* row, Section section) const {
    float scale = 1;
    if (Arithmetic::kScaledRows) {
      std::memcpy(&scale, row + columns_ * sizeof(Value) + section * sizeof(float), sizeof(float));
    }
    return scale;
  }

  bool write_row(const float* results, std::byte* row) const {
    const auto write = [&](int64_t first, int64_t end, float factor) {
      for (int64_t c = first; c < end; c += kFloats) {
        Arithmetic::store_floats(reinterpret_cast<Value*>(row) + c, load(results + c) * factor);
      }
    };
    if (!Arithmetic::kScaledRows) return write(0, columns_, 1), true;
    // Integers would hide NaN.
    if (!all_finite(results, columns_)) return false;
    write(0, first_tap_, 1);
    const int64_t bounds[] = {first_tap_, first_residual_, columns_};
    for (const Section section : {kTaps, kResidual}) {
      Vector<float> sizes = {};
      for (int64_t c = bounds[section]; c < bounds[section + 1]; c += kFloats) {
        sizes = larger(sizes, magnitude(load(results + c)));
      }
      const float scale = std::max(max_of_lanes(sizes), 1e-30f) / INT16_MAX;
      write(bounds[section], bounds[section + 1], 1 / scale);
      std::memcpy(row + columns_ * sizeof(Value) + section * sizeof(float), &scale, sizeof(float));
    }
    return true;
  }

  void find_local_features(Cohort& cohort, Scratch& scratch) const {
    Value* local = scratch.locals.data();
    for (int64_t m = 0; m < cohort.size; ++m) {
      cohort.locals[m] = local;
      for (int64_t t = 0; t < cohort.members[m].length; ++t, local += groups_) {
        for (int64_t group = 0; group < groups_; group += kFloats) {
          const Vector<float> best = max_over_widths(cohort.members[m], t, group);
          Arithmetic::store_floats(local + group, best * Arithmetic::kLocalScale);
        }
      }
    }
    for (Value* values = scratch.locals.data(); values < local; values += kUnits) {
      store(values, arithmetic_.local_features(load(values)));
    }
  }

  HMLGSN_INLINE Vector<float> max_over_widths(const Sentence& sentence, int64_t position,
                                              int64_t group) const {
    Vector<float> best = broadcast(-INFINITY);
    const float* bias = conv_biases_.data() + group;
    int64_t column = first_tap_ + group;
    for (const int64_t width : shape.widths) {
      const int64_t start = position - width / 2, end = std::min(width, sentence.length - start);
      Vector<float> sum = load(bias);
      for (int64_t tap = std::max<int64_t>(-start, 0); tap < end; ++tap) {
        const std::byte* row = sentence.rows[start + tap];
        sum +=
            Arithmetic::load_floats(values_of(row) + column + tap * groups_) * scale_of(row, kTaps);
      }
      best = beats(sum, best) ? sum : best;
      bias += groups_;
      column += width * groups_;
    }
    return best;
  }

  // Runs one direction. After each step, `use` gets the states of the members still running.
  template <class Use>
  HMLGSN_INLINE void recur(const Cohort& cohort, int64_t direction, Scratch& scratch,
                           const Use& use) const {
    const int64_t all = cohort.size * hidden_;
    Value *states = scratch.states.data(), *next = states + all;
    std::fill_n(states, all, 0);
    for (int64_t step = 0, running = cohort.size;; ++step, std::swap(states, next)) {
      while (running > 0 && cohort.members[running - 1].length <= step) --running;
      if (running == 0) break;
      take_step(cohort, running, step, direction, states, next);
      use(step, running, next);
    }
  }

  void pool_direction(const Cohort& cohort, int64_t direction, Scratch& scratch) const {
    const int64_t all = cohort.size * hidden_;
    float *partial = scratch.sums.data(), *total = partial + all;
    std::fill_n(partial, 2 * all, 0);
    recur(cohort, direction, scratch,
          [&](int64_t step, int64_t running, const Value* next) HMLGSN_INLINE_LAMBDA {
            for (int64_t m = 0; m < running; ++m) {
              if (shape.pooling == Pooling::kLast && step + 1 < cohort.members[m].length) continue;
              for (int64_t j = m * hidden_, end = j + hidden_; j < end; j += kFloats) {
                store(partial + j, load(partial + j) + Arithmetic::load_floats(next + j));
              }
            }
            if ((step + 1) % kPartialSum == 0) {
              add_row(partial, all, total);
              std::fill_n(partial, all, 0);
            }
          });
    add_row(partial, all, total);
    // Means are joined forward then backward, and last states backward then forward.
    const bool mean = shape.pooling == Pooling::kMean;
    float* pooled = scratch.pooled.data();
    pooled += (mean ? direction : shape.directions - 1 - direction) * shape.hidden;
    for (int64_t m = 0; m < cohort.size; ++m, pooled += shape.pooled(), total += hidden_) {
      const float count = mean ? std::max<int64_t>(cohort.members[m].length, 1) : 1;
      const float share = 1 / (count * Arithmetic::kOne);
      for_each_vector<float>(shape.hidden, [&](Lanes at) HMLGSN_INLINE_LAMBDA {
        at.set(pooled, at.of(total) * share);
      });
    }
  }

  HMLGSN_INLINE void take_step(const Cohort& cohort, int64_t running, int64_t step,
                               int64_t direction, const Value* states, Value* next) const {
    const Value *own[kCohort], *locals[kCohort], *before[kCohort];
    for (int64_t m = 0; m < running; ++m) {
      const int64_t position = direction ? cohort.members[m].length - 1 - step : step;
      own[m] = values_of(cohort.members[m].rows[position]) + direction * kGates * hidden_;
      locals[m] = cohort.locals[m] + position * groups_;
      before[m] = states + m * hidden_;
    }
    const Arithmetic arithmetic = arithmetic_;  // which stores cannot alias
    const int64_t blocks = hidden_ / kUnits, hidden = hidden_;
    const int64_t lines = row_bytes() / kLineBytes;
    const int64_t share = ceil_div(lines, shape.directions * blocks);
    for (int64_t block = 0; block < blocks; ++block) {
      alignas(kLineBytes) Value local[kCohort][kGates][kUnits], term[kCohort][kGates][kUnits];
      of_local_[direction].multiply(block, locals, running, local[0][0], kBlock);
      of_state_[direction].multiply(block, before, running, term[0][0], kBlock, step == 0);
      // Two passes keep the chains of dependent operations short.
      Vector<Value> opened[kCohort][2];
      for (int64_t m = 0; m < running; ++m) {
        HMLGSN_UNROLL
        for (int gate = 0; gate < 2; ++gate) {
          opened[m][gate] = arithmetic.gate(gate, load(own[m] + block * kBlock + gate * kUnits),
                                            load(local[m][gate]), load(term[m][gate]));
        }
        // The table is far larger than the cache, so the next cohort's rows arrive meanwhile.
        const Sentence* later = cohort.members + cohort.size;
        if (m >= cohort.following || step >= later[m].length) continue;
        const int64_t first = (direction * blocks + block) * share;
        prefetch(later[m].rows[step] + first * kLineBytes,
                 std::min(share, lines - first) * kLineBytes);
      }
      for (int64_t m = 0; m < running; ++m) {
        store(next + m * hidden + block * kUnits,
              arithmetic.next_state(load(before[m] + block * kUnits), opened[m][0], opened[m][1],
                                    load(own[m] + block * kBlock + 2 * kUnits), load(local[m][2]),
                                    load(term[m][2])));
      }
    }
  }

  bool pool_states(const Cohort& cohort, Scratch& scratch) const {
    for (int64_t d = 0; d < shape.directions; ++d) pool_direction(cohort, d, scratch);
    const float* pooled[kCohort];
    for (int64_t m = 0; m < cohort.size; ++m)
      pooled[m] = scratch.pooled.data() + m * shape.pooled();
    float* outputs = scratch.outputs.data();
    for (int64_t block = 0; block < of_pooled_.blocks(); ++block) {
      of_pooled_.multiply(block, pooled, cohort.size, outputs + block * kFloatBlock,
                          output_stride_);
    }
    bool finite = true;
    for (int64_t m = 0; m < cohort.size; ++m, outputs += output_stride_) {
      const Sentence& sentence = cohort.members[m];
      const auto scale = [&](int64_t t, int)
                             HMLGSN_INLINE_LAMBDA { return scale_of(sentence.rows[t], kResidual); };
      if (shape.residual) add_means<1>(sentence, scale, outputs);
      finite &= write_vector(shape.residual ? outputs : pooled[m], sentence.out);
    }
    return finite;
  }

  bool pool_by_gates(Cohort& cohort, Scratch& scratch) const {
    int64_t words = 0;
    for (int64_t m = 0; m < cohort.size; words += cohort.members[m++].length) {
      cohort.gates[m] = scratch.gates.data() + words * kWordGates;
    }
    std::fill_n(scratch.gates.data(), words * kWordGates, 0);
    for (int64_t d = 0; d < shape.directions; ++d) {
      recur(cohort, d, scratch,
            [&](int64_t step, int64_t running, const Value* states) HMLGSN_INLINE_LAMBDA {
              for (int64_t m = 0; m < running; ++m) {
                const int64_t position = d ? cohort.members[m].length - 1 - step : step;
                gates_->add<Arithmetic>(d, states + m * hidden_,
                                        cohort.gates[m] + position * kWordGates);
              }
            });
    }
    gates_->activate(scratch.gates.data(), words);
    bool finite = true;
    for (int64_t m = 0; m < cohort.size; ++m) {
      const Sentence& sentence = cohort.members[m];
      float *gates = cohort.gates[m], *means = scratch.outputs.data();
      for (int64_t t = 0; Arithmetic::kScaledRows && t < sentence.length; ++t) {
        float* own = gates + t * kWordGates;
        store(own, load<kPartBytes>(own) * scale_of(sentence.rows[t], kResidual));
      }
      std::fill_n(means, kWordGates * output_stride_, 0);
      add_means<kWordGates>(
          sentence,
          [=](int64_t t, int k) HMLGSN_INLINE_LAMBDA { return gates[t * kWordGates + k]; }, means);
      gates_->sum_of_means(means, output_stride_);
      finite &= write_vector(means, sentence.out);
    }
    return finite;
  }

  // Adds means of the residuals to rows of `out`. In mean k, token t counts `weight(t, k)` times.
  template <int Means, class Weight>
  HMLGSN_INLINE void add_means(const Sentence& sentence, const Weight& weight, float* out) const {
    constexpr int kVectors = std::min(kResidualVectors, kRegisters / 2 / Means);
    for (int64_t first = 0; first < sentence.length; first += kPartialSum) {
      const int64_t end = std::min(sentence.length, first + kPartialSum);
      for (int64_t c = 0; c < shape.features; c += kVectors * kFloats) {
        Vector<float> sums[kVectors][Means] = {};
        for (int64_t t = first; t < end; ++t) {
          const Value* values = values_of(sentence.rows[t]) + first_residual_ + c;
          HMLGSN_UNROLL
          for (int i = 0; i < kVectors * Means; ++i) {
            const int v = i / Means, k = i % Means;
            sums[v][k] += Arithmetic::load_floats(values + v * kFloats) * weight(t, k);
          }
        }
        const float share = 1.0f / sentence.length;
        HMLGSN_UNROLL
        for (int i = 0; i < kVectors * Means; ++i) {
          const int v = i / Means, k = i % Means;
          const Lanes at{c + v * kFloats, shape.features - c - v * kFloats};
          float* row = out + k * output_stride_;
          at.set(row, at.of(row) + sums[v][k] * share);
        }
      }
    }
  }

  HMLGSN_INLINE bool write_vector(const float* vector, float* out) const {
    Vector<float> squares = {};
    for_each_vector<float>(shape.outputs(), [&](Lanes at) HMLGSN_INLINE_LAMBDA {
      const Vector<float> values = at.of(vector);
      at.set(out, values);
      squares += values * values;
    });
    return std::isfinite(sum_of_lanes(squares));
  }

  const Arithmetic arithmetic_;
  const int64_t groups_, hidden_;                       // padded
  const int64_t first_tap_, first_residual_, columns_;  // in a row
  Buffer<float> conv_biases_;                           // [width, group]
  const Matrix<Float32> of_vector_, of_pooled_;
  const int64_t output_stride_;
  std::vector<Matrix<Arithmetic>> of_local_, of_state_;  // for each direction
  std::optional<SignedGates> gates_;
};

}  // namespace hmlgsn::HMLGSN_ISA
