// The entry points of a stack of recurrent layers. They read their tensors, check every shape that
// the kernels will index with, and allocate the results. ops/rnn.py describes the arguments.
#pragma once

#include <pybind11/stl.h>

#include <functional>
#include <numeric>
#include <string_view>

#include "cpu/tensors.h"

namespace hmlgsn {

// Python's `Stack`, and the weights.
struct RnnStack : Rnn {
  enum Layout { kBySentence, kByStep, kOneStep };

  RnnStack(Tensors& tensors, const InstructionSet& set, const py::tuple& stack,
           const py::sequence& parameters)
      : kernels(*set.kernels),
        keep(stack[1].cast<std::string_view>()),
        finals(stack[2].cast<int64_t>()),
        layout(Layout(stack[5].cast<int>())) {
    directions = stack[3].cast<int64_t>(), batch_invariant = stack[6].cast<bool>();
    read_weights(tensors.all_floats(parameters, Contiguous::kAll), stack[4].cast<bool>());
    cell = tensors.of(kernels).cell_named(stack[0].cast<std::string_view>());
    expect(cell, "the cell is unknown");
    for (size_t i = 0; i < weights.size(); ++i) {
      const int64_t kind = i % kPerDirection, gates = cell->gates * hidden();
      const bool is_first = int64_t(i) < directions * kPerDirection;
      const int64_t depth = kind == kWeightHh ? hidden()
                            : is_first        ? features()
                                              : directions * hidden();
      expect(kind > kWeightHh ? !stack[4].cast<bool>() || Shape{gates}.fits(weights[i])
                              : Shape{gates, depth}.fits(weights[i]),
             kMisfit);
    }
  }

  int64_t features() const { return weights[kWeightIh].last(); }

  static constexpr const char* kMisfit =
      "the recurrent layer's parameters do not have torch's shapes for its input";
  const Kernels& kernels;
  std::string keep;
  int64_t finals;
  Layout layout;

 private:
  void read_weights(const Arrays& given, bool has_biases) {
    const size_t each = has_biases ? kPerDirection : 2;
    expect((directions == 1 || directions == 2) && !given.empty() &&
               given.size() % (each * directions) == 0 && given[kWeightHh].last() > 0,
           kMisfit);
    weights.resize(given.size() / each * kPerDirection);
    for (size_t i = 0; i < given.size(); ++i)
      weights[i / each * kPerDirection + i % each] = given[i];
  }
};

// What forward and backward both read.
struct RnnCall : RnnStack {
  RnnCall(Tensors& tensors, Arrays parts, RnnStack stack, py::handle ends, py::handle sizes,
          const py::sequence& dropout)
      : RnnStack(std::move(stack)), value_bytes_(tensors.value_bytes()) {
    threads = tensors.threads();
    inputs = std::move(parts);
    masks = tensors.all_floats(dropout, Contiguous::kRows);
    lengths = tensors.integers(ends), batch_sizes = tensors.integers(sizes);
    expect(!inputs.empty(), "there is no input");
    word_shape = Shape(inputs[0]);
    int64_t given_features = 0;
    for (Array& part : inputs) {
      given_features += part.last();
      part = words_of(part, part.last());
    }
    expect(given_features == features(), kMisfit);
    count_sentences();
    expect(masks.empty() || int64_t(masks.size()) == layers() - 1, "a dropout mask is missing");
    for (Array& mask : masks) mask = words_of(mask, directions * hidden());
    expect(keep == "states" || ((keep == "mean" || keep == "last") && layers() == 1),
           "what is kept of the states is unknown");
    expect(finals >= 0 && first_final() + finals <= cell->states, "the cell has fewer states");
  }

  // The last states are the final hidden ones.
  int first_final() const { return keep == "last"; }

  Shape state_shape() const {
    return layout == kOneStep ? Shape{sentences, hidden()}
                              : Shape{layers() * directions, sentences, hidden()};
  }
  Shape kept_shape() const {
    const int64_t columns = directions * hidden();
    return keep == "states" ? word_shape.with_last(columns) : Shape{sentences, columns};
  }

  // By sentence, then by position.
  Array words_of(Array array, int64_t features) const {
    expect(word_shape.dims >= 2 && word_shape.with_last(features).fits(array),
           "all words must have the input's layout");
    if (layout == kOneStep) array = with_one_more_dimension(array);
    if (layout != kBySentence && array.dims == 3) {
      std::swap(array.size[0], array.size[1]), std::swap(array.stride[0], array.stride[1]);
    }
    return array;
  }

  Array states_of(const Array& array) const {
    expect(state_shape().fits(array), "a state must be [layers * directions, sentences, hidden]");
    return layout == kOneStep ? with_one_more_dimension(array) : array;
  }

  // Puts what is kept, or its gradient, where the kernels look for it.
  void place_kept(const Array& kept, RnnOutputs& outputs) const {
    expect(kept_shape().fits(kept), "the output has another shape");
    if (keep == "states") {
      outputs.states = words_of(kept, directions * hidden());
    } else if (keep == "mean") {
      outputs.mean = kept;
    } else {  // a view of them as final states, whose directions come in the other order
      char* const forward = kept.at<char>() + (directions - 1) * hidden() * value_bytes_;
      outputs.final[0] = {
          forward, 3, {directions, sentences, hidden()}, {-hidden(), kept.stride[0], 1}};
    }
  }

  py::object new_states(Tensors& tensors, Array& array) const {
    py::object states = tensors.empty(state_shape(), array);
    array = states_of(array);
    return states;
  }

  Shape word_shape{};  // of the first input, as it was given
  int64_t sentences = 0, words = 0;

 private:
  Array with_one_more_dimension(const Array& rows) const {
    expect(rows.dims == 2 && layers() * directions == 1, "one step is of one layer, one way");
    return {rows.data, 3, {1, rows.size[0], rows.size[1]}, {0, rows.stride[0], 1}};
  }

  void count_sentences() {
    const Array& x = inputs[0];
    expect(
        layout == kBySentence ? !batch_sizes.dims : !lengths.dims && batch_sizes.dims == 3 - x.dims,
        "only a PackedSequence's words have batch sizes, and they have no lengths");
    if (!batch_sizes.dims) {
      words = count_words(x, lengths), sentences = (lengths.dims ? lengths : x).size[0];
      expect(layout == kBySentence || x.size[1], "there must be a step");
      if (layout == kBySentence || sentences < 2 || x.size[1] == 1) return;
      // So that the words of a step are neighbours in what is saved, too.
      full_steps_.assign(x.size[1], sentences);
      batch_sizes = {full_steps_.data(), 1, {x.size[1]}, {1}};
      return;
    }
    const int64_t *first = batch_sizes.at<int64_t>(), *end = first + batch_sizes.size[0];
    words = x.size[0];
    // A PackedSequence can be made by hand, and torch does not check it.
    if (first == end || end[-1] < 1 || !std::is_sorted(first, end, std::greater<>()) ||
        *first > words || std::accumulate(first, end, int64_t{0}) != words) {
      throw std::invalid_argument("batch_sizes must be positive, never rise, and count the words");
    }
    sentences = *first;
  }

  const int64_t value_bytes_;
  std::vector<int64_t> full_steps_;
};

// `gates` is None, a table of gate inputs, or one of their gradients.
inline RnnCall read_call(Tensors& tensors, const InstructionSet& set, const py::tuple& stack,
                         py::handle lengths, py::handle sizes, const py::sequence& inputs,
                         const py::sequence& weights, const py::sequence& masks, py::handle gates,
                         bool is_gradient) {
  Arrays parts = tensors.all_floats(inputs, Contiguous::kRows);
  RnnCall call(tensors, std::move(parts), {tensors, set, stack, weights}, lengths, sizes, masks);
  if (gates.is_none()) return call;
  call.gates = read_table(tensors, gates.cast<py::tuple>(), is_gradient);
  expect(call.layers() == 1 && call.gates.rows.size[0] == call.words &&
             call.gates.values.size[1] == call.directions * call.cell->gates * call.hidden(),
         "the table must have each word's gate inputs");
  return call;
}

// What is kept, the final states, and with `room`, what backward needs, in at least so many rows.
inline py::list run_forward(Tensors& tensors, RnnCall& call, const py::sequence& initial,
                            std::optional<int64_t> room) {
  call.initial = tensors.all_floats(initial, Contiguous::kRows);
  expect(call.initial.empty() || int(call.initial.size()) == call.cell->states,
         "the cell has another number of states");
  for (Array& state : call.initial) state = call.states_of(state);
  py::list results;
  RnnOutputs outputs;
  Array kept;
  results.append(tensors.empty(call.kept_shape(), kept));
  call.place_kept(kept, outputs);
  for (int64_t i = 0; i < call.finals; ++i) {
    results.append(call.new_states(tensors, outputs.final[call.first_final() + i]));
  }
  py::object saved;
  if (room) saved = tensors.empty({std::max(call.words, *room), call.saved_per_word()}, call.saved);
  without_gil(tensors.of(call.kernels).rnn_forward, call, outputs);
  results = tensors.results(results);
  if (room) results.append(saved);
  return results;
}

inline py::list rnn_forward(const InstructionSet& set, const py::tuple& stack, py::handle lengths,
                            py::handle batch_sizes, const py::sequence& inputs,
                            const py::sequence& weights, const py::sequence& masks,
                            const py::sequence& initial, std::optional<int64_t> room,
                            py::handle gates) {
  Tensors tensors;
  RnnCall call =
      read_call(tensors, set, stack, lengths, batch_sizes, inputs, weights, masks, gates, false);
  return run_forward(tensors, call, initial, room);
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
  RnnCall call = read_call(tensors, set, stack, lengths, batch_sizes, inputs, weights, masks,
                           grad_gates, true);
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
    if (given[1 + i].dims)
      grad_outputs.final[call.first_final() + i] = call.states_of(given[1 + i]);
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
    if (!call.weights[i].dims) continue;
    results.append(need_weights ? tensors.empty(Shape(call.weights[i]), wanted.weights[i])
                                : py::none());
  }
  for (int i = 0; need_initial && i < call.cell->states; ++i) {
    results.append(call.new_states(tensors, wanted.initial[i]));
  }
  without_gil(tensors.of(call.kernels).rnn_backward, call, grad_outputs, wanted);
  return tensors.results(results);
}

// A stack whose weights are packed once. It keeps no other copy of them.
// With `bits`, the matrices in `weights` are whole numbers, and `scales` has one for each row.
inline RnnStack freeze_rnn(const InstructionSet& set, const py::tuple& stack,
                           const py::sequence& weights, int bits, const py::sequence& scales) {
  Tensors tensors;
  RnnStack frozen(tensors, set, stack, weights);
  tensors.expect_float32();
  frozen.bits = bits, frozen.scales = tensors.all_floats(scales, Contiguous::kAll);
  expect(!bits || ((bits == 8 || bits == 16) && frozen.scales.size() == frozen.weights.size()),
         "whole numbers must have 8 or 16 bits, and scales");
  for (size_t i = 0; bits && i < frozen.weights.size(); ++i) {
    const Array& weight = frozen.weights[i];
    expect(weight.dims != 2 || Shape{weight.size[0]}.fits(frozen.scales[i]), "a scale is missing");
  }
  frozen.packed = frozen.kernels.pack_rnn(frozen), frozen.scales = {};
  for (Array& weight : frozen.weights) weight.data = nullptr;
  return frozen;
}

inline py::list frozen_rnn_forward(RnnStack frozen, const py::sequence& inputs, py::handle lengths,
                                   const py::sequence& initial, py::handle batch_sizes,
                                   std::string_view keep, int64_t finals, int layout) {
  Tensors tensors;
  Arrays parts = tensors.all_floats(inputs, Contiguous::kRows);
  tensors.expect_float32();
  frozen.keep = keep, frozen.finals = finals, frozen.layout = RnnStack::Layout(layout);
  RnnCall call(tensors, std::move(parts), std::move(frozen), lengths, batch_sizes, py::tuple());
  return run_forward(tensors, call, initial, std::nullopt);
}

// The matrices as they were given. `like` is any float32 tensor.
inline py::list frozen_rnn_matrices(RnnStack frozen, py::handle like) {
  Tensors tensors;
  tensors.floats(like), tensors.expect_float32();
  py::list matrices;
  for (Array& weight : frozen.weights) {
    if (weight.dims == 2) matrices.append(tensors.empty(Shape(weight), weight));
  }
  without_gil(frozen.kernels.unpack_rnn, frozen);
  return matrices;
}

}  // namespace hmlgsn
