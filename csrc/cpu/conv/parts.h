// The kernels take words in the computed type, with contiguous features. Words that are halves, or
// have their channels first, are converted a part of the batch at a time, which stays in cache.
#pragma once

#include "cpu/conv/backward.h"
#include "cpu/conv/forward.h"
#include "cpu/widened.h"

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

// Some of a call's sentences, and where they are unpadded, their words.
struct Part {
  int64_t first, end, first_word, end_word;
};

// Parts of whole sentences, each with about `wanted` words, padding included.
inline std::vector<Part> parts_of(const Conv& call, int64_t wanted) {
  const bool padded = call.x.dims == 3;
  const int64_t count = (padded ? call.x : call.lengths).size[0];
  const int64_t words = call.x.size[0] * (padded ? call.x.size[1] : 1);
  const int64_t size = ceil_div(words, std::max<int64_t>(words / wanted, 1));
  std::vector<Part> parts(1);
  for (int64_t i = 0; i < count; ++i) {
    if (const Part last = parts.back(); words && last.end_word - last.first_word >= size) {
      parts.push_back({i, i, last.end_word, last.end_word});
    }
    ++parts.back().end;
    int64_t& end = parts.back().end_word;
    end +=
        padded ? call.x.size[1] : std::clamp<int64_t>(*call.lengths.at<int64_t>(i), 0, words - end);
  }
  return parts;
}

// Narrows an array of `Value` to a part. `of_words` unless it has one row for each sentence.
template <class Value>
void take_part(Array& array, const Part& part, bool of_words) {
  if (!array.dims) return;
  const bool by_word = of_words && array.dims == 2;
  const int64_t first = by_word ? part.first_word : part.first;
  array.data = (Stored<Value>(array) + first * array.stride[0]).data;
  array.size[0] = (by_word ? part.end_word : part.end) - first;
}

template <class T>
Conv part_of(Conv call, const Part& part) {
  const bool by_word = call.pool != Pool::kWords;
  take_part<T>(call.x, part, true);
  take_part<int64_t>(call.lengths, part, false);
  take_part<T>(call.out, part, by_word);
  (by_word ? take_part<uint8_t> : take_part<int64_t>)(call.winner, part, by_word);
  return call;
}

// How many words fill `bytes` of each thread's cache with the values of `arrays` that are halves.
// They must also be enough to pay for evaluating the filters.
template <class T>
int64_t words_in_a_part(const Conv& call, int64_t bytes, std::initializer_list<Array> arrays) {
  int64_t values = bytes / sizeof(T) * call.threads, per_word = 0;
  for (const Array& weight : call.weights) values += 8 * weight.size[0] * weight.stride[0];
  for (const Array& array : arrays) {
    if (Stored<T>(array).is_half() || is_channels_first(array)) per_word += array.last();
  }
  return per_word ? ceil_div(values, per_word) : INT64_MAX;
}

template <class T>
void conv_forward(const Conv& given, const Arrays& given_biases) {
  if (!given.has_halves && !is_channels_first(given.x))
    return forward_by_strips<T>(given, given_biases);
  Conv call = given;
  Arrays biases = given_biases;
  Widened<T> parameters(call.threads);
  for (Array& weight : call.weights) parameters.read(weight);
  for (Array& bias : biases) parameters.read(bias);
  const Array out = call.pool == Pool::kWords ? Array() : call.out;
  for (const Part& each : parts_of(call, words_in_a_part<T>(call, 512 << 10, {call.x, out}))) {
    Conv part = part_of<T>(call, each);
    Widened<T> words(call.threads);
    words.read(part.x, part.lengths), words.write(part.out);
    const Buffer<T> transposed = make_channels_last<T>(part.x, call.threads);
    forward_by_strips<T>(part, biases);
    words.finish();
  }
}

template <class T>
void backward_of_part(Conv call, ConvGradients grads) {
  Widened<T> words(call.threads);
  words.read(call.x, call.lengths), words.read(grads.out, call.lengths), words.write(grads.x);
  const Buffer<T> x = make_channels_last<T>(call.x, call.threads);
  const Buffer<T> grad_out = make_channels_last<T>(grads.out, call.threads);
  if (call.activation == Activation::kIdentity) call.out = grads.out;  // its values go unused
  words.read(call.out, call.lengths);
  const Buffer<T> out = make_channels_last<T>(call.out, call.threads);
  ConvBackward<T>(call, grads).run();
  words.finish();
}

template <class T>
void conv_backward(const Conv& given, const ConvGradients& wanted) {
  if (!given.has_halves) return backward_of_part<T>(given, wanted);
  Conv call = given;
  ConvGradients totals = wanted;
  Widened<T> parameters(call.threads);
  for (Array& weight : call.weights) parameters.read(weight);
  for (Array& weight : totals.weights) parameters.write(weight);
  for (Array& bias : totals.biases) parameters.write(bias);
  const Array out = call.pool == Pool::kWords ? Array() : call.out;
  const int64_t words = words_in_a_part<T>(call, 2 << 20, {call.x, totals.x, out, out});
  for (const Part& part : parts_of(call, words)) {
    ConvGradients grads = totals;
    take_part<T>(grads.out, part, call.pool != Pool::kWords);
    take_part<T>(grads.x, part, true);
    PartialSums<T> apart;
    for (size_t i = 0; part.first > 0 && i < grads.weights.size(); ++i) {
      grads.weights[i] = apart.part_of(totals.weights[i]);
      grads.biases[i] = apart.part_of(totals.biases[i]);
    }
    backward_of_part<T>(part_of<T>(call, part), grads);
    apart.add_to_totals();
  }
  parameters.finish();
}

}  // namespace hmlgsn::HMLGSN_ISA
