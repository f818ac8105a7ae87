// A conv1d's weights as the matrix of a linear layer: a row for each filter, over taps and
// channels. Its packed panels serve both kernels, one as vectors and the other as values to
// broadcast.
#pragma once

#include <memory>
#include <optional>

#include "cpu/conv1d/taps.h"
#include "cpu/gemm/linear.h"

namespace hmlgsn::HMLGSN_ISA {

template <class T>
struct Conv1dWeights : Packed {
  // Frozen, from `rows` whose taps are `depth / width` apart.
  Conv1dWeights(const Conv1dShape& shape, const Stacked<T>& rows)
      : taps(shape), depth(rows.features), tap_step(depth / shape.width) {
    // A linear layer with very few outputs would be mostly padding, and takes dot products.
    if (rows.bits || !shape.is_linear || shape.filters > kLine<T> / 4) {
      matrix.emplace(rows, Packing::kForGood, 1);
      return;
    }
    copy_row(rows.upper.computed(), shape.filters * depth,
             copy_.emplace(shape.filters * depth, Lifetime::kLasting).data());
    matrix.emplace(Stacked<T>{shape.filters, depth, copy_->data()}, Packing::kNever, 1);
  }

  // For one call, from torch's. They are read where they lie, if each filter's are together.
  Conv1dWeights(const Conv1d& call, Packing packing, int workers)
      : taps(call.shape),
        depth(call.shape.width * call.shape.group_channels()),
        tap_step(call.shape.group_channels()) {
    const Array& weight = call.weight;
    const int64_t width = call.shape.width, channels = tap_step;
    auto has_steps = [&](int64_t of_channel, int64_t of_tap) {
      return !call.shape.transposed && (weight.size[0] == 1 || weight.stride[0] == depth) &&
             (channels == 1 || weight.stride[1] == of_channel) &&
             (width == 1 || weight.stride[2] == of_tap);
    };
    const T* values = weight.at<T>();
    if (has_steps(width, 1)) {
      channel_step = width, tap_step = 1;
    } else if (!has_steps(1, channels)) {
      values = gathered(call);
    }
    matrix.emplace(Stacked<T>{call.shape.filters, depth, values}, packing, workers);
  }

  const Taps taps;
  const int64_t depth;
  int64_t tap_step, channel_step = 1;  // along the depth
  std::optional<Linear<T>> matrix;

 private:
  const T* gathered(const Conv1d& call) {
    const Conv1dShape& shape = call.shape;
    const int64_t* strides = call.weight.stride;
    const int64_t filters = shape.group_filters(), channels = shape.group_channels();
    T* const all = copy_.emplace(shape.filters * depth).data();
    for (int64_t group = 0; group < shape.groups; ++group) {
      const T* from = call.weight.at<T>(group * (shape.transposed ? channels : filters));
      T* to = all + group * filters * depth;
      if (shape.transposed && strides[1] == shape.width && strides[2] == 1) {
        transpose_matrix(from, strides[0], channels, filters * shape.width, to, channels, channels);
        continue;
      }
      const int64_t of_filter = strides[shape.transposed], of_channel = strides[!shape.transposed];
      for (int64_t f = 0; f < filters; ++f) {
        for (int64_t k = 0; k < shape.width; ++k) {
          for (int64_t c = 0; c < channels; ++c) {
            *to++ = from[f * of_filter + c * of_channel + k * strides[2]];
          }
        }
      }
    }
    return all;
  }

  std::optional<Buffer<T>> copy_;
};

inline std::unique_ptr<Packed> pack_conv1d(const Conv1dShape& shape, const Array& matrix,
                                           const MatrixFormat& format) {
  Stacked<float> rows{matrix.size[0], matrix.size[1], matrix.at<float>()};
  rows.bits = format.bits;
  rows.upper_scales = format.scales.at<float>(), rows.balance = format.balance.at<float>();
  return std::make_unique<Conv1dWeights<float>>(shape, rows);
}

inline void unpack_conv1d(const Packed& packed, const Array& matrix) {
  static_cast<const Conv1dWeights<float>&>(packed).matrix->unpack(0, matrix.size[0],
                                                                  matrix.at<float>());
}

}  // namespace hmlgsn::HMLGSN_ISA
