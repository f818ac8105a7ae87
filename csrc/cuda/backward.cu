// The backward pass: its workspace, its first and last kernels, and the order of all four.
//
//   route            grad_out, through the activation, to the width that won; shares of grad_bias
//   input_gradient   grad_x
//   weight_gradient  shares of grad_weight
//   reduce           adds the shares up
//
// No sum uses atomics. Their order depends only on the shapes, the lengths and the GPU's model.
#include "backward.cuh"

namespace hmlgsn::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kRoutedPerTurn = kThreads / kGroupsPerTile;
// Routing waits on memory, so it wants as many threads as any of these GPUs can hold.
constexpr int kRouteBlocksPerProcessor = 6;

template <typename T, typename Sum>
struct RouteParameters {
  Spans spans;
  int groups;
  int padded_groups;
  int width_count;
  Activation activation;
  Rows<T> grad_out;
  const T* out;
  const uint8_t* winner;
  T* routed;
  Sum* bias_partials;  // [widths, groups, spans]; null when not wanted
};

template <typename Sum>
__device__ __forceinline__ Sum through_activation(Sum gradient, Sum out, Activation activation) {
  if (activation == Activation::kTanh) return gradient * (1 - out * out);
  return activation == Activation::kRelu && out <= 0 ? 0 : gradient;
}

// A block takes one span and 16 groups, and a thread takes one group of every 16th position.
template <typename T, typename Sum>
__global__ void __launch_bounds__(kThreads, kRouteBlocksPerProcessor)
    route_kernel(const __grid_constant__ RouteParameters<T, Sum> p) {
  const Batch& batch = p.spans.batch;
  const int slices = p.padded_groups / kGroupsPerTile;
  const int64_t span = blockIdx.x / slices;
  const int group = blockIdx.x % slices * kGroupsPerTile + threadIdx.x % kGroupsPerTile;
  const int row = threadIdx.x / kGroupsPerTile;
  const auto bias_sum = [](int w, int thread) -> Sum& {
    return shared<Sum>((w * kThreads + thread) * sizeof(Sum));
  };
  for (int w = 0; w < p.width_count; ++w) bias_sum(w, threadIdx.x) = 0;

  const int64_t begin = span * p.spans.positions_each;
  const int64_t end =
      smaller(begin + p.spans.positions_each, batch.sentences * batch.padded_length);
  for (int64_t position = begin + row; position < end; position += kRoutedPerTurn) {
    const Word word{position / batch.padded_length, position % batch.padded_length, {}};
    if (word.time >= length_of(batch, word.sentence)) continue;
    Sum gradient = 0;
    int winner = 0;
    if (group < p.groups) {
      const T incoming =
          p.grad_out.data[p.grad_out.offset_of(word) + group * p.grad_out.column_stride];
      const int64_t own = position * p.groups + group;
      gradient = through_activation(Sum(incoming), Sum(p.out[own]), p.activation);
      winner = p.winner[own];
    }
    bias_sum(winner, threadIdx.x) += gradient;
    T* routed = p.routed + position * p.width_count * p.padded_groups + group;
#pragma unroll 1
    for (int w = 0; w < p.width_count; ++w) {
      routed[w * p.padded_groups] = T(w == winner ? gradient : 0);
    }
  }

  if (p.bias_partials == nullptr) return;
  __syncthreads();  // every thread's bias sums are whole
  if (row >= p.width_count || group >= p.groups) return;
  Sum sum = 0;
  for (int thread = group % kGroupsPerTile; thread < kThreads; thread += kGroupsPerTile) {
    sum += bias_sum(row, thread);
  }
  p.bias_partials[(int64_t{row} * p.groups + group) * p.spans.count + span] = sum;
}

template <typename T, typename Sum>
struct ReduceParameters {
  int features;
  int groups;
  int width_count;
  int widths[kMaxWidths];
  int64_t weight_count;
  int64_t weight_spans;
  int64_t bias_spans;
  const Sum* weight_partials;
  const Sum* bias_partials;
  T* grad_weights[kMaxWidths];
  T* grad_biases[kMaxWidths];
};

// The first warps take a bias each, and every thread after them takes a weight.
template <typename T, typename Sum>
__global__ void __launch_bounds__(kThreads)
    reduce_kernel(const __grid_constant__ ReduceParameters<T, Sum> p) {
  const int64_t thread = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  const int64_t weight = thread - int64_t{p.width_count} * p.groups * kLanes;
  Sum sum = 0;
  if (weight < 0) {
    const int64_t bias = thread / kLanes;
    for (int64_t span = lane_index(); span < p.bias_spans; span += kLanes) {
      sum += p.bias_partials[bias * p.bias_spans + span];
    }
    for (int step = kLanes / 2; step > 0; step /= 2) sum += from_lane(sum, lane_index() ^ step);
    if (lane_index() == 0) p.grad_biases[bias / p.groups][bias % p.groups] = T(sum);
  } else if (weight < p.weight_count) {
#pragma unroll 8
    for (int64_t span = 0; span < p.weight_spans; ++span) {
      sum += p.weight_partials[span * p.weight_count + weight];
    }
    const int64_t tap_size = int64_t{p.groups} * p.features;
    int64_t tap = weight / tap_size;
    int w = 0;
    while (tap >= p.widths[w]) tap -= p.widths[w++];
    p.grad_weights[w][weight % tap_size * p.widths[w] + tap] = T(sum);
  }
}

// Where each array lies in the workspace, in bytes. The routed gradient is first.
struct Workspace {
  template <typename A>
  Workspace(A, const Layer& layer, const Device& device, bool need_x, bool need_weights)
      : padded_groups(ceil_div(layer.groups, kGroupsPerTile) * kGroupsPerTile),
        weight_count(taps_before(layer, layer.width_count) * layer.groups * layer.features),
        route_spans(cut_into_spans(
            layer.batch,
            device.processors() * kRouteBlocksPerProcessor / (padded_groups / kGroupsPerTile),
            kRoutedPerTurn)),
        weight_spans(weight_gradient_spans(layer, device)) {
    const int64_t positions = layer.batch.sentences * layer.batch.padded_length;
    const int64_t sum_bytes = need_weights ? sizeof(typename A::Sum) : 0;
    packed_weights = positions * layer.width_count * padded_groups * A::kBytes;
    weight_partials = packed_weights + (need_x ? input_gradient_workspace_bytes(layer, device) : 0);
    bias_partials = weight_partials + weight_spans.count * weight_count * sum_bytes;
    bytes = bias_partials + route_spans.count * layer.width_count * layer.groups * sum_bytes;
  }

  int padded_groups;
  int64_t weight_count;
  Spans route_spans;
  Spans weight_spans;
  int64_t packed_weights;
  int64_t weight_partials;
  int64_t bias_partials;
  int64_t bytes;
};

template <typename A>
void launch_backward(A a, const Layer& layer, const Backward& call) {
  using T = typename A::T;
  using Sum = typename A::Sum;
  const Device device(layer.queue);
  const bool need_weights = call.grad_weights[0] != nullptr;
  const Workspace workspace(a, layer, device, call.grad_x != nullptr, need_weights);
  const auto sums_at = [&](int64_t offset) {
    return reinterpret_cast<Sum*>(static_cast<char*>(call.workspace) + offset);
  };
  const Routed routed{call.workspace, workspace.padded_groups};

  device.launch(route_kernel<T, Sum>,
                workspace.route_spans.count * (routed.padded_groups / kGroupsPerTile), kThreads,
                layer.width_count * kThreads * sizeof(Sum),
                {workspace.route_spans, layer.groups, routed.padded_groups, layer.width_count,
                 layer.activation, rows_of<T>(call.grad_out, layer.groups),
                 static_cast<const T*>(call.out), call.winner, static_cast<T*>(routed.data),
                 need_weights ? sums_at(workspace.bias_partials) : nullptr});
  if (call.grad_x != nullptr) {
    launch_input_gradient(layer, device, routed, call.grad_x, sums_at(workspace.packed_weights));
  }
  if (!need_weights) return;
  launch_weight_gradient(layer, device, routed,
                         {sums_at(workspace.weight_partials), workspace.weight_spans});

  ReduceParameters<T, Sum> p{};
  p.features = layer.features;
  p.groups = layer.groups;
  p.width_count = layer.width_count;
  p.weight_count = workspace.weight_count;
  p.weight_spans = workspace.weight_spans.count;
  p.bias_spans = workspace.route_spans.count;
  p.weight_partials = sums_at(workspace.weight_partials);
  p.bias_partials = sums_at(workspace.bias_partials);
  for (int w = 0; w < layer.width_count; ++w) {
    p.widths[w] = layer.widths[w];
    p.grad_weights[w] = static_cast<T*>(call.grad_weights[w]);
    p.grad_biases[w] = static_cast<T*>(call.grad_biases[w]);
  }
  const int64_t threads = int64_t{p.width_count} * p.groups * kLanes + p.weight_count;
  device.launch(reduce_kernel<T, Sum>, ceil_div(threads, kThreads), kThreads, 0, p);
}

}  // namespace

int64_t backward_workspace_bytes(const Layer& layer, bool need_x, bool need_weights) {
  const Device device(layer.queue);
  return with_arithmetic(layer.precision, [&](auto a) {
    return Workspace(a, layer, device, need_x, need_weights).bytes;
  });
}

void backward(const Layer& layer, const Backward& call) {
  with_arithmetic(layer.precision, [&](auto a) { launch_backward(a, layer, call); });
}

}  // namespace hmlgsn::cuda
