// The Python module. An input is (address, strides) and an output is its address, so nothing here
// knows of torch. hmlgsn_fast/ops/backends/cuda.py is the only caller.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <array>
#include <stdexcept>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "../common/arguments.h"
#include "conv_max.h"
#include "time_major.h"

namespace py = pybind11;
using namespace hmlgsn::cuda;
using hmlgsn::named;

namespace {

using Address = uintptr_t;
using Input = std::pair<Address, std::vector<int64_t>>;
using Place = std::tuple<int, Address, int>;  // the fields of a Queue

template <typename T = void>
T* pointer(Address address) {
  return reinterpret_cast<T*>(address);
}

Strided strided(const Input& input) {
  Strided array{pointer(input.first), {}};
  std::copy_n(input.second.begin(), std::min<size_t>(input.second.size(), 3), array.stride);
  return array;
}

int extent(int64_t value, const char* what, int64_t most) {
  if (value >= 1 && value <= most) return static_cast<int>(value);
  throw std::invalid_argument(std::string(what) + " is " + std::to_string(value) +
                              ", but the CUDA kernels take 1 to " + std::to_string(most) +
                              "; use backend='reference'");
}

Queue queue_at(const Place& place) {
  const auto [device, stream, processors] = place;
  return {device, pointer(stream), processors};
}

Precision precision_named(std::string_view name) {
  return named<Precision>("precision", name, {"float16", "bfloat16", "tf32", "float32", "float64"});
}

Layer make_layer(const Place& place, std::string_view precision, std::string_view activation,
                 const std::array<int64_t, 3>& shape, int64_t groups,
                 const std::vector<int64_t>& widths, const Input& x,
                 const std::vector<Input>& weights, Address lengths) {
  Layer layer{};
  layer.queue = queue_at(place);
  layer.precision = precision_named(precision);
  layer.activation = named<Activation>("activation", activation, {"tanh", "relu", "identity"});
  layer.batch = {shape[0], shape[1], pointer<const int64_t>(lengths)};
  layer.features = extent(shape[2], "the number of features", kMaxExtent);
  layer.groups = extent(groups, "the number of groups", kMaxExtent / kMaxWidths);
  layer.width_count = extent(widths.size(), "the number of widths", kMaxWidths);
  layer.x = strided(x);
  for (int w = 0; w < layer.width_count; ++w) {
    layer.widths[w] = extent(widths[w], "a width", kMaxExtent);
    layer.weights[w] = strided(weights.at(w));
  }
  return layer;
}

void call_forward(const Layer& layer, const std::vector<Input>& biases, Address out, Address winner,
                  Address workspace) {
  Forward call{{}, pointer(out), pointer<uint8_t>(winner), pointer(workspace)};
  for (int w = 0; w < layer.width_count && !biases.empty(); ++w) {
    call.biases[w] = strided(biases.at(w));
  }
  forward(layer, call);
}

void call_backward(const Layer& layer, const Input& grad_out, Address out, Address winner,
                   Address grad_x, const std::vector<Address>& grad_weights,
                   const std::vector<Address>& grad_biases, Address workspace) {
  Backward call{};
  call.grad_out = strided(grad_out);
  call.out = pointer(out);
  call.winner = pointer<uint8_t>(winner);
  call.grad_x = pointer(grad_x);
  for (int w = 0; w < layer.width_count && !grad_weights.empty(); ++w) {
    call.grad_weights[w] = pointer(grad_weights.at(w));
    call.grad_biases[w] = pointer(grad_biases.at(w));
  }
  call.workspace = pointer(workspace);
  backward(layer, call);
}

Sequences make_sequences(const Place& place, std::string_view precision, int64_t sentences,
                         int64_t padded_length, Address lengths, int64_t directions,
                         int64_t hidden) {
  return {queue_at(place),
          precision_named(precision),
          {sentences, padded_length, pointer<const int64_t>(lengths)},
          extent(directions, "the number of directions", 2),
          extent(hidden, "the hidden size", kMaxExtent)};
}

Columns columns_of(const std::array<int64_t, 2>& counts) {
  return {extent(counts[0], "the number of features", kMaxExtent),
          counts[1] == 0 ? 0 : extent(counts[1], "the number of groups", kMaxExtent)};
}

Pooling pooling_named(std::string_view name) {
  return named<Pooling>("keep", name, {"states", "mean", "last"});
}

using Inputs = std::array<Input, 2>;
using Outputs = std::array<Address, 2>;

void call_arrange(const Sequences& sequences, const std::array<int64_t, 2>& columns,
                  const Inputs& parts, const Outputs& words, Address start) {
  arrange(sequences, columns_of(columns), {strided(parts[0]), strided(parts[1])},
          {pointer(words[0]), pointer(words[1])}, pointer(start));
}

void call_arrange_backward(const Sequences& sequences, const std::array<int64_t, 2>& columns,
                           const Inputs& grad_words, const Outputs& grad_parts) {
  arrange_backward(sequences, columns_of(columns), {strided(grad_words[0]), strided(grad_words[1])},
                   {pointer(grad_parts[0]), pointer(grad_parts[1])});
}

void call_pool(const Sequences& sequences, std::string_view keep, const Inputs& states,
               Address kept, Address last) {
  pool(sequences, pooling_named(keep), {strided(states[0]), strided(states[1])}, pointer(kept),
       pointer(last));
}

void call_pool_backward(const Sequences& sequences, std::string_view keep, const Input& grad_kept,
                        const Input& grad_last, const Outputs& grad_states) {
  pool_backward(sequences, pooling_named(keep), strided(grad_kept), strided(grad_last),
                {pointer(grad_states[0]), pointer(grad_states[1])});
}

}  // namespace

PYBIND11_MODULE(_cuda, module) {
  // A launch blocks when the stream's queue is full; other Python threads should run meanwhile.
  const auto without_gil = py::call_guard<py::gil_scoped_release>();
  py::class_<Layer>(module, "Layer", py::module_local())
      .def(py::init(&make_layer))
      .def("forward_workspace_bytes", &forward_workspace_bytes)
      .def("forward", &call_forward, without_gil)
      .def("backward_workspace_bytes", &backward_workspace_bytes)
      .def("backward", &call_backward, without_gil);
  py::class_<Sequences>(module, "Sequences", py::module_local())
      .def(py::init(&make_sequences))
      .def("arrange", &call_arrange, without_gil)
      .def("arrange_backward", &call_arrange_backward, without_gil)
      .def("pool", &call_pool, without_gil)
      .def("pool_backward", &call_pool_backward, without_gil);
  module.def("check_device", &check_device);
}
