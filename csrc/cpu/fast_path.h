// Float32 inference in one call from unchecked arguments. Checking them in Python would cost a
// short sentence as much as its arithmetic. Each function returns false, having done nothing,
// unless all is well; the caller then takes the general path, which explains what is wrong.
#pragma once

#include <algorithm>
#include <memory>

#include "cpu/api.h"

namespace hmlgsn {

// Whether the array is contiguous, with this shape.
inline bool has_shape(const Array& array, std::initializer_list<int64_t> shape) {
  if (array.dims != static_cast<int>(shape.size())) return false;
  int64_t stride = 1;
  for (int dim = array.dims - 1; dim >= 0; stride *= array.size[dim--]) {
    if (array.size[dim] != shape.begin()[dim]) return false;
    if (array.size[dim] > 1 && stride > 0 && array.stride[dim] != stride) return false;
  }
  return true;
}

inline bool is_rnn_for(Cell cell, int64_t features, const Arrays& weights) {
  if (weights.size() != 4 && weights.size() != 8) return false;
  const int64_t hidden = weights[1].size[1], gates = gate_count(cell) * hidden;
  for (size_t i = 0; i < weights.size(); i += 4) {
    if (!has_shape(weights[i], {gates, features}) || !has_shape(weights[i + 1], {gates, hidden}) ||
        !has_shape(weights[i + 2], {gates}) || !has_shape(weights[i + 3], {gates})) {
      return false;
    }
  }
  return true;
}

// `parameters` are the filters, then a bias for each.
inline bool is_layer_for(const Array& x, int64_t groups, const Arrays& parameters) {
  const size_t widths = parameters.size() / 2;
  if (x.dims != 3 || !x.data || x.stride[2] != 1 || parameters.size() % 2 || widths < 1 ||
      widths > kMaxWidths) {
    return false;
  }
  for (size_t i = 0; i < widths; ++i) {
    const int64_t width = parameters[i].size[2];
    if (width % 2 == 0 || !has_shape(parameters[i], {groups, x.size[2], width}) ||
        !has_shape(parameters[widths + i], {groups})) {
      return false;
    }
  }
  return true;
}

// The number of real words, or -1 if the lengths do not fit `x`.
inline int64_t count_words(const Array& x, const Array& lengths) {
  if (lengths.dims == 0) return x.size[0] * x.size[1];
  if (!has_shape(lengths, {x.size[0]})) return -1;
  int64_t words = 0;
  for (int64_t i = 0; i < x.size[0]; ++i) {
    const int64_t length = static_cast<const int64_t*>(lengths.data)[i];
    if (length < 0 || length > x.size[1]) return -1;
    words += length;
  }
  return words;
}

inline Array packed_words(void* data, int64_t words, int64_t features) {
  return {data, 2, {words, features}, {features, 1}};
}

inline bool try_layer(const Kernels& kernels, int threads, bool direct, const Array& x,
                      const Array& lengths, const Arrays& parameters, Activation activation,
                      const Array& out) {
  if (!is_layer_for(x, out.size[out.dims - 1], parameters) || count_words(x, lengths) < 0) {
    return false;
  }
  const auto biases = parameters.begin() + parameters.size() / 2;
  kernels.float32.conv_forward({threads,
                                direct,
                                x,
                                lengths,
                                Arrays(parameters.begin(), biases),
                                false,
                                activation,
                                Pool::kWidths,
                                out,
                                {}},
                               Arrays(biases, parameters.end()));
  return true;
}

// The layer, the recurrence, then out [sentences, directions * hidden]: the last states, backward
// first.
inline bool try_encoder(const Kernels& kernels, int threads, bool direct, const Array& x,
                        const Array& lengths, const Arrays& layer, Activation activation, Cell cell,
                        const Arrays& rnn, const Array& out) {
  if (x.dims != 3 || layer.empty()) return false;
  const int64_t sentences = x.size[0], groups = layer[0].size[0], words = count_words(x, lengths);
  if (words < 0 || !is_rnn_for(cell, x.size[2] + groups, rnn)) return false;
  const int64_t directions = rnn.size() / 4, hidden = rnn[1].size[1];
  if (!has_shape(out, {sentences, directions * hidden})) return false;

  const std::unique_ptr<float[]> local_values(new float[words * groups]);
  const Array local = packed_words(local_values.get(), words, groups);
  if (!try_layer(kernels, threads, direct, x, lengths, layer, activation, local)) return false;
  const int64_t state = state_count(cell) * hidden;
  const std::unique_ptr<float[]> final(new float[directions * sentences * state]);
  kernels.float32.rnn_forward({threads, cell, {x, local}, lengths, {}, rnn, {}, {}, {}},
                              {{}, {}, {final.get(), 3}});
  float* next = out.at<float>();
  for (int64_t i = 0; i < sentences; ++i) {
    for (int64_t d = directions - 1; d >= 0; --d) {
      next = std::copy_n(&final[(d * sentences + i) * state], hidden, next);
    }
  }
  return true;
}

}  // namespace hmlgsn
