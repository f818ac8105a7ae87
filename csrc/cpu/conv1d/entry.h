// The entry points of frozen linear layers and convolutions. They read the records of
// ops/conv1d/call.py. Each stands in for a function of torch, so a call that it does not cover
// gives None, and is then left to torch.
#pragma once

#include <pybind11/stl.h>

#include <cmath>
#include <memory>
#include <optional>

#include "cpu/conv1d/geometry.h"
#include "cpu/python/format.h"

namespace hmlgsn {

struct FrozenConv1d {
  const Kernels* kernels;
  Shape weight;  // as torch has it
  Fold fold;
  Conv1dShape shape;
  Shape matrix;
  std::shared_ptr<const Packed> packed;
};

// An integer for all the axes, or a sequence with one for each or for all.
inline TorchConvolution::PerAxis per_axis(py::handle setting, int axes) {
  if (PyLong_Check(setting.ptr())) return {setting.cast<int64_t>(), setting.cast<int64_t>()};
  expect(PyTuple_Check(setting.ptr()) || PyList_Check(setting.ptr()), "a setting is no sequence");
  const py::tuple values = py::reinterpret_borrow<py::object>(setting);
  const int count = values.size();
  expect((count == 1 || count == axes) && PyLong_Check(values[0].ptr()) &&
             PyLong_Check(values[count - 1].ptr()),
         "a setting must have an integer for each axis");
  return {values[0].cast<int64_t>(), values[count - 1].cast<int64_t>()};
}

// Python's `Settings`.
inline TorchConvolution read_settings(py::handle settings, const Shape& weight) {
  TorchConvolution read;
  const int axes = weight.dims - 2;
  read.weight = weight.array(nullptr);
  read.stride = per_axis(HMLGSN_FIELD(settings, stride), axes);
  read.dilation = per_axis(HMLGSN_FIELD(settings, dilation), axes);
  read.groups = per_axis(HMLGSN_FIELD(settings, groups), 1)[0];
  const Field padding = HMLGSN_FIELD(settings, padding);
  const Field output_padding = HMLGSN_FIELD(settings, output_padding);
  read.transposed = !output_padding.is_none();
  if (!PyUnicode_Check(padding.ptr())) {
    read.before = read.after = per_axis(padding, axes);
    if (read.transposed) read.after[0] -= per_axis(output_padding, axes)[0];
    return read;
  }
  expect(!read.transposed, "a transposed convolution's padding is a number");
  for (int axis = 0; axis < axes && padding.choice<bool>({"valid", "same"}); ++axis) {
    expect(read.stride[axis] == 1 && read.dilation[axis] <= INT32_MAX, "'same' takes no stride");
    const int64_t total = (weight.size[2 + axis] - 1) * read.dilation[axis];
    read.before[axis] = total / 2, read.after[axis] = total - total / 2;
  }
  return read;
}

// From Python's `Layer`, and its `Matrix`, whose `values` are given as floats. None if the kernels
// do not cover its settings.
inline std::optional<FrozenConv1d> freeze_conv1d(const InstructionSet& set, py::handle layer,
                                                 py::handle matrix, py::handle values) {
  const auto sizes = HMLGSN_FIELD(layer, shape).cast<std::vector<int64_t>>();
  expect(sizes.size() >= 2 && sizes.size() <= 4, "a weight has 2 to 4 dimensions");
  Shape weight{};
  weight.dims = sizes.size(), std::copy(sizes.begin(), sizes.end(), weight.size);
  const Fold fold = HMLGSN_FIELD(layer, fold).choice<Fold>({"none", "height", "width", "both"});
  std::optional<Conv1dShape> shape = Conv1dShape{sizes[1], sizes[0]};
  shape->is_linear = true;
  if (weight.dims > 2) {
    const auto flat = folded_layer(read_settings(HMLGSN_FIELD(layer, settings), weight), fold);
    shape = flat ? shape_of(*flat) : std::nullopt;
  }
  if (!shape || weight.is_empty()) return std::nullopt;

  Tensors tensors;
  const Array rows = tensors.floats("values", values, Contiguous::kAll);
  tensors.expect_float32();
  const MatrixFormat format = read_format(tensors, matrix, rows);
  const int64_t channels =
      shape->group_channels() + (format.bits ? shape->group_channels() % 2 : 0);
  expect_shape("values", rows, {shape->filters, shape->width * channels});
  expect(!format.bits || (shape->groups == 1 && format.balance.dims),
         "whole numbers need a balance, and take no groups");
  return FrozenConv1d{set.kernels, weight,      fold,
                      *shape,      Shape(rows), set.kernels->pack_conv1d(*shape, rows, format)};
}

// The matrix's values as they were given. `like` is any float32 tensor.
inline py::object unpack_conv1d(const FrozenConv1d& frozen, py::handle like) {
  Tensors tensors;
  tensors.floats("like", like), tensors.expect_float32();
  Array matrix;
  py::object values = tensors.empty(frozen.matrix, matrix);
  without_gil(frozen.kernels->unpack_conv1d, *frozen.packed, matrix);
  return values;
}

// The last dimension is the channels. The one before is the positions, and any others the batch.
inline std::optional<Conv1dView> view_linear(Tensors& tensors, py::handle input, const Array& bias,
                                             Array x, const Conv1dShape& shape) {
  if (x.last() != shape.channels || (bias.dims && !Shape{shape.filters}.fits(bias))) {
    return std::nullopt;
  }
  const Shape out = Shape(x).with_last(shape.filters);
  if (!is_contiguous(x, Contiguous::kRows) || (x.dims == 4 && !merged(x, 0, 1))) {
    x = tensors.floats("x", input, Contiguous::kAll);
  }
  if (x.dims == 4) x = *merged(x, 0, 1);
  const int64_t batch = x.dims == 3 ? x.size[0] : 1, rows = x.dims == 1 ? 1 : x.size[x.dims - 2];
  Conv1d call{1, shape, 0, {}, {}, nullptr, bias, {}};
  call.x = {x.data, 3, {batch, shape.channels, rows}, {x.stride[0], 1, x.stride[x.dims == 3]}};
  call.out = {nullptr, 3, {batch, shape.filters, rows}, {rows * shape.filters, 1, shape.filters}};
  return Conv1dView{call, out};
}

inline std::optional<Conv1dView> view_convolution(py::handle settings, const Array& bias,
                                                  const Array& x, const FrozenConv1d& frozen) {
  TorchConvolution given = read_settings(settings, frozen.weight);
  const bool is_unbatched = x.dims == 2 && frozen.fold == Fold::kNone;
  given.bias = bias;
  given.x =
      is_unbatched ? Array{x.data, 3, {1, x.size[0], x.size[1]}, {0, x.stride[0], x.stride[1]}} : x;
  if (given.x.dims != frozen.weight.dims || has_channels_last_output(given)) return std::nullopt;
  std::optional<Conv1dView> view = as_conv1d(given, frozen.fold);
  if (!view || view->call.shape.fields() != frozen.shape.fields()) return std::nullopt;
  if (is_unbatched) view->out_shape = {view->call.out.size[1], view->call.out.size[2]};
  return view;
}

// Python's `Ending`, with a value of each of its arrays for every filter.
class EndingValues {
 public:
  // Also shortens the view's output, if it is pooled.
  void read(Tensors& tensors, py::handle record, Conv1dView& view) {
    Ending& ending = view.call.ending;
    const int64_t filters = view.call.shape.filters;
    auto of_filters = [&](const Field& field) {
      const Array array = tensors.floats("a parameter", field, Contiguous::kAll);
      if (array.dims) expect_shape("a parameter", array, {filters});
      return array.at<float>();
    };
    values_.resize(3 * filters);
    float *const scales = values_.data(), *const shifts = scales + filters,
                 *const slopes = shifts + filters;
    if (const Field norm = HMLGSN_FIELD(record, norm); !norm.is_none()) {
      const float *mean = of_filters(HMLGSN_FIELD(norm, mean)),
                  *variance = of_filters(HMLGSN_FIELD(norm, variance));
      const float *gain = of_filters(HMLGSN_FIELD(norm, weight)),
                  *shift = of_filters(HMLGSN_FIELD(norm, bias));
      const float epsilon = HMLGSN_FIELD(norm, eps).cast<float>();
      expect(mean && variance, "a batch norm must have its statistics");
      for (int64_t f = 0; f < filters; ++f) {
        scales[f] = (gain ? gain[f] : 1) / std::sqrt(variance[f] + epsilon);
        shifts[f] = (shift ? shift[f] : 0) - mean[f] * scales[f];
      }
      ending.scales = scales, ending.shifts = shifts;
    }
    ending.rectifier =
        HMLGSN_FIELD(record, rectifier).choice<Rectifier>({"none", "relu", "leaky", "elu"});
    ending.slopes = slopes;
    if (const Field slope = HMLGSN_FIELD(record, slope); PyFloat_Check(slope.ptr())) {
      std::fill_n(slopes, filters, slope.cast<float>());
    } else if (const Array given = tensors.floats("a slope", slope, Contiguous::kAll); given.dims) {
      if (!Shape{1}.fits(given)) expect_shape("a slope", given, {filters});
      for (int64_t f = 0; f < filters; ++f) slopes[f] = *given.at<float>(given.size[0] > 1 ? f : 0);
    }
    if ((ending.pool = HMLGSN_FIELD(record, pool).integer()) != 1) pool(view);
  }

 private:
  static void pool(Conv1dView& view) {
    Conv1d& call = view.call;
    const int64_t pool = call.ending.pool, positions = call.out.size[2];
    expect(pool > 1 && pool <= std::min(kMostPool, positions) && view.out_shape.dims <= 3 &&
               !call.shape.transposed && !call.shape.is_linear,
           "its output cannot be pooled by ", pool);
    view.out_shape = view.out_shape.with_last(positions / pool);
    call.out = Shape(call.out).with_last(positions / pool).array(nullptr);
  }

  std::vector<float> values_;
};

inline py::object conv1d_forward(const InstructionSet&, py::handle record) {
  const Field native = HMLGSN_FIELD(HMLGSN_FIELD(record, weights), native);
  const auto& frozen = native.cast<const FrozenConv1d&>();
  Tensors tensors;
  std::optional<Conv1dView> view;
  EndingValues ending_values;
  try {
    const Field input = HMLGSN_FIELD(record, x), settings = HMLGSN_FIELD(record, settings);
    const Array x = tensors.floats("x", input, Contiguous::kNothing);
    tensors.expect_float32();
    const Array bias = tensors.floats("bias", HMLGSN_FIELD(record, bias), Contiguous::kAll);
    if (settings.is_none() != frozen.shape.is_linear) return py::none();
    view = frozen.shape.is_linear ? view_linear(tensors, input, bias, x, frozen.shape)
                                  : view_convolution(settings, bias, x, frozen);
    const Field ending = HMLGSN_FIELD(record, ending);
    if (view && !ending.is_none()) ending_values.read(tensors, ending, *view);
  } catch (const std::invalid_argument&) {
    return py::none();
  }
  if (!view) return py::none();
  Conv1d& call = view->call;
  Array out;
  py::object result = tensors.empty(view->out_shape, out);
  call.threads = tensors.threads(), call.packed = frozen.packed.get(), call.out.data = out.data;
  const double positions = call.x.size[0] * std::max(call.x.size[2], call.out.size[2]);
  const double weights = frozen.matrix.size[0] * (frozen.matrix.size[1] + 16);
  without_gil_if_long(positions * weights, frozen.kernels->float32.conv1d_forward, call);
  return result;
}

inline py::object elu_forward(const InstructionSet& set, py::handle input, float alpha) {
  Tensors tensors;
  Array x, out;
  try {
    x = tensors.floats("x", input, Contiguous::kNothing), tensors.expect_float32();
  } catch (const std::invalid_argument&) {
    return py::none();
  }
  if (!is_contiguous(x)) return py::none();
  py::object result = tensors.empty(Shape(x), out);
  const int64_t count = Shape(out).count();
  without_gil_if_long(32.0 * count, set.kernels->elu, tensors.threads(), alpha, x.at<float>(),
                      count, out.at<float>());
  return result;
}

}  // namespace hmlgsn
