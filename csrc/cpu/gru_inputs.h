// Each word's gate inputs, bias_ih + weight_ih . word, for all directions in one product.
#pragma once

#include <optional>
#include <vector>

#include "few_words.h"
#include "gru_cell.h"

namespace hmlgsn::HMLGSN_ISA {

template <class T>
Panels<T> pack_input_weights(const Arrays& weights) {
  const GruShape shape(weights);
  Panels<T> panels(shape.features, shape.directions * shape.gates);
  panels.set_columns([&](int64_t c) {
    return row_of<T>(shape.of(weights, c / shape.gates, shape.kWeightIh), c % shape.gates);
  });
  return panels;
}

template <class T>
class GruInputs {
 public:
  GruInputs(const Gru& call, const GruCell<T>& cell, int64_t words)
      : call_(call), cell_(cell), bias_(Buffer<T>::zeros(cell.input_width())) {
    for (int64_t d = 0; d < cell.directions; ++d) {
      copy_vector(cell.of(call.weights, d, cell.kBiasIh), &bias_[d * cell.gates]);
    }
    if (words > kFewWords<T>) packed_.emplace(pack_input_weights<T>(call.weights));
  }

  Buffer<T> of(const std::vector<Word>& words) const {
    Buffer<T> gate_inputs = cell_.gate_inputs(words.size());
    packed_ ? project_many(words, gate_inputs.data()) : project_few(words, gate_inputs.data());
    return gate_inputs;
  }

 private:
  void project_many(const std::vector<Word>& words, T* gate_inputs) const {
    const int64_t count = words.size();
    const Buffer<Row<T>> rows(count);
    int64_t first_feature = 0;
    for (const Array& input : call_.inputs) {
      const Words<const T> part(input);
      for (int64_t i = 0; i < count; ++i) {
        T* out = gate_inputs + i * cell_.input_width();
        rows[i] = {part.at(words[i]), first_feature == 0 ? bias_.data() : out, out};
      }
      multiply(rows.data(), count, part.step, *packed_, first_feature, part.features);
      first_feature += part.features;
    }
  }

  void project_few(const std::vector<Word>& words, T* gate_inputs) const {
    const int64_t gates = cell_.gates, width = cell_.input_width();
    const int64_t columns = whole_lines<T>(words.size());
    const Buffer<T> products(width * columns);
    for (int64_t gate = 0; gate < width; ++gate) {
      for (int64_t i = 0; i < columns; i += kLanes<T>) {
        store(&products[gate * columns + i], broadcast(bias_[gate]));
      }
    }
    int64_t first_feature = 0;
    for (const Array& input : call_.inputs) {
      const Panels<T> part = as_columns(Words<const T>(input), words);
      for (int64_t d = 0; d < cell_.directions; ++d) {
        const Array& weight = cell_.of(call_.weights, d, cell_.kWeightIh);
        const int64_t step = weight.stride[1];
        auto row_at = [&](int64_t gate) {
          return row_of<T>(weight, gate).data + first_feature * step;
        };
        add_products(gates, row_at, step, part, &products[d * gates * columns]);
      }
      first_feature += part.depth();
    }
    for (size_t i = 0; i < words.size(); ++i) {
      copy_strided(&products[i], columns, width, gate_inputs + i * width);
    }
  }

  const Gru& call_;
  const GruCell<T>& cell_;
  Buffer<T> bias_;
  std::optional<Panels<T>> packed_;
};

}  // namespace hmlgsn::HMLGSN_ISA
