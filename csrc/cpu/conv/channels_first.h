// Words whose channels come first in memory, as `conv1d` has them, are transposed for the kernels.
#pragma once

#include "cpu/conv/backward.h"
#include "cpu/conv/forward.h"

namespace hmlgsn::HMLGSN_ISA {

inline bool is_channels_first(const Array& words) {
  return words.dims == 3 && words.size[2] > 1 && words.stride[2] != 1;
}

// Points `words` at a copy whose features are contiguous, if theirs are not. The result holds it.
template <class T>
[[nodiscard]] Buffer<T> make_channels_last(Array& words, int threads) {
  if (!is_channels_first(words)) return Buffer<T>(0);
  const int64_t count = words.size[0], positions = words.size[1], features = words.size[2];
  const int64_t row = odd_lines<T>(features);
  Buffer<T> copy(count * positions * row);
  parallel_for(workers_for(threads, 16 * count * positions * row), count, [&](int64_t i) {
    for (int64_t first = 0, step = words.stride[2]; first < features; first += kLine<T>) {
      const T* const from = words.at<T>(i) + first * step;
      const int64_t some = std::min<int64_t>(kLine<T>, features - first);
      // Short channels are read in an order that the processor does not foresee.
      if (step <= 4 * kLine<T>) prefetch(from + 2 * kLine<T> * step, kLine<T> * step);
      transpose_matrix(from, step, some, positions, &copy[i * positions * row + first], row, some);
    }
  });
  words = {copy.data(), 3, {count, positions, features}, {positions * row, row, 1}};
  return copy;
}

template <class T>
void conv_forward(const Conv& call, const Arrays& biases) {
  if (!is_channels_first(call.x)) return forward_by_strips<T>(call, biases);
  // A few sentences at a time stay in L2. They must be enough to pay for evaluating the filters.
  int64_t values = (512 << 10) / sizeof(T) * call.threads;
  for (const Array& weight : call.weights) values += 8 * weight.size[0] * weight.stride[0];
  const int64_t count = call.x.size[0], total = count * call.x.size[1] * call.x.size[2];
  const bool at_once = call.lengths.dims || call.winner.dims || total < values;
  const int64_t parts = at_once ? 1 : std::min(total / values, count);
  for (int64_t i = 0; i < parts; ++i) {
    Conv part = call;
    for (Array* rows : {&part.x, &part.out}) {
      rows->data = rows->at<T>(count * i / parts);
      rows->size[0] = count * (i + 1) / parts - count * i / parts;
    }
    const Buffer<T> words = make_channels_last<T>(part.x, call.threads);
    forward_by_strips<T>(part, biases);
  }
}

template <class T>
void conv_backward(const Conv& given, const ConvGradients& wanted) {
  Conv call = given;
  ConvGradients grads = wanted;
  const Buffer<T> words = make_channels_last<T>(call.x, call.threads);
  const Buffer<T> grad_out = make_channels_last<T>(grads.out, call.threads);
  if (call.activation == Activation::kIdentity) call.out = grads.out;  // its values go unused
  const Buffer<T> out = make_channels_last<T>(call.out, call.threads);
  ConvBackward<T>(call, grads).run();
}

}  // namespace hmlgsn::HMLGSN_ISA
