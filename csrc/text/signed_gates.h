// The float32 parts of signed-gate pooling: a word's gates from its states, and a sentence's vector
// from its weighted means. They follow `reference.word_weights` and `reference.sum_of_means`.
#pragma once

#include "common/activations.h"
#include "text/api.h"
#include "text/matrix.h"

namespace hmlgsn::HMLGSN_ISA {

class SignedGates {
  static constexpr int kFloats = kLanes<float>;
  static_assert(kWordGates == kPartLanes<float>);

 public:
  // States are padded to `hidden` units, and hold `one` for 1.
  SignedGates(const Shape& shape, const Weights::Gates& gates, int64_t hidden, float one)
      : features_(shape.features),
        hidden_(hidden),
        weights_(zero_lines<float>(shape.directions * kWordGates * hidden)),
        signs_(gates.signs, gates.signs + (kWordGates - 1) * features_) {
    for (int64_t d = 0; d < shape.directions; ++d) {
      for (int k = 0; k < kWordGates; ++k) {
        for (int64_t j = 0; j < shape.hidden; ++j) {
          weights_.data()[(d * kWordGates + k) * hidden + j] =
              gates.weight[k * shape.pooled() + d * shape.hidden + j] / one;
        }
      }
    }
    for (int lane = 0; lane < kFloats; ++lane) {
      biases_[lane] = gates.bias[lane % kWordGates];
      is_weight_[lane] = lane % kWordGates ? 0 : -1;
    }
  }

  // Adds what one direction's state gives to the sums of a word's gates.
  template <class Arithmetic>
  HMLGSN_INLINE void add(int64_t direction, const typename Arithmetic::Value* state,
                         float* gates) const {
    const float* weights = weights_.data() + direction * kWordGates * hidden_;
    Vector<float> sums[kWordGates] = {};
    for (int64_t j = 0; j < hidden_; j += kFloats) {
      const Vector<float> values = Arithmetic::load_floats(state + j);
      HMLGSN_UNROLL
      for (int k = 0; k < kWordGates; ++k) sums[k] += values * load(weights + k * hidden_ + j);
    }
    store(gates, load<kPartBytes>(gates) + sums_of_lanes<float>(sums));
  }

  // From the sums of so many words, padded to a whole vector, to their weights.
  void activate(float* gates, int64_t words) const {
    for (int64_t i = 0; i < words * kWordGates; i += kFloats) {
      const Vector<float> sums = load(gates + i) + biases_;
      store(gates + i, is_weight_ ? Exponential<Vector<float>>(sums).plus(0) : sums);
    }
  }

  // Adds the other means to the first. They lie `stride` apart.
  void sum_of_means(float* means, int64_t stride) const {
    for (int k = 1; k < kWordGates; ++k) {
      const float *mean = means + k * stride, *signs = signs_.data() + (k - 1) * features_;
      const auto add = [&](int64_t from, int64_t count, float* to) HMLGSN_INLINE_LAMBDA {
        for_each_vector<float>(count, [&](Lanes at) HMLGSN_INLINE_LAMBDA {
          at.set(to, at.of(to) + at.of(mean + from) * at.of(signs + from));
        });
      };
      const int64_t shift = k % features_;
      add(0, features_ - shift, means + shift);
      add(features_ - shift, shift, means);
    }
  }

 private:
  int64_t features_, hidden_;
  Buffer<float> weights_;  // [direction, gate, unit]
  std::vector<float> signs_;
  Vector<float> biases_ = {};
  Mask<float> is_weight_ = {};
};

// A zero vector stays zero.
inline void unit_length(const float* vector, int64_t features, float* out) {
  Vector<float> squares = {};
  for_each_vector<float>(
      features, [&](Lanes at) HMLGSN_INLINE_LAMBDA { squares += at.of(vector) * at.of(vector); });
  const float norm = std::sqrt(sum_of_lanes(squares)), factor = norm > 0 ? 1 / norm : 1;
  for_each_vector<float>(
      features, [&](Lanes at) HMLGSN_INLINE_LAMBDA { at.set(out, at.of(vector) * factor); });
}

}  // namespace hmlgsn::HMLGSN_ISA
