// The Python module, and the choice of instruction set. Python owns every array, and has checked
// it but for the fast path; each arrives as (address, shape, strides). Kernels run without the GIL.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <atomic>
#include <functional>
#include <numeric>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "cpu/api.h"
#include "cpu/fast_path.h"
#include "cpu/tensor_reader.h"

namespace py = pybind11;

namespace pybind11::detail {

template <>
struct type_caster<hmlgsn::Array> {
  PYBIND11_TYPE_CASTER(hmlgsn::Array, const_name("tuple"));

  bool load(handle source, bool) {
    PyObject* parts = source.ptr();
    if (!PyTuple_Check(parts) || PyTuple_GET_SIZE(parts) != 3) return false;
    PyObject *shape = PyTuple_GET_ITEM(parts, 1), *strides = PyTuple_GET_ITEM(parts, 2);
    if (!PyTuple_Check(shape) || !PyTuple_Check(strides)) return false;
    value.dims = PyTuple_GET_SIZE(shape);
    if (PyTuple_GET_SIZE(strides) != value.dims) return false;
    value.data = PyLong_AsVoidPtr(PyTuple_GET_ITEM(parts, 0));
    for (int dim = 0; dim < std::min(value.dims, value.kMaxDims); ++dim) {
      value.size[dim] = PyLong_AsLongLong(PyTuple_GET_ITEM(shape, dim));
      value.stride[dim] = PyLong_AsLongLong(PyTuple_GET_ITEM(strides, dim));
    }
    if (PyErr_Occurred()) throw error_already_set();
    return true;
  }
};

}  // namespace pybind11::detail

namespace hmlgsn {
namespace {

struct InstructionSet {
  std::string name;
  const Kernels* kernels;
  bool direct = false;  // convolutions never take Toom-Cook
  std::optional<TensorReader> reader = {};

  const TypedKernels& of(int item_size) const {
    return item_size == sizeof(double) ? kernels->float64 : kernels->float32;
  }
};

// Those that this machine runs, the best last.
std::vector<InstructionSet> instruction_sets() {
  std::vector<InstructionSet> sets = {{"baseline", &baseline::kKernels}};
#ifdef __aarch64__
  sets.push_back({"neon", &baseline::kKernels});  // NEON is Arm's baseline
#endif
#ifdef HMLGSN_HAS_AVX2
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    sets.push_back({"avx2", &avx2::kKernels});
  }
#endif
#ifdef HMLGSN_HAS_AVX512
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw")) {
    sets.push_back({"avx512", &avx512::kKernels});
  }
#endif
  return sets;
}

Activation activation_named(const std::string& name) {
  if (name == "tanh") return Activation::kTanh;
  if (name == "relu") return Activation::kRelu;
  if (name == "identity") return Activation::kIdentity;
  throw std::invalid_argument("unknown activation " + name);
}

Pool pool_named(const std::string& name) {
  if (name == "widths") return Pool::kWidths;
  if (name == "words") return Pool::kWords;
  if (name == "nothing") return Pool::kNothing;
  throw std::invalid_argument("unknown pool " + name);
}

Cell cell_named(const std::string& name) {
  if (name == "gru") return Cell::kGru;
  if (name == "lstm") return Cell::kLstm;
  if (name == "paper-gru") return Cell::kPaperGru;
  throw std::invalid_argument("unknown cell " + name);
}

// A module's parameters can be replaced by anything, and a PackedSequence can be made by hand.
// Checking here costs far less than in Python.
void check_rnn(const Rnn& call) {
  int64_t features = 0;
  for (const Array& part : call.inputs) features += part.size[part.dims - 1];
  if (!is_rnn_for(call.cell, features, call.weights)) {
    throw std::invalid_argument("the recurrent layer's parameters do not have torch's shapes for " +
                                std::to_string(features) + " input features");
  }
  if (!call.batch_sizes.dims) return;
  const int64_t *first = call.batch_sizes.at<int64_t>(), *end = first + call.batch_sizes.size[0];
  if (first == end || end[-1] < 1 || !std::is_sorted(first, end, std::greater<>()) ||
      *first > call.inputs[0].size[0] ||
      std::accumulate(first, end, int64_t{0}) != call.inputs[0].size[0]) {
    throw std::invalid_argument("batch_sizes must be positive, never rise, and count the words");
  }
}

void conv_forward(const InstructionSet& set, int item_size, int threads, Array x, Array lengths,
                  Arrays weights, bool valid, const std::string& activation,
                  const std::string& pool, Array out, Array winner, const Arrays& biases) {
  set.of(item_size).conv_forward({threads, set.direct, x, lengths, std::move(weights), valid,
                                  activation_named(activation), pool_named(pool), out, winner},
                                 biases);
}

void conv_backward(const InstructionSet& set, int item_size, int threads, Array x, Array lengths,
                   Arrays weights, bool valid, const std::string& activation,
                   const std::string& pool, Array out, Array winner, Array grad_out, Array grad_x,
                   Arrays grad_weights, Arrays grad_biases) {
  set.of(item_size).conv_backward(
      {threads, set.direct, x, lengths, std::move(weights), valid, activation_named(activation),
       pool_named(pool), out, winner},
      {grad_out, grad_x, std::move(grad_weights), std::move(grad_biases)});
}

// Backward if `grad_out` is given, and then `table` is its gradient.
void conv_by_word(const InstructionSet& set, int item_size, Array table, Array rows, Array lengths,
                  std::vector<int64_t> widths, Array biases, const std::string& activation,
                  Array out, Array winner, Array grad_out) {
  const ConvByWord call{
      {table, rows}, lengths, std::move(widths), biases, activation_named(activation), out, winner};
  if (grad_out.dims) return set.of(item_size).conv_by_word_backward(call, grad_out);
  set.of(item_size).conv_by_word_forward(call);
}

void table_forward(const InstructionSet& set, int item_size, int threads, Array words,
                   Array weights, Array table) {
  set.of(item_size).table_forward(threads, words, weights, table);
}

void table_backward(const InstructionSet& set, int item_size, int threads, Array words,
                    Array weights, Array grad_table, Array grad_words, Array grad_weights) {
  set.of(item_size).table_backward(threads, words, weights, grad_table, grad_words, grad_weights);
}

void rnn_forward(const InstructionSet& set, int item_size, int threads, const std::string& cell,
                 Arrays inputs, Array lengths, Array batch_sizes, Arrays weights, Array table,
                 Array rows, Array saved, Array states, Array mean, Array final, Array initial,
                 bool batch_invariant) {
  const Rnn call{threads,     cell_named(cell),   std::move(inputs), lengths,
                 batch_sizes, std::move(weights), {table, rows},     initial,
                 saved,       batch_invariant};
  check_rnn(call);
  set.of(item_size).rnn_forward(call, {states, mean, final});
}

// `table`, and all from `states` on, are gradients.
void rnn_backward(const InstructionSet& set, int item_size, int threads, const std::string& cell,
                  Arrays inputs, Array lengths, Array batch_sizes, Arrays weights, Array table,
                  Array rows, Array saved, Array states, Array mean, Array final, Array initial,
                  Arrays grad_inputs, Arrays grad_weights) {
  const Rnn call{threads,     cell_named(cell),   std::move(inputs), lengths,
                 batch_sizes, std::move(weights), {{}, rows},        {},
                 saved};
  check_rnn(call);
  set.of(item_size).rnn_backward(call, {states, mean, final},
                                 {std::move(grad_inputs), std::move(grad_weights), initial, table});
}

// The layer alone if `rnn` is empty, and otherwise the encoder.
bool fast_path(InstructionSet& set, const py::tuple& types, int threads, py::handle x,
               py::handle lengths, const py::list& layer, const std::string& activation,
               const std::string& cell, const py::list& rnn, py::handle out) {
  if (!set.reader) set.reader.emplace(types[0], types[1]);
  const TensorReader& reader = *set.reader;
  Array words, ends, results;
  Arrays layer_arrays, rnn_arrays;
  if (!reader.float32(x, words) || !reader.int64_or_none(lengths, ends) ||
      !reader.float32(layer, layer_arrays) || !reader.float32(rnn, rnn_arrays) ||
      !reader.float32(out, results)) {
    return false;
  }
  const py::gil_scoped_release without_gil;
  if (rnn_arrays.empty()) {
    return try_layer(*set.kernels, threads, set.direct, words, ends, layer_arrays,
                     activation_named(activation), results);
  }
  return try_encoder(*set.kernels, threads, set.direct, words, ends, layer_arrays,
                     activation_named(activation), cell_named(cell), rnn_arrays, results);
}

// How many threads run when `wanted` are asked for: one, in a build without OpenMP.
int count_threads([[maybe_unused]] int wanted) {
  std::atomic<int> count = 0;
#ifdef _OPENMP
#pragma omp parallel num_threads(wanted)
#endif
  ++count;
  return count;
}

}  // namespace
}  // namespace hmlgsn

PYBIND11_MODULE(_cpu, module) {
  using namespace hmlgsn;
  const auto without_gil = py::call_guard<py::gil_scoped_release>();
  py::class_<InstructionSet>(module, "InstructionSet", py::module_local())
      .def_readonly("name", &InstructionSet::name)
      .def_readwrite("direct", &InstructionSet::direct)
      .def("conv_forward", conv_forward, without_gil)
      .def("conv_backward", conv_backward, without_gil)
      .def("conv_by_word", conv_by_word, without_gil)
      .def("table_forward", table_forward, without_gil)
      .def("table_backward", table_backward, without_gil)
      .def("rnn_forward", rnn_forward, without_gil)
      .def("rnn_backward", rnn_backward, without_gil)
      .def("try_fast_path", fast_path);
  module.def("instruction_sets", instruction_sets);
  module.def("count_threads", count_threads);
}
