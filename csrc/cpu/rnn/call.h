// Reads the records of ops/rnn/call.py, and checks every shape that the kernels will index with.
#pragma once

#include <functional>
#include <memory>
#include <numeric>
#include <string_view>

#include "cpu/python/words.h"

namespace hmlgsn {

// What a stack is made of: a part of Python's `Stack`, and the weights.
struct RnnStack : Rnn {
  RnnStack(Tensors& tensors, const InstructionSet& set, py::handle stack, const py::object& plain)
      : kernels(*set.kernels) {
    const Arrays given = tensors.all_floats("a parameter", plain, Contiguous::kAll);
    const bool has_biases = HMLGSN_FIELD(stack, has_biases).flag();
    const int64_t count = HMLGSN_FIELD(stack, layers).integer();
    const int64_t each = has_biases ? kPerDirection : kBiasIh;
    directions = HMLGSN_FIELD(stack, directions).integer();
    batch_invariant = !HMLGSN_FIELD(stack, stands_in).flag();
    expect((directions == 1 || directions == 2) && count > 0 &&
               int64_t(given.size()) == count * directions * each,
           "there are ", given.size(), " weights for ", count, " layers in ", directions,
           " directions, but each takes ", each);
    in_bfloat16 = set.bfloat16 && tensors.allows_bfloat16();
    const std::string_view name = HMLGSN_FIELD(stack, cell).text();
    cell = tensors.of(kernels).cell_named(name);
    expect(cell, "there is no cell named ", name);
    weights.resize(count * directions * kPerDirection);
    for (size_t i = 0; i < given.size(); ++i) {
      weights[i / each * kPerDirection + i % each] = given[i];
    }
    expect(hidden() > 0, "weight_hh has shape ", weights[kWeightHh], ", but the state has no size");
    for (int64_t i = 0; i < count * directions; ++i) {
      const Array* own = &weights[i * kPerDirection];
      const int64_t gates = cell->gates * hidden();
      expect_shape("weight_ih", own[kWeightIh],
                   {gates, i < directions ? features() : directions * hidden()});
      expect_shape("weight_hh", own[kWeightHh], {gates, hidden()});
      if (!has_biases) continue;
      expect_shape("bias_ih", own[kBiasIh], {gates});
      expect_shape("bias_hh", own[kBiasHh], {gates});
    }
  }

  int64_t features() const { return weights[kWeightIh].last(); }

  const Kernels& kernels;
};

// Python's `Call`: what forward and backward both read.
struct RnnCall : RnnStack {
  enum class Layout { kBySentence, kByStep, kOneStep };
  enum class Keep { kStates, kMean, kLast };

  static RnnCall read(Tensors& tensors, const InstructionSet& set, py::handle call,
                      bool is_backward) {
    tensors.allow_mixing(HMLGSN_FIELD(call, autocast));
    Arrays inputs = tensors.all_floats("x", HMLGSN_FIELD(call, inputs), Contiguous::kRows);
    expect(!inputs.empty(), "there is no input");
    const Field stack = HMLGSN_FIELD(call, stack), weights = HMLGSN_FIELD(call, weights);
    const WeightKind kind = kind_of(weights);
    if (kind == WeightKind::kPlain) {
      return {tensors, call, stack, std::move(inputs), {tensors, set, stack, weights}};
    }
    if (kind == WeightKind::kPacked) {
      tensors.expect_float32();
      const auto& packed = HMLGSN_FIELD(weights, native).cast<const RnnStack&>();
      return {tensors, call, stack, std::move(inputs), packed};
    }
    RnnCall read(tensors, call, stack, std::move(inputs),
                 {tensors, set, stack, HMLGSN_FIELD(weights, rest)});
    read.gates = read_table(tensors, HMLGSN_FIELD(weights, table), is_backward);
    expect(read.layers() == 1, "only one layer can read a table");
    expect_shape("rows", read.gates.rows, {read.words});
    expect_shape("the table", read.gates.values,
                 {read.gates.values.size[0], read.directions * read.cell->gates * read.hidden()});
    return read;
  }

  RnnCall(Tensors& tensors, py::handle call, py::handle stack, Arrays parts, RnnStack layers_of)
      : RnnStack(std::move(layers_of)),
        layout(HMLGSN_FIELD(stack, layout).choice<Layout>({"by sentence", "by step", "one step"})),
        keep(HMLGSN_FIELD(stack, keep).choice<Keep>({"states", "mean", "last"})),
        finals(HMLGSN_FIELD(stack, finals).integer()),
        word_shape(parts[0]) {
    expect(keep == Keep::kStates || layers() == 1, "of several layers, all states must be kept");
    expect(finals >= 0 && first_final() + finals <= cell->states, "the cell has only ",
           cell->states, " states");
    threads = tensors.threads();
    inputs = std::move(parts);
    lengths = tensors.integers("lengths", HMLGSN_FIELD(call, lengths));
    batch_sizes = tensors.integers("batch_sizes", HMLGSN_FIELD(call, batch_sizes));
    int64_t given_features = 0;
    for (Array& part : inputs) {
      given_features += part.last();
      part = words_of("an input", part, part.last());
    }
    expect(given_features == features(), "x has ", given_features,
           " features, but the layer takes ", features());
    count_sentences();
    for (const py::handle mask : py::tuple(HMLGSN_FIELD(call, masks))) {
      masks.push_back(tensors.computed("a dropout mask", mask, Contiguous::kRows));
    }
    expect(masks.empty() || int64_t(masks.size()) == layers() - 1, "a dropout mask is missing");
    for (Array& mask : masks) mask = words_of("a dropout mask", mask, directions * hidden());
    if (layout == Layout::kOneStep) expect(layers() * directions == 1, "a cell is one layer");
  }

  void read_initial(Tensors& tensors, py::handle call) {
    initial = tensors.all_floats("a state", HMLGSN_FIELD(call, initial), Contiguous::kRows);
    expect(initial.empty() || int(initial.size()) == cell->states, "there are ", initial.size(),
           " states, but the cell has ", cell->states);
    for (Array& state : initial) state = states_of("a state", state);
  }

  // An activation costs as much as some dozens of them.
  double multiply_adds() const {
    return double(std::max(words, sentences)) * layers() * directions * cell->gates * hidden() *
           (features() + hidden() + 64);
  }

  // The last states are the final hidden ones.
  int first_final() const { return keep == Keep::kLast; }

  Shape state_shape() const {
    return layout == Layout::kOneStep ? Shape{sentences, hidden()}
                                      : Shape{layers() * directions, sentences, hidden()};
  }
  Shape kept_shape() const {
    const int64_t columns = directions * hidden();
    return keep == Keep::kStates ? word_shape.with_last(columns) : Shape{sentences, columns};
  }

  // By sentence, then by position.
  Array words_of(const Name& name, Array array, int64_t features) const {
    expect(word_shape.dims == 2 || (word_shape.dims == 3 && layout != Layout::kOneStep),
           "x has shape ", word_shape, ", which is not one of words");
    expect_shape(name, array, word_shape.with_last(features));
    if (layout == Layout::kOneStep) array = with_one_more_dimension(array);
    if (layout != Layout::kBySentence && array.dims == 3) {
      std::swap(array.size[0], array.size[1]), std::swap(array.stride[0], array.stride[1]);
    }
    return array;
  }

  Array states_of(const Name& name, const Array& array) const {
    expect_shape(name, array, state_shape());
    return layout == Layout::kOneStep ? with_one_more_dimension(array) : array;
  }

  // Puts what is kept, or its gradient, where the kernels look for it.
  void place_kept(const Tensors& tensors, const Array& kept, RnnOutputs& outputs) const {
    expect_shape("the output", kept, kept_shape());
    if (keep == Keep::kStates) {
      outputs.states = words_of("the output", kept, directions * hidden());
    } else if (keep == Keep::kMean) {
      outputs.mean = kept;
    } else {  // a view of them as final states, whose directions come in the other order
      char* const forward =
          kept.at<char>() + (directions - 1) * hidden() * tensors.value_bytes(kept);
      outputs.final[0] = {forward,
                          3,
                          {directions, sentences, hidden()},
                          {-hidden(), kept.stride[0], 1},
                          kept.storage};
    }
  }

  py::object new_states(Tensors& tensors, Array& array, Type type = Type::kOther) const {
    py::object states = tensors.empty(state_shape(), array, type);
    array = states_of("a state", array);
    return states;
  }

  const Layout layout;
  const Keep keep;
  const int64_t finals;
  const Shape word_shape;  // of the first input, as it was given
  int64_t sentences = 0, words = 0;

 private:
  static Array with_one_more_dimension(const Array& rows) {
    return {rows.data, 3, {1, rows.size[0], rows.size[1]}, {0, rows.stride[0], 1}, rows.storage};
  }

  void count_sentences() {
    const Array& x = inputs[0];
    const bool by_sentence = layout == Layout::kBySentence;
    expect(by_sentence ? !batch_sizes.dims : !lengths.dims && batch_sizes.dims == 3 - x.dims,
           "only a PackedSequence's words have batch sizes, and they have no lengths");
    if (!batch_sizes.dims) {
      words = count_words(x, lengths), sentences = (lengths.dims ? lengths : x).size[0];
      expect(by_sentence || x.size[1], "x has shape ", word_shape, ", but must have a step");
      if (by_sentence || sentences < 2 || x.size[1] == 1) return;
      // So that the words of a step are neighbours in what is saved, too.
      full_steps_ = std::make_unique<int64_t[]>(x.size[1]);
      std::fill_n(full_steps_.get(), x.size[1], sentences);
      batch_sizes = {full_steps_.get(), 1, {x.size[1]}, {1}};
      return;
    }
    const int64_t *first = batch_sizes.at<int64_t>(), *end = first + batch_sizes.size[0];
    words = x.size[0];
    // A PackedSequence can be made by hand. Torch does not check it, so it must not be left to
    // torch.
    if (first == end || end[-1] < 1 || !std::is_sorted(first, end, std::greater<>()) ||
        *first > words || std::accumulate(first, end, int64_t{0}) != words) {
      refuse<py::value_error>("batch_sizes must be positive, never rise, and count the words");
    }
    sentences = *first;
  }

  std::unique_ptr<int64_t[]> full_steps_;
};

}  // namespace hmlgsn
