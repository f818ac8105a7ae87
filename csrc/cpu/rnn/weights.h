// A recurrent layer's weights, as its forward pass multiplies by them.
#pragma once

#include <optional>
#include <vector>

#include "cpu/rnn/layer.h"

namespace hmlgsn::HMLGSN_ISA {

// The biases of some directions side by side, with zeros for those that are absent.
template <class T>
Buffer<T> biases_of(const RnnLayer& layer, RnnWeight which, int64_t first, int64_t count) {
  auto biases = Buffer<T>::zeros(with_overrun<T>(count * layer.gates),
                                 layer.call.formats.empty() ? Lifetime::kCall : Lifetime::kLasting);
  for (int64_t d = 0; d < count; ++d) {
    const Stored<T> values = layer.of<T>(layer.call.weights, first + d, which);
    if (values) convert_row<T>(values, layer.gates, &biases[d * layer.gates]);
  }
  return biases;
}

// `count` rows, from `first`, of one direction's matrix, or of both directions' stacked.
template <class T>
Stacked<T> rows_of(const RnnLayer& layer, RnnWeight which, int64_t direction, bool both,
                   int64_t first, int64_t count) {
  const Rnn& call = layer.call;
  const int64_t features = which == kWeightIh ? layer.features : layer.hidden;
  Stacked<T> rows{count, features, layer.of<T>(call.weights, direction, which) + first * features,
                  both ? layer.of<T>(call.weights, 1, which) : Stored<T>()};
  rows.in_bfloat16 = call.in_bfloat16;
  if (call.formats.empty()) return rows;
  const MatrixFormat& format = call.formats[layer.first_weight(direction) + which];
  if (!(rows.bits = format.bits)) return rows;
  rows.upper_scales = format.scales.at<T>() + first;
  if (both) rows.lower_scales = call.formats[layer.first_weight(1) + which].scales.template at<T>();
  rows.balance = format.balance.at<T>();  // both directions have the same
  return rows;
}

// One direction's weight_hh and bias_hh.
template <class T>
struct StateWeights {
  StateWeights(const RnnLayer& layer, int64_t direction, Packing packing, int workers,
               bool check_finite)
      : of_state(rows_of<T>(layer, kWeightHh, direction, false, 0, layer.state_gates), packing,
                 workers),
        bias(biases_of<T>(layer, kBiasHh, direction, 1)),
        finite(check_finite &&
               all_stored_finite(layer.of<T>(layer.call.weights, direction, kWeightHh),
                                 layer.gates * layer.hidden)) {
    if (const int64_t inner = layer.gates - layer.state_gates) {
      of_inner.emplace(rows_of<T>(layer, kWeightHh, direction, false, layer.state_gates, inner),
                       packing, workers);
    }
  }

  Linear<T> of_state;
  std::optional<Linear<T>> of_inner;
  Buffer<T> bias;
  bool finite;  // known to be, so that a state of zeros needs no product
};

template <class T>
struct LayerWeights {
  LayerWeights(const RnnLayer& layer, Packing inputs, Packing states, int workers,
               bool check_finite)
      : of_inputs(rows_of<T>(layer, kWeightIh, 0, layer.directions == 2, 0, layer.gates), inputs,
                  workers),
        bias(biases_of<T>(layer, kBiasIh, 0, layer.directions)) {
    for (int64_t d = 0; d < layer.directions; ++d) {
      of_states[d].emplace(layer, d, states, workers, check_finite);
    }
  }

  // Both directions', so a word's gate inputs are [direction, gate, hidden] with no gaps: a GRU of
  // 50 costs 304 columns and not 384.
  Linear<T> of_inputs;
  Buffer<T> bias;
  std::optional<StateWeights<T>> of_states[2];
};

template <class T>
struct PackedRnn : Packed {
  std::vector<LayerWeights<T>> layers;
};

inline std::unique_ptr<Packed> pack_rnn(const Rnn& stack) {
  auto packed = std::make_unique<PackedRnn<float>>();
  packed->layers.reserve(stack.layers());
  for (int64_t i = 0; i < stack.layers(); ++i) {
    packed->layers.emplace_back(RnnLayer(stack, i), Packing::kForGood, Packing::kForGood, 1, true);
  }
  return packed;
}

inline void unpack_rnn(const Rnn& stack) {
  for (int64_t i = 0; i < stack.layers(); ++i) {
    const RnnLayer layer(stack, i);
    const LayerWeights<float>& own = static_cast<const PackedRnn<float>&>(*stack.packed).layers[i];
    for (int64_t d = 0; d < layer.directions; ++d) {
      own.of_inputs.unpack(d * layer.gates, layer.gates,
                           layer.of<float>(stack.weights, d, kWeightIh).computed());
      float* const to = layer.of<float>(stack.weights, d, kWeightHh).computed();
      own.of_states[d]->of_state.unpack(0, layer.state_gates, to);
      if (!own.of_states[d]->of_inner) continue;
      own.of_states[d]->of_inner->unpack(0, layer.gates - layer.state_gates,
                                         to + layer.state_gates * layer.hidden);
    }
  }
}

}  // namespace hmlgsn::HMLGSN_ISA
