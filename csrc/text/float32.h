// The folded network's arithmetic in float32. int16.h has the same members.
#pragma once

#include "common/activations.h"

namespace hmlgsn::HMLGSN_ISA {

struct Float32 {
  using Value = float;
  using Sum = float;
  using V = Vector<float>;
  static constexpr bool kScaledRows = false;
  static constexpr float kOne = 1;  // in states and local features

  static float weight(float value) { return value; }
  static float bias(float value) { return value; }
  static HMLGSN_INLINE V multiply_add(V sum, const float* value, V weights) {
    return sum + broadcast(*value) * weights;
  }
  static HMLGSN_INLINE V result(V sum, V) { return sum; }

  static HMLGSN_INLINE V load_floats(const float* from) { return load(from); }
  static HMLGSN_INLINE void store_floats(float* to, V values) { store(to, values); }

  // What a gate's weights and biases are multiplied by.
  float gate_scale(int) const { return 1; }

  static constexpr float kLocalScale = 1;  // of local features before their activation
  static HMLGSN_INLINE V local_features(V sums) { return tanh(sums); }

  // A gate's sum is the token's own part, that of its local features, and that of the state.
  HMLGSN_INLINE V gate(int, V own, V local, V term) const { return sigmoid(own + local + term); }

  HMLGSN_INLINE V next_state(V state, V reset, V update, V own, V local, V term) const {
    const V proposed = tanh(own + local + reset * term);
    return proposed + update * (state - proposed);
  }
};

}  // namespace hmlgsn::HMLGSN_ISA
