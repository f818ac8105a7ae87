// The gradient of x: a convolution of the routed gradient with the mirrored, transposed weights.
//
//   grad_x[t, d] = sum over widths w, shifts s, groups g of routed[t + s, w, g] * w[g, d, -s]
//
// Each width is one pass of convolution.cuh, and all passes add to the same sums. A block takes 64
// features, whose weights (30 KB of the paper's, in half precision) stay in its shared memory.
#include "backward.cuh"
#include "convolution.cuh"

namespace hmlgsn::cuda {
namespace {

// FMA needs more registers for its operands than tensor cores do, so it takes fewer features.
// A chunk of 32 bytes is 16 groups in half precision: one tensor-core step.
template <typename A>
using GradientTile = Tile<A, 1, A::kTensorCores ? 64 : 32, 32>;

template <typename A>
struct InputGradientParameters {
  Convolution<GradientTile<A>, kMaxWidths> convolution;
  typename A::T* grad_x;
};

template <typename A>
class SumOverWidths {
  using T = typename A::T;
  using Sum = typename A::Sum;
  using Sums = GradientTile<A>;
  using Words = TileWords<Sums::kWords>;

 public:
  __device__ explicit SumOverWidths(const InputGradientParameters<A>& p)
      : convolution_(p.convolution), grad_x_(p.grad_x) {}

  __device__ __forceinline__ void open(int pass, Sums& tile) const {
    if (pass == 0) tile = {tile.word_count, {}};
  }

  __device__ __forceinline__ void close(int pass, Sums& tile, const Words& words) const {
    if (pass < convolution_.pass_count - 1) return;
    const int feature = convolution_.first_column() + lane_index() % 4 * 4;
    bool finite = true;
#pragma unroll
    for (int i = 0; i < Sums::kHeldWords; ++i) {
      const int64_t position = words.position(8 * i, lane_index() / 4);
      if (8 * i + lane_index() / 4 >= words.count()) continue;
#pragma unroll
      for (int block = 0; block < Sums::kColumns / 16; ++block) {
        Vector<T, 4> four;
#pragma unroll
        for (int c = 0; c < 4; ++c) {
          four.values[c] = T(tile.at(0, i, block, c));
          // A weight that is not finite spoils its whole column, so one word shows it.
          if (i == 0) finite &= isfinite(tile.at(0, i, block, c));
        }
        store_four(grad_x_, position, feature + 16 * block, convolution_.columns, four);
      }
    }
    if (!__all_sync(kAllLanes, finite)) redo_edges(words);
  }

 private:
  // Tiles read zeros beyond a sentence, where the definition has no term at all. The two differ
  // only for a weight that is NaN or infinite, so edge entries that are either are summed again.
  __device__ __forceinline__ void redo_edges(const Words& words) const {
    __syncwarp();  // other lanes stored these words
    int radius = 0;
    for (int w = 0; w < convolution_.pass_count; ++w) radius = larger(radius, filter(w).radius);
    const int first = convolution_.first_column();
    const int end = smaller(first + Sums::kColumns, convolution_.columns);
#pragma unroll
    for (int base = 0; base < Sums::kWords; base += kLanes) {
      const int64_t position = words.position(base, lane_index());
      const Shifts reach = words.reach(base, lane_index());
      if (!reach.has(0) || (reach.has(-radius) && reach.has(radius))) continue;
#pragma unroll 1
      for (int feature = first; feature < end; ++feature) {
        T& stored = grad_x_[position * convolution_.columns + feature];
        if (!isfinite(Sum(stored))) stored = T(defined(position, reach, feature));
      }
    }
  }

  __device__ Sum defined(int64_t position, const Shifts& reach, int feature) const {
    Sum sum = 0;
#pragma unroll 1
    for (int w = 0; w < convolution_.pass_count; ++w) {
      const Filter<T>& f = filter(w);
      const int last = smaller(f.radius, reach.last);
#pragma unroll 1
      for (int shift = larger(-f.radius, reach.first); shift <= last && sum == sum; ++shift) {
        const T* routed = convolution_.input.data + convolution_.passes[w].input_column +
                          (position + shift) * convolution_.input.word_stride;
        const T* weights = f.middle_tap + feature * f.column_stride + shift * f.shift_stride;
#pragma unroll 1
        for (int group = 0; group < convolution_.depth; ++group) {
          sum += Sum(routed[group]) * Sum(weights[group * f.depth_stride]);
        }
      }
    }
    return sum;
  }

  __device__ const Filter<T>& filter(int w) const { return convolution_.passes[w].filters[0]; }

  const Convolution<Sums, kMaxWidths>& convolution_;
  T* grad_x_;
};

template <typename A>
__global__ void __launch_bounds__(kConvolutionThreads, 1)
    input_gradient_kernel(const __grid_constant__ InputGradientParameters<A> p) {
  Span span = p.convolution.block_span();
  SumOverWidths<A> ends(p);
  p.convolution.run(span, ends);
  p.convolution.clear_padding(span, p.grad_x, int64_t{p.convolution.columns} * A::kBytes);
}

template <typename A>
InputGradientParameters<A> plan(A, const Layer& layer, const Device& device, const Routed& routed,
                                void* grad_x) {
  using T = typename A::T;
  InputGradientParameters<A> p{};
  p.grad_x = static_cast<T*>(grad_x);

  auto& convolution = p.convolution;
  convolution.input = rows_of<T>(routed.as_words(layer), routed.padded_groups);
  convolution.depth = layer.groups;
  convolution.columns = layer.features;
  convolution.pass_count = layer.width_count;
  for (int w = 0; w < layer.width_count; ++w) {
    const int radius = layer.widths[w] / 2;
    const auto [group_stride, feature_stride, tap_stride] = layer.weights[w].stride;
    const T* middle_tap = static_cast<const T*>(layer.weights[w].data) + radius * tap_stride;
    convolution.passes[w] = {w * routed.padded_groups,
                             {{middle_tap, feature_stride, group_stride, -tap_stride, radius}}};
  }
  convolution.plan(layer.batch, device);
  return p;
}

}  // namespace

int64_t input_gradient_workspace_bytes(const Layer& layer, const Device& device) {
  return with_arithmetic(layer.precision, [&](auto a) {
    return plan(a, layer, device, {}, nullptr).convolution.packed_bytes();
  });
}

void launch_input_gradient(const Layer& layer, const Device& device, const Routed& routed,
                           void* grad_x, void* workspace) {
  with_arithmetic(layer.precision, [&](auto a) {
    launch_convolution(device, input_gradient_kernel<decltype(a)>,
                       plan(a, layer, device, routed, grad_x), workspace);
  });
}

}  // namespace hmlgsn::cuda
