// The gradients of a conv1d with no stride, dilation or groups, from the kernels of conv/ by their
// direct method. After a max over the positions few gradients are not zero, and it sums only those.
#pragma once

#include "cpu/conv/backward.h"

namespace hmlgsn::HMLGSN_ISA {

// Calls visit(values, count) on each contiguous run of a dense array, until one returns false.
template <class T, class Visit>
bool all_runs(const Array& array, const Visit& visit) {
  const int inner = array.stride[2] == 1 ? 2 : 1, outer = 3 - inner;
  if (array.stride[inner] != 1) return false;
  const bool is_one_run = array.stride[outer] == array.size[inner];
  for (int64_t i = 0; i < array.size[0]; ++i) {
    for (int64_t j = 0; j < (is_one_run ? 1 : array.size[outer]); ++j) {
      const int64_t count = array.size[inner] * (is_one_run ? array.size[outer] : 1);
      if (!visit(array.at<T>(i) + j * array.stride[outer], count)) return false;
    }
  }
  return true;
}

template <class T>
bool has_few_nonzero(const Array& grad_out) {
  int64_t allowed = grad_out.size[0] * grad_out.size[1] * grad_out.size[2] / 10;
  return all_runs<T>(grad_out, [&](const T* values, int64_t count) {
    Mask<T> found = {};
    for_each_vector<T>(count, [&](Lanes at) HMLGSN_INLINE_LAMBDA { found -= at.of(values) != 0; });
    return (allowed -= sum_of_lanes(found)) >= 0;
  });
}

// Those kernels skip gradients of zero, which torch would multiply by infinity.
template <class T>
bool suits_conv1d_backward(const Conv1d& call, const Array& grad_out, bool unless_dense) {
  return (!unless_dense || has_few_nonzero<T>(grad_out)) && all_runs<T>(call.x, all_finite<T>) &&
         all_runs<T>(call.weight, all_finite<T>);
}

// Between arrays of one shape, of three dimensions.
template <class T>
void copy_array(const Array& from, const Array& to, int threads) {
  const int inner = to.stride[2] == 1 && to.size[2] > 1 ? 2 : 1, outer = 3 - inner;
  const int64_t rows = to.size[outer], count = to.size[inner];
  const int workers = workers_for(threads, 16 * to.size[0] * rows * count);
  parallel_for(workers, to.size[0], [&](int64_t i) {
    const T* const source = from.at<T>(i);
    T* const target = to.at<T>(i);
    if (to.stride[inner] == 1 && from.stride[inner] != 1 && from.stride[outer] == 1) {
      return transpose_matrix(source, from.stride[inner], count, rows, target, to.stride[outer],
                              count);
    }
    for (int64_t row = 0; row < rows; ++row) {
      const T* const in = source + row * from.stride[outer];
      T* const out = target + row * to.stride[outer];
      if (to.stride[inner] == 1 && from.stride[inner] == 1) {
        copy_row(in, count, out);
        continue;
      }
      for (int64_t j = 0; j < count; ++j) out[j * to.stride[inner]] = in[j * from.stride[inner]];
    }
  });
}

// `positions` words for each sample of `array`, [batch, channels, positions], whose own lie from
// `first` on. They are `array` itself where it is laid out so.
template <class T>
class AsWords {
 public:
  AsWords(const Array& array, int64_t first, int64_t positions, int threads)
      : array_(array),
        threads_(threads),
        is_itself_(positions == array.size[2] && array.stride[1] == 1 &&
                   array.stride[2] == array.size[1] &&
                   array.stride[0] == positions * array.size[1]),
        room_(is_itself_ || !array.dims ? 0 : array.size[0] * positions * array.size[1]) {
    if (!array.dims) return;
    const int64_t batch = array.size[0], channels = array.size[1], size = positions * channels;
    T* const data = is_itself_ ? array.at<T>() : room_.data();
    words = {data, 3, {batch, positions, channels}, {size, channels, 1}};
    inside_ = {data + first * channels, 3, {batch, channels, array.size[2]}, {size, 1, channels}};
  }

  const Array& read() const {
    if (is_itself_) return words;
    const int64_t before = inside_.at<T>() - words.at<T>(), size = words.stride[0];
    const int64_t after = before + inside_.size[1] * inside_.size[2];
    for (int64_t i = 0; i < words.size[0]; ++i) {
      std::fill_n(words.at<T>(i), before, T{});
      std::fill_n(words.at<T>(i) + after, size - after, T{});
    }
    copy_array<T>(array_, inside_, threads_);
    return words;
  }

  void write_back() const {
    if (array_.dims && !is_itself_) copy_array<T>(inside_, array_, threads_);
  }

  Array words;

 private:
  const Array array_;
  const int threads_;
  const bool is_itself_;
  const Buffer<T> room_;
  Array inside_;
};

template <class T>
void conv1d_backward(const Conv1d& call, const Conv1dGradients& grads) {
  const Conv1dShape& shape = call.shape;
  const int64_t positions = grads.out.size[2] + shape.width - 1;
  const int64_t size = shape.channels * shape.width;
  const bool need_weights = grads.weight.dims || grads.bias.dims;
  const Buffer<T> weights(shape.filters * size), grad_weights(need_weights * shape.filters * size);
  const Buffer<T> grad_bias(shape.filters);
  auto as_filters = [&](const Buffer<T>& values) {
    return Array{
        values.data(), 3, {shape.filters, shape.channels, shape.width}, {size, shape.width, 1}};
  };
  const AsWords<T> x(call.x, call.padding, positions, call.threads);
  const AsWords<T> grad_x(grads.x, call.padding, positions, call.threads);
  const AsWords<T> grad_out(grads.out, 0, positions, call.threads);
  if (grads.x.dims) copy_array<T>(call.weight, as_filters(weights), call.threads);

  Conv conv{};
  conv.threads = call.threads, conv.direct = conv.valid = true;
  conv.activation = Activation::kIdentity, conv.pool = Pool::kNothing;
  conv.x = need_weights ? x.read() : x.words;
  conv.weights = {as_filters(weights)};
  conv.out = grad_out.read();  // its values go unused
  ConvGradients wanted{grad_out.words, grad_x.words};
  wanted.are_few = has_few_nonzero<T>(grads.out);
  if (need_weights) {
    wanted.weights = {as_filters(grad_weights)};
    wanted.biases = {{grad_bias.data(), 1, {shape.filters}, {1}}};
  }
  ConvBackward<T>(conv, wanted).run();
  grad_x.write_back();
  if (grads.weight.dims) copy_array<T>(as_filters(grad_weights), grads.weight, call.threads);
  if (grads.bias.dims) copy_row(grad_bias.data(), shape.filters, grads.bias.at<T>());
}

}  // namespace hmlgsn::HMLGSN_ISA
