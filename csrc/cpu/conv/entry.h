// The convolution's entry points. They read their tensors, check every shape that the kernels will
// index with, and allocate the results. ops/conv.py describes the arguments.
#pragma once

#include <pybind11/stl.h>

#include <string_view>

#include "cpu/tensors.h"

namespace hmlgsn {

inline Activation activation_named(std::string_view name) {
  return named<Activation>(name, {"tanh", "relu", "identity"});
}

// Python's `Options`, and the filters.
struct ConvFilters : Conv {
  ConvFilters(Tensors& tensors, const InstructionSet& set, const py::sequence& filters,
              const py::sequence& starts, const py::tuple& options)
      : kernels(*set.kernels) {
    threads = 1, direct = set.direct;
    weights = tensors.all_floats(filters, Contiguous::kAll);
    biases = tensors.all_floats(starts, Contiguous::kAll);
    activation = activation_named(options[0].cast<std::string_view>());
    pool = named<Pool>(options[1].cast<std::string_view>(), {"widths", "words", "nothing"});
    valid = options[2].cast<std::string_view>() == "valid";
    const bool compete = pool == Pool::kWidths;
    expect(!weights.empty() && (!compete || (weights.size() <= kMaxWidths && !valid)),
           "there are too few widths or too many");
    for (size_t i = 0; i < weights.size(); ++i) {
      const int64_t* size = weights[i].size;
      expect(weights[i].dims == 3 && size[0] && size[1] == features() && size[2],
             "a weight must be [filters, features, width]");
      expect(!compete || (size[0] == weights[0].size[0] && size[2] % 2),
             "the max over widths takes odd widths, with as many filters each");
      expect(biases.empty() || (biases.size() == weights.size() && Shape{size[0]}.fits(biases[i])),
             "there must be a bias for each filter, or none");
      columns = compete ? size[0] : columns + size[0];
    }
  }

  int64_t features() const { return weights[0].size[1]; }

  const Kernels& kernels;
  Arrays biases;
  int64_t columns = 0;
};

// All of a convolution but its results.
struct ConvCall : ConvFilters {
  ConvCall(Tensors& tensors, const Array& words, ConvFilters filters, py::handle ends)
      : ConvFilters(std::move(filters)) {
    threads = tensors.threads(), x = words, lengths = tensors.integers(ends);
    count_words(x, lengths);
    expect(x.last() == features(), "the words and the filters differ in their features");
  }

  Shape out_shape() const {
    if (pool != Pool::kWords) return Shape(x).with_last(columns);
    return {(lengths.dims ? lengths : x).size[0], columns};
  }
  Type winner_type() const { return pool == Pool::kWidths ? Type::kUint8 : Type::kInt64; }

  py::tuple forward(Tensors& tensors, bool need_winner) {
    py::object values = tensors.empty(out_shape(), out), winners = py::none();
    if (need_winner && pool != Pool::kNothing) {
      winners = tensors.empty(out_shape(), winner, winner_type());
    }
    without_gil(tensors.of(kernels).conv_forward, *this, biases);
    return py::make_tuple(tensors.result(values), winners);
  }
};

inline py::tuple conv_forward(const InstructionSet& set, py::handle x, const py::sequence& weights,
                              const py::sequence& biases, py::handle lengths,
                              const py::tuple& options, bool need_winner) {
  Tensors tensors;
  const Array words = tensors.floats(x, Contiguous::kRowsOrColumns);
  return ConvCall{tensors, words, {tensors, set, weights, biases, options}, lengths}.forward(
      tensors, need_winner);
}

// Filters that were packed once. Near ties still read the tensors, which must never change.
struct FrozenConv {
  Tensors held;
  ConvFilters filters;
};

inline FrozenConv freeze_conv(const InstructionSet& set, const py::sequence& weights,
                              const py::sequence& biases, const py::tuple& options) {
  Tensors held;
  ConvFilters filters(held, set, weights, biases, options);
  held.expect_float32();
  filters.x = {nullptr, 3, {0, 0, filters.features()}};
  filters.packed = filters.kernels.pack_conv(filters);
  return {held, filters};
}

inline py::tuple frozen_conv_forward(const FrozenConv& frozen, const py::sequence& inputs,
                                     py::handle lengths, py::handle /*initial*/, bool need_winner) {
  Tensors tensors;
  const Array words = tensors.floats(inputs[0], Contiguous::kRowsOrColumns);
  tensors.expect_float32();
  return ConvCall(tensors, words, frozen.filters, lengths).forward(tensors, need_winner);
}

inline void check_winning_windows(const ConvCall& call) {
  const bool padded = call.x.dims == 3;
  for (int64_t i = 0; i < call.winner.size[0]; ++i) {
    const int64_t length = call.lengths.dims ? *call.lengths.at<int64_t>(i) : call.x.size[padded];
    expect(all_below(call.winner.at<int64_t>(i), call.columns, std::max<int64_t>(length, 1)),
           "a winning window lies outside its sentence");
  }
}

inline py::tuple conv_backward(const InstructionSet& set, py::handle grad_out, py::handle x,
                               const py::sequence& weights, py::handle out, py::handle winner,
                               py::handle lengths, const py::tuple& options, bool need_x,
                               bool need_weights) {
  Tensors tensors;
  const Array words = tensors.floats(x, Contiguous::kRowsOrColumns);
  ConvCall call{tensors, words, {tensors, set, weights, py::tuple(), options}, lengths};
  const Shape shape = call.out_shape();
  ConvGradients grads;
  grads.out = tensors.floats(grad_out, Contiguous::kRowsOrColumns);
  call.out = tensors.floats(out, Contiguous::kRowsOrColumns);
  expect(shape.fits(grads.out) && shape.fits(call.out), "the output has another shape");
  if (call.pool != Pool::kNothing) {
    call.winner = tensors.integers(winner, call.winner_type());
    expect(shape.fits(call.winner), "the winners have another shape");
    if (call.pool == Pool::kWords) check_winning_windows(call);
  }
  const py::object grad_x = need_x ? tensors.empty(Shape(call.x), grads.x) : py::none();
  py::list grad_weights, grad_biases;
  for (size_t i = 0; need_weights && i < call.weights.size(); ++i) {
    grad_weights.append(tensors.empty(Shape(call.weights[i]), grads.weights.emplace_back()));
    grad_biases.append(tensors.empty({call.weights[i].size[0]}, grads.biases.emplace_back()));
  }
  without_gil(tensors.of(*set.kernels).conv_backward, call, grads);
  return py::make_tuple(tensors.result(grad_x), tensors.results(grad_weights),
                        tensors.results(grad_biases));
}

// All of a convolution from a table but its results.
inline ConvByWord read_by_word(Tensors& tensors, const WordTable& taps, py::handle lengths,
                               const std::vector<int64_t>& widths, std::string_view activation,
                               int64_t groups) {
  const ConvByWord call{taps, tensors.integers(lengths), widths, {}, activation_named(activation)};
  count_words({nullptr, 2, {taps.rows.size[0]}}, call.lengths);
  int64_t columns = 0;
  for (const int64_t width : widths) {
    expect(width > 0 && width % 2 && (columns += width * groups) <= taps.values.size[1],
           "the table must have the products of each tap of odd widths");
  }
  return call;
}

inline py::tuple conv_by_word_forward(const InstructionSet& set, const py::tuple& taps,
                                      py::handle lengths, const std::vector<int64_t>& widths,
                                      std::string_view activation, py::handle biases) {
  Tensors tensors;
  const Array starts = tensors.floats(biases, Contiguous::kAll);
  expect(starts.dims == 2 && starts.size[0] == int64_t(widths.size()), "biases must be by width");
  ConvByWord call = read_by_word(tensors, read_table(tensors, taps, false), lengths, widths,
                                 activation, starts.size[1]);
  call.biases = starts;
  const Shape shape{call.taps.rows.size[0], starts.size[1]};
  const py::object out = tensors.empty(shape, call.out);
  const py::object winner = tensors.empty(shape, call.winner, Type::kUint8);
  without_gil(tensors.of(*set.kernels).conv_by_word_forward, call);
  return py::make_tuple(tensors.result(out), winner);
}

// Adds to the table's gradients.
inline void conv_by_word_backward(const InstructionSet& set, const py::tuple& grad_taps,
                                  py::handle lengths, const std::vector<int64_t>& widths,
                                  std::string_view activation, py::handle out, py::handle winner,
                                  py::handle grad_out) {
  Tensors tensors;
  const Array grads = tensors.floats(grad_out);
  ConvByWord call = read_by_word(tensors, read_table(tensors, grad_taps, true), lengths, widths,
                                 activation, grads.last());
  call.out = tensors.floats(out), call.winner = tensors.integers(winner, Type::kUint8);
  const Shape shape{call.taps.rows.size[0], grads.last()};
  expect(shape.fits(grads) && shape.fits(call.out) && shape.fits(call.winner),
         "the output has another shape");
  without_gil(tensors.of(*set.kernels).conv_by_word_backward, call, grads);
}

}  // namespace hmlgsn
