// Float32 inference in one call from unchecked arguments. Checking them in Python would cost a
// short sentence as much as its arithmetic. Each function returns false, having done nothing,
// unless all is well; the caller then takes the general path, which explains what is wrong.
#pragma once

#include <algorithm>
#include <memory>

#include "api.h"

namespace hmlgsn {

inline bool has_shape(const Array& array, std::initializer_list<int64_t> shape) {
  return array.dims == static_cast<int>(shape.size()) &&
         std::equal(shape.begin(), shape.end(), array.size);
}

inline bool is_gru_for(int64_t features, const Arrays& weights) {
  if (weights.size() != 4 && weights.size() != 8) return false;
  const int64_t hidden = weights[1].size[1], gates = 3 * hidden;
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
  if (x.dims != 3 || !x.data || parameters.size() % 2 || widths < 1 || widths > kMaxWidths) {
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
  if (!has_shape(lengths, {x.size[0]}) || lengths.stride[0] != 1) return -1;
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

inline bool try_layer(const Kernels& kernels, int threads, const Array& x, const Array& lengths,
                      const Arrays& parameters, Activation activation, const Array& out) {
  const int64_t groups = out.size[out.dims - 1];
  const int64_t words = is_layer_for(x, groups, parameters) ? count_words(x, lengths) : -1;
  if (words < 0) return false;
  const std::unique_ptr<uint8_t[]> winner(new uint8_t[words * groups]);
  const auto biases = parameters.begin() + parameters.size() / 2;
  kernels.float32.conv_max_forward({threads, x, lengths, Arrays(parameters.begin(), biases),
                                    activation, out, packed_words(winner.get(), words, groups)},
                                   Arrays(biases, parameters.end()));
  return true;
}

// The layer, the GRU, then out [sentences, directions * hidden]: the last states, backward first.
inline bool try_encoder(const Kernels& kernels, int threads, const Array& x, const Array& lengths,
                        const Arrays& layer, Activation activation, const Arrays& gru,
                        const Array& out) {
  if (x.dims != 3 || layer.empty()) return false;
  const int64_t sentences = x.size[0], groups = layer[0].size[0], words = count_words(x, lengths);
  if (words < 0 || !is_gru_for(x.size[2] + groups, gru)) return false;
  const int64_t directions = gru.size() / 4, hidden = gru[1].size[1];
  if (!has_shape(out, {sentences, directions * hidden})) return false;

  const std::unique_ptr<float[]> local_values(new float[words * groups]);
  const Array local = packed_words(local_values.get(), words, groups);
  if (!try_layer(kernels, threads, x, lengths, layer, activation, local)) return false;
  const std::unique_ptr<float[]> final(new float[directions * sentences * hidden]);
  kernels.float32.gru_forward({threads, {x, local}, lengths, gru, {}}, {{}, {}, {final.get(), 3}});
  float* next = static_cast<float*>(out.data);
  for (int64_t i = 0; i < sentences; ++i) {
    for (int64_t d = directions - 1; d >= 0; --d) {
      next = std::copy_n(&final[(d * sentences + i) * hidden], hidden, next);
    }
  }
  return true;
}

}  // namespace hmlgsn
