// A recurrent layer's weights, as its forward pass multiplies by them.
#pragma once

#include <optional>
#include <vector>

#include "cpu/rnn/layer.h"

namespace hmlgsn::HMLGSN_ISA {

// The biases of some directions side by side, with zeros for those that are absent.
template <class T>
Buffer<T> biases_of(const RnnLayer& layer, RnnWeight which, int64_t first, int64_t count) {
  auto biases = Buffer<T>::zeros(with_overrun<T>(count * layer.gates));
  for (int64_t d = 0; d < count; ++d) {
    const T* values = layer.of<T>(layer.call.weights, first + d, which);
    if (values) copy_row(values, layer.gates, &biases[d * layer.gates]);
  }
  return biases;
}

// One direction's weight_hh and bias_hh.
template <class T>
struct StateWeights {
  StateWeights(const RnnLayer& layer, int64_t direction, Packing packing, int workers,
               bool starts_many)
      : of_state(layer.of<T>(layer.call.weights, direction, kWeightHh), nullptr, layer.state_gates,
                 layer.hidden, packing, workers),
        bias(biases_of<T>(layer, kBiasHh, direction, 1)) {
    const T* values = layer.of<T>(layer.call.weights, direction, kWeightHh);
    if (layer.state_gates < layer.gates) {
      of_inner.emplace(values + layer.state_gates * layer.hidden, nullptr,
                       layer.gates - layer.state_gates, layer.hidden, packing, workers);
    }
    finite = starts_many && layer.call.initial.empty() &&
             layer.stay_in_cache<T>(layer.gates * layer.hidden) &&
             all_finite(values, layer.gates * layer.hidden);
  }

  Linear<T> of_state;
  std::optional<Linear<T>> of_inner;
  Buffer<T> bias;
  bool finite;  // known to be, so that a state of zeros needs no product
};

template <class T>
struct LayerWeights {
  LayerWeights(const RnnLayer& layer, Packing inputs, Packing states, int workers, bool starts_many)
      : of_inputs(layer.of<T>(layer.call.weights, 0, kWeightIh),
                  layer.directions == 2 ? layer.of<T>(layer.call.weights, 1, kWeightIh) : nullptr,
                  layer.gates, layer.features, inputs, workers),
        bias(biases_of<T>(layer, kBiasIh, 0, layer.directions)) {
    for (int64_t d = 0; d < layer.directions; ++d)
      of_states[d].emplace(layer, d, states, workers, starts_many);
  }

  // Both directions', so a word's gate inputs are [direction, gate, hidden] with no gaps: a GRU of
  // 50 costs 304 columns and not 384.
  Linear<T> of_inputs;
  Buffer<T> bias;
  std::optional<StateWeights<T>> of_states[2];
};

}  // namespace hmlgsn::HMLGSN_ISA
