// The entry points of a stack of recurrent layers. They allocate the results, and run the kernels.
#pragma once

#include <pybind11/stl.h>

#include <optional>

#include "cpu/python/format.h"
#include "cpu/rnn/call.h"

namespace hmlgsn {

// Torch's own layers take more than the kernels do, and have their own errors. So a call that
// stands in for one gives nothing where its arguments do not fit, and is then left to torch.
inline std::optional<RnnCall> read_forward(Tensors& tensors, const InstructionSet& set,
                                           py::handle record) {
  try {
    RnnCall call = RnnCall::read(tensors, set, record, false);
    call.read_initial(tensors, record);
    return call;
  } catch (const std::invalid_argument&) {
    if (!HMLGSN_FIELD(HMLGSN_FIELD(record, stack), stands_in).flag()) throw;
    return std::nullopt;
  }
}

// What is kept, then the final states. With `saved_rows`, what backward needs comes last, in at
// least so many rows.
inline py::object rnn_forward(const InstructionSet& set, py::handle record,
                              std::optional<int64_t> saved_rows) {
  Tensors tensors;
  std::optional<RnnCall> call = read_forward(tensors, set, record);
  if (!call) return py::none();
  py::list results;
  RnnOutputs outputs;
  Array kept;
  results.append(tensors.empty(call->kept_shape(), kept));
  call->place_kept(tensors, kept, outputs);
  for (int64_t i = 0; i < call->finals; ++i) {
    results.append(call->new_states(tensors, outputs.final[call->first_final() + i]));
  }
  py::object saved;
  if (saved_rows) {
    saved = tensors.empty({std::max(call->words, *saved_rows), call->saved_per_word()}, call->saved,
                          tensors.computed_type());
  }
  call->has_halves = tensors.has_halves();
  without_gil_if_long(call->multiply_adds(), tensors.of(call->kernels).rnn_forward, *call, outputs);
  if (saved_rows) results.append(saved);
  return std::move(results);
}

// From Python's `Backward`: the gradients of the inputs, of the weights and of the initial states.
// One that is not needed is None, and those of the states are then left out.
inline py::tuple rnn_backward(const InstructionSet& set, py::handle record) {
  Tensors tensors;
  RnnCall call = RnnCall::read(tensors, set, HMLGSN_FIELD(record, call), true);
  call.read_initial(tensors, HMLGSN_FIELD(record, call));
  expect(!call.packed, "packed weights have no gradient");
  call.saved = tensors.computed("saved", HMLGSN_FIELD(record, saved));
  expect_shape("saved", call.saved,
               {std::max(call.saved.size[0], call.words), call.saved_per_word()});
  const Arrays given =
      tensors.all_floats("a gradient", HMLGSN_FIELD(record, grad_results), Contiguous::kRows);
  const auto need_inputs = HMLGSN_FIELD(record, need_inputs).cast<std::vector<bool>>();
  expect(int64_t(given.size()) == 1 + call.finals && need_inputs.size() == call.inputs.size(),
         "there must be a gradient or None for each result, and a need for each input");
  RnnOutputs grad_outputs;
  if (given[0].dims) call.place_kept(tensors, given[0], grad_outputs);
  for (int64_t i = 0; i < call.finals; ++i) {
    if (!given[1 + i].dims) continue;
    grad_outputs.final[call.first_final() + i] = call.states_of("a gradient", given[1 + i]);
  }

  py::list grad_inputs, grad_weights, grad_initial;
  RnnGradients wanted{Arrays(call.inputs.size()), Arrays(call.weights.size())};
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const int64_t features = call.inputs[i].last();
    Array& grad = wanted.inputs[i];
    grad_inputs.append(need_inputs[i] ? tensors.empty(call.word_shape.with_last(features), grad,
                                                      tensors.type_of(call.inputs[i]))
                                      : py::none());
    if (need_inputs[i]) grad = call.words_of("a gradient", grad, features);
  }
  const bool need_weights = HMLGSN_FIELD(record, need_weights).flag();
  for (size_t i = 0; i < call.weights.size(); ++i) {
    if (!call.weights[i].dims) continue;
    grad_weights.append(need_weights ? tensors.empty(Shape(call.weights[i]), wanted.weights[i],
                                                     tensors.type_of(call.weights[i]))
                                     : py::none());
  }
  if (HMLGSN_FIELD(record, need_initial).flag()) {
    for (int i = 0; i < call.cell->states; ++i) {
      const Type type = tensors.type_of(call.initial.empty() ? call.inputs[0] : call.initial[i]);
      grad_initial.append(call.new_states(tensors, wanted.initial[i], type));
    }
  }
  without_gil(tensors.of(call.kernels).rnn_backward, call, grad_outputs, wanted);
  return py::make_tuple(grad_inputs, grad_weights, grad_initial);
}

// A stack whose weights are packed once. It keeps no other copy of them. `matrices` has Python's
// `Matrix` for each weight_ih and weight_hh, and `weights` their values as floats, with the biases.
inline RnnStack freeze_rnn(const InstructionSet& set, py::handle stack, const py::object& weights,
                           const py::sequence& matrices) {
  Tensors tensors;
  RnnStack frozen(tensors, set, stack, weights);
  tensors.expect_float32();
  frozen.formats.resize(frozen.weights.size());
  size_t next = 0;
  for (size_t i = 0; i < frozen.weights.size(); ++i) {
    if (frozen.weights[i].dims != 2) continue;
    frozen.formats[i] = read_format(tensors, matrices[next++], frozen.weights[i]);
    expect(frozen.formats[i].bits == frozen.formats[0].bits, "a stack has one precision");
  }
  frozen.packed = frozen.kernels.pack_rnn(frozen), frozen.formats = {};
  for (Array& weight : frozen.weights) weight.data = nullptr;
  return frozen;
}

// The matrices' values as they were given. `like` is any float32 tensor.
inline py::list unpack_rnn(RnnStack frozen, py::handle like) {
  Tensors tensors;
  tensors.floats("like", like), tensors.expect_float32();
  py::list matrices;
  for (Array& weight : frozen.weights) {
    if (weight.dims == 2) matrices.append(tensors.empty(Shape(weight), weight));
  }
  without_gil(frozen.kernels.unpack_rnn, frozen);
  return matrices;
}

}  // namespace hmlgsn
