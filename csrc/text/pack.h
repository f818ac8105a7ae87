// Reads a network's weights by their names in its state_dict, and checks their shapes against its
// configuration.
#pragma once

#include <pybind11/stl.h>

#include <memory>
#include <string>
#include <vector>

#include "common/arguments.h"
#include "common/instruction_sets.h"
#include "text/api.h"
#include "text/encode.h"

namespace hmlgsn {

class NamedWeights {
 public:
  explicit NamedWeights(const py::dict& weights) : weights_(weights) {}

  const float* get(const std::string& name, const std::vector<int64_t>& shape) {
    expect(weights_.contains(name), "the network has no ", name);
    const Floats& values = held_.emplace_back(py::object(weights_[name.c_str()]));
    const std::vector<int64_t> given(values.shape(), values.shape() + values.ndim());
    expect(given == shape, name, " has shape ", shape_text(given.data(), given.size()),
           ", but must be ", shape_text(shape.data(), shape.size()));
    return values.data();
  }

 private:
  const py::dict& weights_;
  std::vector<Floats> held_;  // they may be copies
};

// From Python's `NetworkConfig`.
inline Shape shape_of(py::handle config) {
  Shape shape{};
  shape.features = config.attr("input_size").cast<int64_t>();
  shape.groups = config.attr("groups").cast<int64_t>();
  shape.hidden = config.attr("hidden_size").cast<int64_t>();
  shape.directions = py::bool_(config.attr("bidirectional")) ? 2 : 1;
  if (shape.groups) shape.widths = config.attr("widths").cast<std::vector<int64_t>>();
  shape.pooling = named<Pooling>("pooling", config.attr("pooling").cast<std::string>(),
                                 {"last", "mean", "signed-gate"});
  shape.residual = py::bool_(config.attr("residual"));
  expect(shape.features > 0 && shape.hidden > 0 && shape.groups >= 0, "a size is not positive");
  expect(!shape.groups || !shape.widths.empty(), "there are no widths");
  expect(!shape.residual || !shape.gated(), "signed gates take no residual");
  for (const int64_t width : shape.widths) expect(width % 2 == 1, "width ", width, " is not odd");
  return shape;
}

// None if the weights do not fit int16.
inline std::shared_ptr<Network> pack(const InstructionSet& set, py::handle config,
                                     const py::dict& arrays, bool int16) {
  const Shape shape = shape_of(config);
  const int64_t gates = 3 * shape.hidden;
  NamedWeights named(arrays);
  Weights weights{};
  for (size_t i = 0; i < shape.widths.size(); ++i) {
    const std::string conv = "cnn.convs." + std::to_string(i);
    weights.filters.push_back(
        named.get(conv + ".weight", {shape.groups, shape.features, shape.widths[i]}));
    weights.biases.push_back(named.get(conv + ".bias", {shape.groups}));
  }
  for (int64_t direction = 0; direction < shape.directions; ++direction) {
    const std::string suffix = direction ? "_l0_reverse" : "_l0";
    weights.gru.push_back(
        {named.get("rnn.weight_ih" + suffix, {gates, shape.features + shape.groups}),
         named.get("rnn.weight_hh" + suffix, {gates, shape.hidden}),
         named.get("rnn.bias_ih" + suffix, {gates}), named.get("rnn.bias_hh" + suffix, {gates})});
  }
  if (shape.residual) {
    weights.output = named.get("output.weight", {shape.features, shape.pooled() + shape.features});
  }
  if (shape.gated()) {
    weights.gates = {named.get("gates.weight", {kWordGates, shape.pooled()}),
                     named.get("gates.bias", {kWordGates}),
                     named.get("signs", {kWordGates - 1, shape.features})};
  }
  return set.kernels->make_network(shape, weights, int16 ? Precision::kInt16 : Precision::kFloat32);
}

}  // namespace hmlgsn
