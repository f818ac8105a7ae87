// The convolution's entry points. They read the records of ops/conv/call.py, check every shape that
// the kernels will index with, and allocate the results.
#pragma once

#include <pybind11/stl.h>

#include <optional>

#include "cpu/python/words.h"

namespace hmlgsn {

inline Activation activation_of(py::handle filters) {
  return HMLGSN_FIELD(HMLGSN_FIELD(filters, options), activation)
      .choice<Activation>({"tanh", "relu", "identity"});
}

inline void check_competing_widths(const std::vector<int64_t>& widths) {
  expect(!widths.empty() && widths.size() <= kMaxWidths, "there are ", widths.size(),
         " widths; give between 1 and ", kMaxWidths);
  for (const int64_t width : widths) {
    expect(width > 0 && width % 2, "width ", width,
           " is even; a window needs a middle word, so use odd widths");
  }
}

// Python's `Filters`, with plain weights.
struct ConvFilters : Conv {
  // Without `features`, the first weight gives them.
  ConvFilters(Tensors& tensors, const InstructionSet& set, py::handle filters,
              std::optional<int64_t> features)
      : kernels(*set.kernels) {
    const Field options = HMLGSN_FIELD(filters, options);
    threads = 1, direct = set.direct, activation = activation_of(filters);
    pool = HMLGSN_FIELD(options, pool).choice<Pool>({"widths", "words", "nothing"});
    valid = HMLGSN_FIELD(options, padding).choice<bool>({"same", "valid"});
    weights = tensors.all_floats("a parameter", HMLGSN_FIELD(filters, weights), Contiguous::kAll);
    biases = tensors.all_floats("a parameter", HMLGSN_FIELD(filters, biases), Contiguous::kAll);
    check_weights(features.value_or(weights.empty() ? 0 : weights[0].size[1]));
    expect(biases.empty() || biases.size() == weights.size(), "there are ", biases.size(),
           " biases for ", weights.size(), " weights; give one each");
    for (size_t i = 0; i < biases.size(); ++i) {
      expect_shape({"biases", int64_t(i)}, biases[i], {weights[i].size[0]});
    }
  }

  int64_t features() const { return weights[0].size[1]; }

  const Kernels& kernels;
  Arrays biases;
  int64_t columns = 0;

 private:
  void check_weights(int64_t features) {
    const bool compete = pool == Pool::kWidths;
    std::vector<int64_t> widths;
    widths.reserve(weights.size());
    for (const Array& weight : weights) {
      const int64_t filters = weight.size[0], width = weight.size[2];
      const bool counts_fit = compete ? filters == weights[0].size[0] : filters && width;
      expect(weight.dims == 3 && weight.size[1] == features && counts_fit,
             Name("weights", widths.size()), " has shape ", weight, ", but must be [",
             compete ? "groups, " : "filters, ", features, ", width]",
             compete ? ", with the same groups for every width," : "", " to match x");
      columns = compete ? filters : columns + filters;
      widths.push_back(width);
    }
    if (compete) check_competing_widths(widths);
    expect(!widths.empty(), "there are no widths; give at least one");
    expect(!compete || !valid, "the max over widths needs a window at every word");
  }
};

// Filters that were packed once. Near ties still read the tensors, which must never change.
struct FrozenConv {
  Tensors held;
  ConvFilters filters;
};

inline FrozenConv freeze_conv(const InstructionSet& set, py::handle plain) {
  Tensors held;
  ConvFilters filters(held, set, plain, std::nullopt);
  held.expect_float32();
  filters.x = {nullptr, 3, {0, 0, filters.features()}};
  if (filters.columns) filters.packed = filters.kernels.pack_conv(filters);
  return {held, filters};
}

// Python's `Call`, with plain or packed weights: all of a convolution but its results.
struct ConvCall : ConvFilters {
  static ConvCall read(Tensors& tensors, const InstructionSet& set, py::handle call) {
    tensors.allow_mixing(HMLGSN_FIELD(call, autocast));
    const Array x = tensors.floats("x", HMLGSN_FIELD(call, x), Contiguous::kRowsOrColumns);
    const Array lengths = tensors.integers("lengths", HMLGSN_FIELD(call, lengths));
    count_words(x, lengths);
    const Field filters = HMLGSN_FIELD(call, filters), weights = HMLGSN_FIELD(filters, weights);
    if (kind_of(weights) == WeightKind::kPlain) {
      return {{tensors, set, filters, x.last()}, x, lengths, tensors.threads()};
    }
    tensors.expect_float32();
    const ConvFilters& packed = HMLGSN_FIELD(weights, native).cast<const FrozenConv&>().filters;
    expect_shape("x", x, Shape(x).with_last(packed.features()));
    return {packed, x, lengths, tensors.threads()};
  }

  ConvCall(ConvFilters filters, const Array& words, const Array& ends, int most_threads)
      : ConvFilters(std::move(filters)) {
    x = words, lengths = ends, threads = most_threads;
  }

  double multiply_adds() const {
    double per_word = 0;
    for (const Array& weight : weights) per_word += weight.size[0] * (weight.stride[0] + 16);
    return per_word * x.size[0] * (x.dims == 3 ? x.size[1] : 1);
  }

  Shape out_shape() const {
    if (pool != Pool::kWords) return Shape(x).with_last(columns);
    return {(lengths.dims ? lengths : x).size[0], columns};
  }
  Type winner_type() const { return pool == Pool::kWidths ? Type::kUint8 : Type::kInt64; }

  void check_winning_windows() const {
    for (int64_t i = 0; i < winner.size[0]; ++i) {
      const int64_t length = lengths.dims ? *lengths.at<int64_t>(i) : x.size[x.dims == 3];
      expect(all_below(winner.at<int64_t>(i), columns, std::max<int64_t>(length, 1)),
             "a winning window lies outside sentence ", i);
    }
  }
};

// The same with weights by word.
inline ConvByWord read_by_word(Tensors& tensors, py::handle call, bool is_gradient) {
  const Field filters = HMLGSN_FIELD(call, filters), weights = HMLGSN_FIELD(filters, weights);
  ConvByWord read;
  read.biases = tensors.all_floats("a parameter", HMLGSN_FIELD(filters, biases), Contiguous::kAll);
  expect(!read.biases.empty() && !tensors.has_halves(),
         "a table needs biases, in float32 or float64");
  read.taps = read_table(tensors, HMLGSN_FIELD(weights, table), is_gradient);
  read.lengths = tensors.integers("lengths", HMLGSN_FIELD(call, lengths));
  read.widths = HMLGSN_FIELD(weights, widths).cast<std::vector<int64_t>>();
  read.activation = activation_of(filters);
  count_words({nullptr, 2, {read.taps.rows.size[0]}}, read.lengths);
  check_competing_widths(read.widths);
  expect(read.biases.size() == read.widths.size(), "each width must have a bias");
  int64_t columns = 0;
  for (size_t i = 0; i < read.widths.size(); ++i) {
    expect_shape({"biases", int64_t(i)}, read.biases[i], {read.groups()});
    columns += read.widths[i] * read.groups();
  }
  expect_shape("the table", read.taps.values, Shape(read.taps.values).with_last(columns));
  return read;
}

inline bool is_by_word(py::handle call) {
  return kind_of(HMLGSN_FIELD(HMLGSN_FIELD(call, filters), weights)) == WeightKind::kByWord;
}

inline py::tuple forward_by_word(const InstructionSet& set, py::handle record) {
  Tensors tensors;
  ConvByWord call = read_by_word(tensors, record, false);
  const Shape shape{call.taps.rows.size[0], call.groups()};
  const py::object out = tensors.empty(shape, call.out);
  const py::object winner = tensors.empty(shape, call.winner, Type::kUint8);
  without_gil(tensors.of(*set.kernels).conv_by_word_forward, call);
  return py::make_tuple(out, winner);
}

// The output, and the winners if they are needed.
inline py::tuple conv_forward(const InstructionSet& set, py::handle record) {
  if (is_by_word(record)) return forward_by_word(set, record);
  Tensors tensors;
  ConvCall call = ConvCall::read(tensors, set, record);
  py::object out = tensors.empty(call.out_shape(), call.out), winner = py::none();
  if (HMLGSN_FIELD(record, need_winner).flag() && call.pool != Pool::kNothing) {
    winner = tensors.empty(call.out_shape(), call.winner, call.winner_type());
  }
  call.has_halves = tensors.has_halves();
  if (call.columns) {
    without_gil_if_long(call.multiply_adds(), tensors.of(call.kernels).conv_forward, call,
                        call.biases);
  }
  return py::make_tuple(out, winner);
}

// The gradients are added to the table.
inline void backward_by_word(const InstructionSet& set, py::handle record) {
  Tensors tensors;
  ConvByWord call = read_by_word(tensors, HMLGSN_FIELD(record, call), true);
  const Shape shape{call.taps.rows.size[0], call.groups()};
  const Array grad_out = tensors.floats("grad_out", HMLGSN_FIELD(record, grad_out));
  call.out = tensors.floats("out", HMLGSN_FIELD(record, out));
  call.winner = tensors.integers("winner", HMLGSN_FIELD(record, winner), Type::kUint8);
  expect_shape("grad_out", grad_out, shape);
  expect_shape("out", call.out, shape);
  expect_shape("winner", call.winner, shape);
  without_gil(tensors.of(*set.kernels).conv_by_word_backward, call, grad_out);
}

// From Python's `Backward`: the gradients of x, of the weights and of the biases.
inline py::tuple conv_backward(const InstructionSet& set, py::handle record) {
  py::object grad_x = py::none();
  py::list grad_weights, grad_biases;
  if (is_by_word(HMLGSN_FIELD(record, call))) {
    backward_by_word(set, record);
    return py::make_tuple(grad_x, grad_weights, grad_biases);
  }
  Tensors tensors;
  ConvCall call = ConvCall::read(tensors, set, HMLGSN_FIELD(record, call));
  ConvGradients grads;
  grads.out =
      tensors.floats("grad_out", HMLGSN_FIELD(record, grad_out), Contiguous::kRowsOrColumns);
  call.out = tensors.floats("out", HMLGSN_FIELD(record, out), Contiguous::kRowsOrColumns);
  expect_shape("grad_out", grads.out, call.out_shape());
  expect_shape("out", call.out, call.out_shape());
  if (call.pool != Pool::kNothing) {
    call.winner = tensors.integers("winner", HMLGSN_FIELD(record, winner), call.winner_type());
    expect_shape("winner", call.winner, call.out_shape());
    if (call.pool == Pool::kWords) call.check_winning_windows();
  }
  if (HMLGSN_FIELD(record, need_x).flag())
    grad_x = tensors.empty(Shape(call.x), grads.x, tensors.type_of(call.x));
  if (HMLGSN_FIELD(record, need_weights).flag()) {
    for (const Array& weight : call.weights) {
      const Type type = tensors.type_of(weight);
      grad_weights.append(tensors.empty(Shape(weight), grads.weights.emplace_back(), type));
      grad_biases.append(tensors.empty({weight.size[0]}, grads.biases.emplace_back(), type));
    }
  }
  call.has_halves = tensors.has_halves();
  if (call.columns) {
    without_gil(tensors.of(call.kernels).conv_backward, call, grads);
  } else if (grads.x.dims) {
    grad_x.attr("zero_")();
  }
  return py::make_tuple(grad_x, grad_weights, grad_biases);
}

}  // namespace hmlgsn
