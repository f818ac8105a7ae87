// Torch's convolutions of one or two dimensions as a `Conv1d`, where they are one. It checks every
// shape that the kernels will index with.
#pragma once

#include <array>
#include <optional>

#include "cpu/shape.h"

namespace hmlgsn {

// The settings have an entry for each axis after the channels.
struct TorchConvolution {
  using PerAxis = std::array<int64_t, 2>;

  Array x;
  Array weight;  // only its shape, if it is packed
  Array bias;
  PerAxis stride = {1, 1}, dilation = {1, 1};
  PerAxis before = {}, after = {};  // padding, less a transposed one's output_padding
  int64_t groups = 1;
  bool transposed = false;
};

// The output's data is left to set.
struct Conv1dView {
  Conv1d call;
  Shape out_shape;  // as torch gives it
};

// One dimension from two, if one stride walks both. It takes the place of `outer`.
inline std::optional<Array> merged(const Array& array, int outer, int inner) {
  Array result = array;
  if (array.size[inner] > 1) {
    if (array.size[outer] > 1 && array.stride[outer] != array.size[inner] * array.stride[inner]) {
      return std::nullopt;
    }
    result.stride[outer] = array.stride[inner];
  }
  result.size[outer] *= array.size[inner];
  for (int dim = inner; dim < array.dims - 1; ++dim) {
    result.size[dim] = result.size[dim + 1], result.stride[dim] = result.stride[dim + 1];
  }
  --result.dims;
  return result;
}

inline std::optional<Conv1dShape> shape_of(const TorchConvolution& given) {
  constexpr int64_t kMostStride = 1 << 12, kMostValues = 1 << 26;  // bounds on a stretch's memory
  const int64_t* size = given.weight.size;
  const int64_t stride = given.stride[0], dilation = given.dilation[0], groups = given.groups;
  if (given.weight.dims != 3 || Shape(given.weight).is_empty() || groups < 1 || size[0] % groups ||
      stride < 1 || stride > kMostStride || dilation < 1 || dilation > kMostValues ||
      (size[2] - 1) * dilation > kMostValues / (given.transposed ? size[0] : size[1])) {
    return std::nullopt;
  }
  Conv1dShape shape{size[1] * groups, size[0], size[2], stride, dilation, groups, given.transposed};
  if (given.transposed) std::swap(shape.channels, shape.filters);
  return shape;
}

inline std::optional<Conv1dView> as_conv1d(const TorchConvolution& given) {
  constexpr int64_t kMostPadding = INT32_MAX;
  const std::optional<Conv1dShape> shape = shape_of(given);
  const Array& x = given.x;
  const int64_t before = given.before[0], after = given.after[0];
  if (!shape || x.dims != 3 || Shape(x).is_empty() || x.size[1] != shape->channels || before < 0 ||
      before > kMostPadding || after > kMostPadding ||
      (given.bias.dims && !(Shape{shape->filters}.fits(given.bias) && is_contiguous(given.bias)))) {
    return std::nullopt;
  }
  const int64_t span = (shape->width - 1) * shape->dilation + 1;
  int64_t outputs = (x.size[2] - 1) * shape->stride + span - before - after;
  if (given.transposed) {
    const int64_t output_padding = before - after;
    if (output_padding < 0 || output_padding >= shape->stride) return std::nullopt;
  } else {
    const int64_t room = x.size[2] + before + after - span;
    outputs = after < 0 || room < 0 ? 0 : room / shape->stride + 1;
  }
  if (outputs < 1) return std::nullopt;
  const Shape out{x.size[0], shape->filters, outputs};
  return Conv1dView{{1, *shape, before, x, given.weight, nullptr, given.bias, out.array(nullptr)},
                    out};
}

// In two dimensions: `Fold` says which axis is not time. The kernel must span it, so that it is
// more channels. Or the kernel is 1 x 1, and then both axes are time.
enum class Fold { kNone, kHeight, kWidth, kBoth };

// An input, a weight or a gradient in three dimensions, if its strides allow that.
inline std::optional<Array> folded(const Array& array, Fold fold) {
  if (array.dims != (fold == Fold::kNone ? 3 : 4)) return std::nullopt;
  if (fold == Fold::kNone) return array;
  return fold == Fold::kBoth ? merged(array, 2, 3)
                             : merged(array, 1, fold == Fold::kHeight ? 2 : 3);
}

// The layer alone, with no input.
inline std::optional<TorchConvolution> folded_layer(TorchConvolution given, Fold fold) {
  const std::optional<Array> weight = folded(given.weight, fold);
  if (!weight || fold == Fold::kNone) return weight ? std::optional(given) : std::nullopt;
  auto is_plain = [&](int axis) {
    return !given.before[axis] && !given.after[axis] && given.stride[axis] >= 1 &&
           given.dilation[axis] == 1;
  };
  const int time = fold == Fold::kHeight;
  if (given.transposed || !is_plain(1 - time)) return std::nullopt;
  if (fold == Fold::kBoth &&
      !(weight->size[2] == 1 && is_plain(time) && given.stride[0] == 1 && given.stride[1] == 1)) {
    return std::nullopt;
  }
  given.weight = *weight;
  for (auto* setting : {&given.stride, &given.dilation, &given.before, &given.after}) {
    (*setting)[0] = (*setting)[time];
  }
  return given;
}

inline std::optional<Conv1dView> as_conv1d(const TorchConvolution& given, Fold fold) {
  if (fold == Fold::kNone) return as_conv1d(given);
  std::optional<TorchConvolution> flat = folded_layer(given, fold);
  const std::optional<Array> x = folded(given.x, fold);
  const int spanned = fold == Fold::kHeight ? 2 : 3;
  if (!flat || !x || (fold != Fold::kBoth && given.x.size[spanned] != given.weight.size[spanned])) {
    return std::nullopt;
  }
  flat->x = *x;
  std::optional<Conv1dView> view = as_conv1d(*flat);
  if (!view) return view;
  const int64_t* out = view->call.out.size;
  view->out_shape = fold == Fold::kBoth ? Shape{out[0], out[1], given.x.size[2], given.x.size[3]}
                    : spanned == 2      ? Shape{out[0], out[1], 1, out[2]}
                                        : Shape{out[0], out[1], out[2], 1};
  return view;
}

// Whether torch would take `array` as channels-last, and give an output that is. It takes one of
// three dimensions as an image of height 1.
inline bool suggests_channels_last(Array array) {
  if (array.dims == 3) {
    array.size[3] = array.size[2], array.stride[3] = array.stride[2];
    array.size[2] = 1, array.stride[2] = array.size[3] * array.stride[3];
  }
  int64_t least = array.stride[1];
  if (least == 0) return false;
  for (const int dim : {1, 3, 2, 0}) {
    if (array.stride[dim] < least || (dim == 0 && least == array.stride[1])) return false;
    least = array.stride[dim] * array.size[dim];
  }
  return true;
}

// Torch first makes an input of three dimensions contiguous.
inline bool has_channels_last_output(const TorchConvolution& given) {
  const bool is_copied = given.x.dims == 3 && !is_contiguous(given.x);
  return suggests_channels_last(given.weight) || (!is_copied && suggests_channels_last(given.x));
}

}  // namespace hmlgsn
