// The Python module. An input is (address, strides) and an output is its address, so nothing here
// knows of torch. hmlgsn_fast/ops/backends/cuda.py is the only caller.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <array>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "conv_max.h"

namespace py = pybind11;
using namespace hmlgsn::cuda;

namespace {

using Address = uintptr_t;
using Input = std::pair<Address, std::vector<int64_t>>;

template <typename T = void>
T* pointer(Address address) {
  return reinterpret_cast<T*>(address);
}

Strided strided(const Input& input) {
  Strided array{pointer(input.first), {}};
  std::copy_n(input.second.begin(), std::min<size_t>(input.second.size(), 3), array.stride);
  return array;
}

// `names` are in the order of the enumeration.
template <typename Enum>
Enum named(std::string_view name, std::initializer_list<std::string_view> names) {
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) throw std::invalid_argument("unknown name " + std::string(name));
  return static_cast<Enum>(found - names.begin());
}

int extent(int64_t value, const char* what, int64_t most) {
  if (value >= 1 && value <= most) return static_cast<int>(value);
  throw std::invalid_argument(std::string(what) + " is " + std::to_string(value) +
                              ", but the CUDA kernels take 1 to " + std::to_string(most) +
                              "; use backend='reference'");
}

Layer make_layer(int device, Address stream, std::string_view precision,
                 std::string_view activation, const std::array<int64_t, 3>& shape, int64_t groups,
                 const std::vector<int64_t>& widths, const Input& x,
                 const std::vector<Input>& weights, Address lengths) {
  Layer layer{};
  layer.device = device;
  layer.stream = pointer(stream);
  layer.precision =
      named<Precision>(precision, {"float16", "bfloat16", "tf32", "float32", "float64"});
  layer.activation = named<Activation>(activation, {"tanh", "relu", "identity"});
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

void call_forward(const Layer& layer, const std::vector<Input>& biases, Address out,
                  Address winner) {
  Forward call{{}, pointer(out), pointer<uint8_t>(winner)};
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

}  // namespace

PYBIND11_MODULE(_cuda, module) {
  // A launch blocks when the stream's queue is full; other Python threads should run meanwhile.
  const auto without_gil = py::call_guard<py::gil_scoped_release>();
  py::class_<Layer>(module, "Layer", py::module_local())
      .def(py::init(&make_layer))
      .def("forward", &call_forward, without_gil)
      .def("backward_workspace_bytes", &backward_workspace_bytes)
      .def("backward", &call_backward, without_gil);
  module.def("check_device", &check_device);
}
