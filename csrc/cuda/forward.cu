// The forward pass: convolution.cuh's sums for up to three widths at once, then their max, the
// activation, and a store of `out` and `winner`. No width's result leaves registers.
//
// With more than three widths, later passes take two each, and the third's registers carry the max.
#include "convolution.cuh"

namespace hmlgsn::cuda {
namespace {

constexpr int kFilters = 3;
constexpr int kBest = kFilters - 1;
constexpr int kMaxPasses = 1 + ceil_div(kMaxWidths - kFilters, kFilters - 1);
// Loses every tie; the largest value that fits the four bits in which a winner is held.
constexpr uint32_t kNoWidth = 15;

// Chunks of 64 bytes leave room on an H100 for all 150 KB of the paper's half-precision weights.
template <typename A>
using ForwardTile = Tile<A, kFilters, kGroupsPerTile, 64>;

template <typename A>
struct ForwardParameters {
  struct Width {
    uint32_t index = kNoWidth;
    const typename A::T* bias = nullptr;
    int64_t bias_stride = 0;
  };

  Convolution<ForwardTile<A>, kMaxPasses> convolution;
  Width widths[kMaxPasses][kFilters];
  Activation activation;
  typename A::T* out;
  uint8_t* winner;
};

// As torch.max: NaN is the largest value, and the first of equals wins.
template <typename Sum>
__device__ __forceinline__ bool beats(Sum value, uint32_t index, Sum best, uint32_t best_index) {
  const bool is_nan = value != value;
  if (index < best_index) return is_nan || value >= best;
  return best == best && (is_nan || value > best);
}

template <typename Sum>
__device__ __forceinline__ Sum activate(Sum value, Activation activation) {
  if (activation == Activation::kTanh) return tanh(value);
  return activation == Activation::kRelu && value < 0 ? 0 : value;
}

template <typename A>
class MaxOverWidths {
  using T = typename A::T;
  using Sum = typename A::Sum;
  using Sums = ForwardTile<A>;

 public:
  __device__ explicit MaxOverWidths(const ForwardParameters<A>& p) : p_(p) {}

  __device__ __forceinline__ void open(int pass, Sums& tile) {
#pragma unroll
    for (int f = 0; f < kFilters; ++f) {
      if (f == kBest && pass > 0) continue;
      const auto& width = p_.widths[pass][f];
#pragma unroll
      for (int c = 0; c < 4; ++c) {
        const bool biased = width.bias != nullptr && group() + c < p_.convolution.columns;
        const T bias = ptx::load_or_zero(width.bias + (group() + c) * width.bias_stride, biased);
        const Sum start = width.index == kNoWidth ? Sum(-INFINITY) : Sum(bias);
#pragma unroll
        for (int i = 0; i < Sums::kHeldWords; ++i) tile.at(f, i, 0, c) = start;
      }
    }
    if (pass == 0) {
#pragma unroll
      for (uint32_t& packed : winners_) packed = p_.widths[0][kBest].index * 0x11111111u;
    }
  }

  __device__ __forceinline__ void close(int pass, Sums& tile,
                                        const TileWords<Sums::kWords>& words) {
#pragma unroll
    for (int f = 0; f < kBest; ++f) {
      const uint32_t index = p_.widths[pass][f].index;
#pragma unroll
      for (int i = 0; i < Sums::kHeldWords; ++i) {
#pragma unroll
        for (int c = 0; c < 4; ++c) {
          if (beats(tile.at(f, i, 0, c), index, tile.at(kBest, i, 0, c), winner(i, c))) {
            tile.at(kBest, i, 0, c) = tile.at(f, i, 0, c);
            winners_[c] = (winners_[c] & ~(kNoWidth << 4 * i)) | index << 4 * i;
          }
        }
      }
    }
    if (pass == p_.convolution.pass_count - 1) store(tile, words);
  }

 private:
  __device__ int group() const { return p_.convolution.first_column() + lane_index() % 4 * 4; }
  __device__ uint32_t winner(int i, int c) const { return winners_[c] >> 4 * i & kNoWidth; }

  __device__ __forceinline__ void store(Sums& tile, const TileWords<Sums::kWords>& words) const {
#pragma unroll
    for (int i = 0; i < Sums::kHeldWords; ++i) {
      const int64_t position = words.position(8 * i, lane_index() / 4);
      if (8 * i + lane_index() / 4 >= words.count()) continue;
      Vector<T, 4> out;
      Vector<uint8_t, 4> won;
#pragma unroll
      for (int c = 0; c < 4; ++c) {
        out.values[c] = T(activate(tile.at(kBest, i, 0, c), p_.activation));
        won.values[c] = winner(i, c);
      }
      store_four(p_.out, position, group(), p_.convolution.columns, out);
      store_four(p_.winner, position, group(), p_.convolution.columns, won);
    }
  }

  const ForwardParameters<A>& p_;
  uint32_t winners_[4];  // for each column, four bits for each held word
};

template <typename A>
__global__ void __launch_bounds__(kConvolutionThreads, 1)
    forward_kernel(const __grid_constant__ ForwardParameters<A> p) {
  Span span = p.convolution.block_span();
  MaxOverWidths<A> ends(p);
  p.convolution.run(span, ends);
  p.convolution.clear_padding(span, p.out, int64_t{p.convolution.columns} * A::kBytes);
  p.convolution.clear_padding(span, p.winner, p.convolution.columns);
}

template <typename A>
ForwardParameters<A> plan(A, const Layer& layer, const Device& device, const Forward& call) {
  using T = typename A::T;
  ForwardParameters<A> p{};
  p.activation = layer.activation;
  p.out = static_cast<T*>(call.out);
  p.winner = call.winner;

  auto& convolution = p.convolution;
  convolution.input = rows_of<T>(layer.x, layer.features);
  convolution.depth = layer.features;
  convolution.columns = layer.groups;
  const auto order = widest_first(layer);
  for (int taken = 0; taken < layer.width_count; ++convolution.pass_count) {
    const int pass = convolution.pass_count;
    for (int f = 0; f < (pass == 0 ? kFilters : kBest) && taken < layer.width_count; ++f) {
      const int w = order[taken++];
      const int radius = layer.widths[w] / 2;
      const auto [group_stride, feature_stride, tap_stride] = layer.weights[w].stride;
      const T* middle_tap = static_cast<const T*>(layer.weights[w].data) + radius * tap_stride;
      convolution.passes[pass].filters[f] = {middle_tap, group_stride, feature_stride, tap_stride,
                                             radius};
      p.widths[pass][f] = {uint32_t(w), static_cast<const T*>(call.biases[w].data),
                           call.biases[w].stride[0]};
    }
  }
  convolution.plan(layer.batch, device);
  return p;
}

}  // namespace

int64_t forward_workspace_bytes(const Layer& layer) {
  const Device device(layer.queue);
  return with_arithmetic(layer.precision, [&](auto a) {
    return plan(a, layer, device, {}).convolution.packed_bytes();
  });
}

void forward(const Layer& layer, const Forward& call) {
  const Device device(layer.queue);
  with_arithmetic(layer.precision, [&](auto a) {
    launch_convolution(device, forward_kernel<decltype(a)>, plan(a, layer, device, call),
                       call.workspace);
  });
}

void check_device(int device) {
  check(cudaSetDevice(device), "select the device");
  cudaFuncAttributes attributes;
  check(cudaFuncGetAttributes(&attributes, forward_kernel<Arithmetic<float, false>>),
        "load the kernels");
}

}  // namespace hmlgsn::cuda
