// The entry points of a stack of recurrent layers. They read their tensors, check every shape that
// the kernels will index with, and allocate the results. ops/rnn.py describes the arguments.
#pragma once

#include <pybind11/stl.h>

#include <functional>
#include <numeric>
#include <string_view>

#include "cpu/tensors.h"

namespace hmlgsn {

// What forward and backward both read.
struct RnnCall : Rnn {
  RnnCall(Tensors& tensors, const InstructionSet& set, const py::tuple& stack, py::handle ends,
          py::handle sizes, const py::sequence& parts, const py::sequence& parameters,
          const py::sequence& dropout)
      : keep(stack[1].cast<std::string_view>()),
        finals(stack[2].cast<int64_t>()),
        has_biases(stack[4].cast<bool>()),
        time_major(stack[5].cast<bool>()) {
    threads = tensors.threads();
    directions = stack[3].cast<int64_t>(), batch_invariant = stack[6].cast<bool>();
    inputs = tensors.all_floats(parts, Contiguous::kRows);
    masks = tensors.all_floats(dropout, Contiguous::kRows);
    lengths = tensors.integers(ends), batch_sizes = tensors.integers(sizes);
    cell = tensors.of(*set.kernels).cell_named(stack[0].cast<std::string_view>());
    expect(cell && !inputs.empty(), "the cell is unknown, or there is no input");
    word_shape = Shape(inputs[0]);
    int64_t features = 0;
    for (Array& part : inputs) {
      features += part.last();
      part = words_of(part, part.last());
    }
    count_sentences();
    read_weights(tensors.all_floats(parameters, Contiguous::kAll), features);
    expect(masks.empty() || int64_t(masks.size()) == layers() - 1, "a dropout mask is missing");
    for (Array& mask : masks) mask = words_of(mask, directions * hidden());
    expect(keep == "states" || ((keep == "mean" || (keep == "last" && !finals)) && layers() == 1),
           "what is kept of the states is unknown");
    expect(finals >= 0 && finals <= cell->states, "the cell has fewer states");
  }

  Shape state_shape() const { return {layers() * directions, sentences, hidden()}; }
  Shape kept_shape() const {
    const int64_t columns = directions * hidden();
    return keep == "states" ? word_shape.with_last(columns) : Shape{sentences, columns};
  }

  // By sentence, then by position.
  Array words_of(Array array, int64_t features) const {
    expect(word_shape.dims >= 2 && word_shape.with_last(features).fits(array),
           "all words must have the input's layout");
    if (time_major && array.dims == 3) {
      std::swap(array.size[0], array.size[1]), std::swap(array.stride[0], array.stride[1]);
    }
    return array;
  }

  // Puts what is kept, or its gradient, where the kernels look for it.
  void place_kept(const Array& kept, RnnOutputs& outputs) const {
    expect(kept_shape().fits(kept), "the output has another shape");
    if (keep == "states") {
      outputs.states = words_of(kept, directions * hidden());
    } else {
      (keep == "mean" ? outputs.mean : outputs.last) = kept;
    }
  }

  const std::string_view keep;
  const int64_t finals;
  const bool has_biases, time_major;
  Shape word_shape{};  // of the first input, as it was given
  int64_t sentences = 0, words = 0;

 private:
  void count_sentences() {
    const Array& x = inputs[0];
    if (!time_major) {
      expect(!batch_sizes.dims, "only time-major words have batch sizes");
      words = count_words(x, lengths), sentences = (lengths.dims ? lengths : x).size[0];
      return;
    }
    expect(!lengths.dims && batch_sizes.dims == 3 - x.dims && x.size[0] && x.size[1],
           "time-major words must be padded, or have batch sizes");
    if (x.dims == 3) {  // so that the words of a step are neighbours in what is saved, too
      full_steps_.assign(x.size[1], x.size[0]);
      batch_sizes = {full_steps_.data(), 1, {x.size[1]}, {1}};
    }
    words = x.dims == 3 ? x.size[0] * x.size[1] : x.size[0];
    const int64_t *first = batch_sizes.at<int64_t>(), *end = first + batch_sizes.size[0];
    // A PackedSequence can be made by hand, and torch does not check it.
    if (first == end || end[-1] < 1 || !std::is_sorted(first, end, std::greater<>()) ||
        *first > words || std::accumulate(first, end, int64_t{0}) != words) {
      throw std::invalid_argument("batch_sizes must be positive, never rise, and count the words");
    }
    sentences = *first;
  }

  void read_weights(const Arrays& given, int64_t features) {
    constexpr const char* kMisfit = "the recurrent layer's parameters do not have torch's shapes";
    const size_t each = has_biases ? kPerDirection : 2;
    expect((directions == 1 || directions == 2) && !given.empty() &&
               given.size() % (each * directions) == 0 && given[kWeightHh].last() > 0,
           kMisfit);
    const int64_t hidden = given[kWeightHh].last(), gates = cell->gates * hidden;
    weights.resize(given.size() / each * kPerDirection);
    for (size_t i = 0; i < given.size(); ++i) {
      const int64_t direction = i / each, kind = i % each;
      const int64_t depth = direction < directions ? features : directions * hidden;
      const Shape shape =
          kind > kWeightHh ? Shape{gates} : Shape{gates, kind == kWeightIh ? depth : hidden};
      expect(shape.fits(given[i]), kMisfit);
      weights[direction * kPerDirection + kind] = given[i];
    }
  }

  std::vector<int64_t> full_steps_;
};

inline WordTable read_gates(Tensors& tensors, const RnnCall& call, py::handle gates,
                            bool is_gradient) {
  if (gates.is_none()) return {};
  const WordTable table = read_table(tensors, gates.cast<py::tuple>(), is_gradient);
  expect(call.layers() == 1 && table.rows.size[0] == call.words &&
             table.values.size[1] == call.directions * call.cell->gates * call.hidden(),
         "the table must have each word's gate inputs");
  return table;
}

// What is kept, the final states, and with `room`, what backward needs, in at least so many rows.
inline py::list rnn_forward(const InstructionSet& set, const py::tuple& stack, py::handle lengths,
                            py::handle batch_sizes, const py::sequence& inputs,
                            const py::sequence& weights, const py::sequence& masks,
                            const py::sequence& initial, std::optional<int64_t> room,
                            py::handle gates) {
  Tensors tensors;
  RnnCall call(tensors, set, stack, lengths, batch_sizes, inputs, weights, masks);
  call.gates = read_gates(tensors, call, gates, false);
  call.initial = tensors.all_floats(initial, Contiguous::kRows);
  for (const Array& state : call.initial) {
    expect(int(call.initial.size()) == call.cell->states && call.state_shape().fits(state),
           "each initial state must be [layers * directions, sentences, hidden]");
  }
  py::list results;
  RnnOutputs outputs;
  Array kept;
  results.append(tensors.empty(call.kept_shape(), kept));
  call.place_kept(kept, outputs);
  for (int64_t i = 0; i < call.finals; ++i) {
    results.append(tensors.empty(call.state_shape(), outputs.final[i]));
  }
  py::object saved;
  if (room) saved = tensors.empty({std::max(call.words, *room), call.saved_per_word()}, call.saved);
  without_gil(tensors.of(*set.kernels).rnn_forward, call, outputs);
  results = tensors.results(results);
  if (room) results.append(saved);
  return results;
}

// `grads` are those of what was kept and of the final states; any may be None. It returns those of
// the inputs and the weights, with None where one is not needed, then any of the initial states.
inline py::list rnn_backward(const InstructionSet& set, const py::tuple& stack, py::handle lengths,
                             py::handle batch_sizes, const py::sequence& inputs,
                             const py::sequence& weights, const py::sequence& masks,
                             py::handle saved, const py::sequence& grads,
                             const std::vector<bool>& need_inputs, bool need_weights,
                             bool need_initial, py::handle grad_gates) {
  Tensors tensors;
  RnnCall call(tensors, set, stack, lengths, batch_sizes, inputs, weights, masks);
  call.gates = read_gates(tensors, call, grad_gates, true);
  call.saved = tensors.computed(saved);
  expect(call.saved.dims == 2 && call.saved.size[0] >= call.words &&
             call.saved.size[1] == call.saved_per_word(),
         "what was saved is from another call");
  const Arrays given = tensors.all_floats(grads, Contiguous::kRows);
  expect(int64_t(given.size()) == 1 + call.finals && need_inputs.size() == call.inputs.size(),
         "there must be a gradient or None for each result");
  RnnOutputs grad_outputs;
  if (given[0].dims) call.place_kept(given[0], grad_outputs);
  for (int64_t i = 0; i < call.finals; ++i) {
    const Array& grad = grad_outputs.final[i] = given[1 + i];
    expect(!grad.dims || call.state_shape().fits(grad), "a final state has another shape");
  }

  py::list results;
  RnnGradients wanted{Arrays(call.inputs.size()), Arrays(call.weights.size())};
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const int64_t features = call.inputs[i].last();
    Array& grad = wanted.inputs[i];
    results.append(need_inputs[i] ? tensors.empty(call.word_shape.with_last(features), grad)
                                  : py::none());
    if (need_inputs[i]) grad = call.words_of(grad, features);
  }
  for (size_t i = 0; i < call.weights.size(); ++i) {
    if (call.weights[i].dims)
      results.append(need_weights ? tensors.empty(Shape(call.weights[i]), wanted.weights[i])
                                  : py::none());
  }
  for (int i = 0; need_initial && i < call.cell->states; ++i) {
    results.append(tensors.empty(call.state_shape(), wanted.initial[i]));
  }
  without_gil(tensors.of(*set.kernels).rnn_backward, call, grad_outputs, wanted);
  return tensors.results(results);
}

}  // namespace hmlgsn
