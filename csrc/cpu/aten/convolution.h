// Torch's `convolution` and `convolution_backward` on a CPU, under `enable`. They lie below
// autograd, so gradients, second derivatives and export stay torch's own.
//
// They are registered once, since the dispatcher's table must not change under a running call.
// `enable` and `disable` turn a switch. A call that is left to torch costs about a microsecond.
#pragma once

#include <pybind11/functional.h>
#include <pybind11/pybind11.h>

#include <atomic>
#include <optional>

#include "common/instruction_sets.h"
#include "cpu/aten/stable_interface.h"
#include "cpu/conv1d/geometry.h"

namespace hmlgsn::aten {

inline std::atomic<const Kernels*> serving = nullptr;
inline thread_local bool is_paused = false;

enum class Outcome { kServed, kType, kShape, kLayout, kNoGain, kTraced, kCount };

// Tells Python's logger of each outcome once, until the switch is next turned on.
class Reporter {
 public:
  static void report(bool is_backward, Outcome outcome) {
    const unsigned bit = 1u << (is_backward * int(Outcome::kCount) + int(outcome));
    if ((reported.load() & bit) || (reported.fetch_or(bit) & bit) || !Py_IsInitialized()) return;
    static const char* const kReasons[] = {
        nullptr,
        "it is in neither float32 nor float64",
        "it is not a convolution along one axis, or its arguments do not fit",
        "its output would be channels-last",
        "torch's is as fast on such input",
        "it is being traced"};
    const pybind11::gil_scoped_acquire gil;
    try {
      callback(is_backward ? "convolution_backward" : "convolution", kReasons[int(outcome)]);
    } catch (pybind11::error_already_set& error) {
      error.discard_as_unraisable("logging a convolution");
    }
  }

  static inline std::atomic<unsigned> reported = 0;
  static inline pybind11::handle callback;  // never released, since Python may have ended by then
};

// What both operators take after their tensors.
struct Settings {
  explicit Settings(Arguments& arguments)
      : stride(arguments.integers()),
        padding(arguments.integers()),
        dilation(arguments.integers()),
        transposed(arguments.flag()),
        output_padding(arguments.integers()),
        groups(arguments.integer()) {}

  std::vector<int64_t> stride, padding, dilation;
  bool transposed;
  std::vector<int64_t> output_padding;
  int64_t groups;
};

// A call as the kernels take it, if they do.
struct Served {
  // `other` is the bias or the output's gradient. It is only compared with `x`.
  Served(const Kernels& all, const Tensor& x, const Tensor& weight, const Tensor& other,
         const Settings& settings, bool has_bias) {
    if (!x.is_defined() || !weight.is_defined()) return;
    dtype = x.dtype();
    if (dtype != aoti_torch_dtype_float32() && dtype != aoti_torch_dtype_float64()) {
      outcome = Outcome::kType;
      return;
    }
    if (weight.dtype() != dtype || (other.is_defined() && other.dtype() != dtype)) return;
    kernels = dtype == aoti_torch_dtype_float32() ? &all.float32 : &all.float64;
    given.x = x.array(), given.weight = weight.array();
    if (has_bias && !(given.bias = other.array()).dims) return;
    if (!read(settings)) return;
    for (const Fold each : {Fold::kNone, Fold::kBoth, Fold::kWidth, Fold::kHeight}) {
      if ((view = as_conv1d(given, fold = each))) break;
    }
    if (!view) return;
    outcome = has_channels_last_output(given) ? Outcome::kLayout : Outcome::kServed;
    uint32_t threads = 1;
    check(torch_get_num_threads(&threads));
    view->call.threads = threads;
  }

  Outcome outcome = Outcome::kShape;
  int32_t dtype = 0;
  const TypedKernels* kernels = nullptr;
  TorchConvolution given;
  Fold fold = Fold::kNone;
  std::optional<Conv1dView> view;

 private:
  bool read(const Settings& settings) {
    const size_t axes = given.weight.dims - 2;
    TorchConvolution::PerAxis output_padding = {};
    auto expand = [&](const std::vector<int64_t>& values, TorchConvolution::PerAxis& to) {
      if (values.size() != 1 && values.size() != axes) return false;
      return to = {values.front(), values.back()}, true;
    };
    if (axes < 1 || axes > 2 || !expand(settings.stride, given.stride) ||
        !expand(settings.dilation, given.dilation) || !expand(settings.padding, given.before) ||
        !expand(settings.output_padding, output_padding) ||
        std::min(output_padding[0], output_padding[1]) < 0) {
      return false;
    }
    given.after = given.before, given.groups = settings.groups;
    if ((given.transposed = settings.transposed)) given.after[0] -= output_padding[0];
    return true;
  }
};

// The limits are from timing random shapes on one thread.
inline bool forward_pays(const Conv1d& call) {
  const Conv1dShape& shape = call.shape;
  const int64_t positions = call.x.size[0] * call.x.size[2];
  const int64_t weights = shape.group_channels() * shape.filters * shape.width;
  if (weights * positions <= 1 << 15) return true;  // torch takes longer to begin
  // One weighted sum of the channels takes less time than copying them.
  if (shape.filters == 1 && (shape.transposed ? shape.stride == 1 : shape.width <= 2)) return false;
  // A transposed one's weights are copied twice, which few positions do not pay for.
  if (shape.transposed && weights > 1 << 13 && positions < 256) return false;
  if (call.x.size[0] < 8) return true;
  // Short samples take long to copy, and torch leaves out the taps that lie in the padding.
  const int64_t steps = std::min(call.x.size[2], call.out.size[2]);
  const int64_t reach = (shape.width - 1) * shape.dilation / shape.stride;
  return steps > reach && (steps > 16 || shape.group_filters() * shape.width >= 128 * shape.stride);
}

// Torch has no good kernel for a Conv2d that spans the features, and it multiplies gradients of
// zero.
inline Outcome backward_outcome(const Served& served, const Array& grad_out) {
  if (served.outcome != Outcome::kServed) return served.outcome;
  const Conv1d& call = served.view->call;
  const Conv1dShape& shape = call.shape;
  const int64_t depth = shape.channels * shape.width;
  if (shape.transposed || shape.stride > 1 || shape.dilation > 1 || shape.groups > 1 ||
      depth < 128 || call.out.size[0] * call.out.size[2] * shape.filters * depth < 1 << 20) {
    return Outcome::kNoGain;
  }
  const bool spans_features = served.given.weight.size[1] != shape.channels;
  return served.kernels->suits_conv1d_backward(call, grad_out, !spans_features) ? Outcome::kServed
                                                                                : Outcome::kNoGain;
}

inline void convolution(Value* stack) {
  Arguments arguments(stack);
  const Tensor x = arguments.tensor(), weight = arguments.tensor();
  Tensor bias = arguments.optional_tensor(), out;
  const Settings settings(arguments);
  if (const Kernels* const kernels = serving; kernels && !is_paused) {
    Served served(*kernels, x, weight, bias, settings, bias.is_defined());
    if (served.outcome == Outcome::kServed && !forward_pays(served.view->call)) {
      served.outcome = Outcome::kNoGain;
    }
    // A trace records only the operator that torch's own kernel calls.
    if (served.outcome == Outcome::kServed && Tracing::is_on()) served.outcome = Outcome::kTraced;
    Reporter::report(false, served.outcome);
    if (served.outcome == Outcome::kServed) {
      const Profiled event("hmlgsn::conv1d_forward");
      out = Tensor::empty(served.view->out_shape, served.dtype);
      served.view->call.out.data = out.array().data;
      served.kernels->conv1d_forward(served.view->call);
    }
  }
  if (!out.handle) {
    check(aoti_torch_cpu_convolution(x.handle, weight.handle, bias.handle ? &bias.handle : nullptr,
                                     settings.stride.data(), settings.stride.size(),
                                     settings.padding.data(), settings.padding.size(),
                                     settings.dilation.data(), settings.dilation.size(),
                                     settings.transposed, settings.output_padding.data(),
                                     settings.output_padding.size(), settings.groups, &out.handle));
  }
  stack[0] = out.release();
}

struct Gradients {
  Tensor x, weight, bias;
};
struct Needs {
  int32_t x, weight, bias;  // torch's output_mask
};

// Nothing, if the call is left to torch.
inline std::optional<Gradients> serve_backward(const Served& served, const Tensor& grad_out,
                                               const Needs& needs) {
  Conv1dGradients wanted;
  Outcome outcome = served.outcome;
  if (outcome == Outcome::kServed) {
    const Array given = grad_out.is_defined() ? grad_out.array() : Array();
    const std::optional<Array> flat = folded(given, served.fold);
    if (flat) wanted.out = *flat;
    outcome = flat && served.view->out_shape.fits(given) ? backward_outcome(served, wanted.out)
                                                         : Outcome::kShape;
  }
  const Shape x(served.given.x), weight(served.given.weight);
  if (outcome == Outcome::kServed &&
      !(folded(x.array(nullptr), served.fold) && folded(weight.array(nullptr), served.fold))) {
    outcome = Outcome::kShape;
  }
  Reporter::report(true, outcome);
  if (outcome != Outcome::kServed) return std::nullopt;

  const Profiled event("hmlgsn::conv1d_backward");
  Gradients grads;
  if (needs.x) wanted.x = *folded((grads.x = Tensor::empty(x, served.dtype)).array(), served.fold);
  if (needs.weight) {
    wanted.weight =
        *folded((grads.weight = Tensor::empty(weight, served.dtype)).array(), served.fold);
  }
  if (needs.bias)
    wanted.bias = (grads.bias = Tensor::empty({weight.size[0]}, served.dtype)).array();
  served.kernels->conv1d_backward(served.view->call, wanted);
  return grads;
}

inline void convolution_backward(Value* stack) {
  Arguments arguments(stack);
  const Tensor grad_out = arguments.tensor(), x = arguments.tensor(), weight = arguments.tensor();
  const std::vector<int64_t> bias_sizes = arguments.optional_integers();
  const Settings settings(arguments);
  std::vector<int64_t> mask = arguments.integers();
  mask.resize(3);
  const Needs needs{bool(mask[0] & 0xff), bool(mask[1] & 0xff), bool(mask[2] & 0xff)};
  std::optional<Gradients> grads;
  if (const Kernels* const kernels = serving; kernels && !is_paused) {
    grads = serve_backward(Served(*kernels, x, weight, grad_out, settings, false), grad_out, needs);
  }
  if (!grads) {
    Sizes sizes = bias_sizes.data();
    const int32_t flags[] = {needs.x, needs.weight, needs.bias};
    grads.emplace();
    check(aoti_torch_cpu_convolution_backward(
        grad_out.handle, x.handle, weight.handle, sizes ? &sizes : nullptr, bias_sizes.size(),
        settings.stride.data(), settings.stride.size(), settings.padding.data(),
        settings.padding.size(), settings.dilation.data(), settings.dilation.size(),
        settings.transposed, settings.output_padding.data(), settings.output_padding.size(),
        settings.groups, flags, 3, &grads->x.handle, &grads->weight.handle, &grads->bias.handle));
  }
  stack[0] = grads->x.release(), stack[1] = grads->weight.release();
  stack[2] = grads->bias.release();
}

// `report(operator, reason)` has None as the reason of a call that is served. Returns whether
// torch has the interface.
inline bool register_convolutions(const std::function<uintptr_t(const char*)>& address_of,
                                  pybind11::object report) {
  if (!find_functions(address_of)) return false;
  Reporter::callback = report.release();
  Tracing::define();
  implement("aten", "convolution", "CPU", boxed<convolution>);
  implement("aten", "convolution_backward", "CPU", boxed<convolution_backward>);
  return true;
}

inline void serve_convolutions(const InstructionSet& set, bool is_on) {
  if (!serving.exchange(is_on ? set.kernels : nullptr)) Reporter::reported = 0;
}

}  // namespace hmlgsn::aten
