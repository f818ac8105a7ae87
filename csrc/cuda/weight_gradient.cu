// Each span's share of the weight gradients, which backward.cu then adds up in order:
//
//   partials[span, tap (w, s), g, d] = sum over the span's words t of routed[t, w, g] * x[t + s, d]
//
// A launch takes up to three widths. A block takes one span, one window of shifts, 16 groups and
// one slice of features; each warp keeps its own features' sums for every tap in registers from the
// span's first word to its last. Tiles of words pass through two stages of shared memory.
//
//   shared memory: | zeros | 3 tables of words | offsets of x | 2 stages of (x, routed gradient) |
#include "backward.cuh"
#include "outer_product.cuh"

namespace hmlgsn::cuda {
namespace {

// A lane's sums take 3 x 7 x 8 = 168 registers, so a multiprocessor holds eight warps: two blocks,
// of which one can multiply while the other is at its barrier.
constexpr int kFilters = 3;
constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kLanes;
constexpr int kBlocksPerProcessor = 2;
// A shorter span would spend more on writing its partial sums than on finding them.
constexpr int kShortestSpan = 256;

struct WordEntry {
  int64_t x_offset;
  int64_t routed_offset;
  Shifts reach;
};

template <typename A>
struct Layout {
  using Product = OuterProduct<A>;
  static constexpr int kFeatures = kWarps * Product::kFeatures;
  static constexpr int kWords = A::kBytes == 2 ? 128 : 64;
  static constexpr int kRows = kWords + 2 * kHalo;
  static constexpr int kGroupBytes = kGroupsPerTile * A::kBytes;
  static constexpr int kXPitch = kFeatures * A::kBytes + Product::kRowPadding;
  static constexpr int kRoutedPitch = kFilters * kGroupBytes + Product::kRowPadding;
  static constexpr int kStageBytes = kRows * kXPitch + kWords * kRoutedPitch;
  static constexpr int kTableBytes = kWords * sizeof(WordEntry);
  static constexpr int kTables = 2 * kBankBytes;
  static constexpr int kSources = kTables + 3 * kTableBytes;
  static constexpr int kStages = kSources + kRows * sizeof(int64_t);
  static constexpr int kBytes = kStages + 2 * kStageBytes;
  static_assert(kStages % 16 == 0 && kBytes <= kLeastSharedBytes);

  // A tile is described while the one before it is copied and the one before that is multiplied.
  __device__ static WordEntry& entry(int tile, int word) {
    return shared<WordEntry>(kTables + tile % 3 * kTableBytes + word * sizeof(WordEntry));
  }
  __device__ static int64_t& x_source(int row) { return shared<int64_t>(kSources + 8 * row); }
  __device__ static int x_row(int tile, int row) {
    return kStages + tile % 2 * kStageBytes + row * kXPitch;
  }
  __device__ static int routed_row(int tile, int word) {
    return x_row(tile, kRows) + word * kRoutedPitch;
  }
};

template <typename A>
struct WeightGradientParameters {
  struct Filter {
    int radius = -1;  // reaches no shift: the filter is unused
    int routed_column = 0;
    int64_t middle_tap = 0;
  };

  Rows<typename A::T> x;
  Rows<typename A::T> routed;
  Spans spans;
  int features;
  int groups;
  int64_t taps;
  Filter filters[kFilters];  // widest first
  typename A::Sum* partials;
};

template <typename A>
class WeightGradient {
  using L = Layout<A>;
  using Product = OuterProduct<A>;

 public:
  // The blocks of a span are neighbours in the grid, so that they share its words through L2.
  __device__ explicit WeightGradient(const WeightGradientParameters<A>& p) : p_(p) {
    unsigned block = blockIdx.x;
    const auto take = [&](unsigned count) {
      const int index = block % count;
      block /= count;
      return index;
    };
    const int side = side_windows(p.filters[0].radius);
    feature_ = take(ceil_div(p.features, L::kFeatures)) * L::kFeatures;
    group_ = take(ceil_div(p.groups, kGroupsPerTile)) * kGroupsPerTile;
    centre_ = (take(2 * side + 1) - side) * kWindow;
    span_index_ = block;
    const int f = lane_index() / 8, tap = lane_index() % 8;
    taps_ = __ballot_sync(kAllLanes, f < kFilters && abs(shift_of(tap)) <= p.filters[f].radius);
  }

  __device__ __forceinline__ void run() {
    Span span(p_.spans, span_index_);
    const int tiles = ceil_div(span.words(), L::kWords);
    const auto words_in = [&](int tile) {
      return smaller(span.words() - tile * L::kWords, L::kWords);
    };
    clear_zero_row(L::kTables);
    for (int next = 0; next <= tiles; ++next) {
      if (next < tiles) describe(span, next);
      __syncthreads();  // the next tile is described, and its stage is free
      if (next < tiles) find_sources(next, words_in(next));
      ptx::wait_for_copies();
      __syncthreads();  // one tile has arrived, and the next one's sources are known
      if (next < tiles) start_copy(next);
      if (next > 0 && warp_feature() < p_.features) multiply(next - 1, words_in(next - 1));
    }
    store();
  }

 private:
  __device__ int warp_feature() const { return feature_ + warp_ * Product::kFeatures; }
  __device__ int warp_byte() const { return warp_ * Product::kFeatures * A::kBytes; }
  __device__ int shift_of(int tap) const { return centre_ + tap - kHalo; }
  __device__ bool has(int f, int tap) const { return taps_ >> (8 * f + tap) & 1; }

  __device__ __forceinline__ void describe(Span& span, int tile) const {
    if (warp_ * kLanes >= L::kWords) return;
    const Word word = span.locate(tile * L::kWords + warp_ * kLanes, span.words());
    const int64_t routed_offset = word.reach.has(0) ? p_.routed.offset_of(word) : kNoWord;
    L::entry(tile, threadIdx.x) = {p_.x.offset_of(word), routed_offset, word.reach};
  }

  // Past the tile's ends, rows go on into the sentences that the tile cuts.
  __device__ __forceinline__ void find_sources(int tile, int words) const {
#pragma unroll 1
    for (int row = threadIdx.x; row < L::kRows; row += kThreads) {
      const int index = shift_of(row);
      const int nearest = clamp(index, 0, words - 1);
      const WordEntry& entry = L::entry(tile, nearest);
      const int64_t offset = entry.x_offset + (index - nearest) * p_.x.word_stride;
      L::x_source(row) = entry.reach.has(index - nearest) ? offset : kNoWord;
    }
  }

  __device__ __forceinline__ void start_copy(int tile) const {
    RowCopy<L::kRows, L::kFeatures * A::kBytes, L::kXPitch, kThreads>::start(
        p_.x, feature_, p_.features - feature_, threadIdx.x,
        [&](int row) { return L::x_source(row); },
        [&](int row, int byte) { return L::x_row(tile, row) + byte; });
#pragma unroll
    for (int f = 0; f < kFilters; ++f) {
      if (p_.filters[f].radius < 0) continue;
      RowCopy<L::kWords, L::kGroupBytes, L::kRoutedPitch, kThreads>::template in_pieces<16>(
          p_.routed, p_.filters[f].routed_column + group_, kGroupsPerTile, threadIdx.x,
          [&](int word) { return L::entry(tile, word).routed_offset; },
          [&](int word, int byte) {
            return L::routed_row(tile, word) + f * L::kGroupBytes + byte;
          });
    }
  }

  __device__ __forceinline__ void multiply(int tile, int words) {
    constexpr int kLaneWords = Product::kLaneWords;
#pragma unroll 1
    for (int first = 0; first < words; first += Product::kWordsPerStep) {
      typename Product::Gradient gradients[kFilters];
#pragma unroll
      for (int f = 0; f < kFilters; ++f) {
        gradients[f] = Product::load_gradient(L::routed_row(tile, first) + f * L::kGroupBytes,
                                              L::kRoutedPitch);
      }
      int rows[kWindow][kLaneWords];
#pragma unroll
      for (int i = 0; i < kLaneWords; ++i) {
        const int word = first + Product::lane_word(i);
        const Shifts reach = L::entry(tile, word).reach;
        const Shifts taps{reach.first - shift_of(0), reach.last - shift_of(0)};
#pragma unroll
        for (int tap = 0; tap < kWindow; ++tap) {
          rows[tap][i] = word_or_zeros(taps.has(tap), L::x_row(tile, word + tap) + warp_byte());
        }
      }
#pragma unroll
      for (int tap = 0; tap < kWindow; ++tap) {
        const typename Product::Features x = Product::load_x(rows[tap]);
#pragma unroll
        for (int f = 0; f < kFilters; ++f) {
          if (has(f, tap)) Product::add(sums_[f][tap], gradients[f], x);
        }
      }
    }
  }

  __device__ __forceinline__ void store() const {
    const int64_t tap_size = int64_t{p_.groups} * p_.features;
#pragma unroll
    for (int n = 0; n < Product::kFeatures / 8; ++n) {
#pragma unroll
      for (int e = 0; e < 4; ++e) {
        const int64_t group = group_ + held_group(e);
        const int feature = warp_feature() + held_feature(n, e);
        if (group >= p_.groups || feature >= p_.features) continue;
        auto* own = p_.partials + span_index_ * p_.taps * tap_size + group * p_.features + feature;
#pragma unroll
        for (int f = 0; f < kFilters; ++f) {
#pragma unroll
          for (int tap = 0; tap < kWindow; ++tap) {
            if (!has(f, tap)) continue;
            own[(p_.filters[f].middle_tap + shift_of(tap)) * tap_size] = sums_[f][tap][n][e];
          }
        }
      }
    }
  }

  const WeightGradientParameters<A>& p_;
  const int warp_ = warp_index();
  int feature_;
  int group_;
  int centre_;
  int span_index_;
  unsigned taps_;  // a byte for each filter, with a bit for each shift that it has in this window
  typename A::Sum sums_[kFilters][kWindow][Product::kFeatures / 8][4] = {};
};

template <typename A>
__global__ void __launch_bounds__(kThreads, kBlocksPerProcessor)
    weight_gradient_kernel(const __grid_constant__ WeightGradientParameters<A> p) {
  WeightGradient<A>(p).run();
}

template <typename A>
int64_t blocks_per_span(A, const Layer& layer, int width) {
  return int64_t{ceil_div(layer.features, Layout<A>::kFeatures)} *
         ceil_div(layer.groups, kGroupsPerTile) * (2 * side_windows(width / 2) + 1);
}

template <typename A>
void launch(A a, const Layer& layer, const Device& device, const Routed& routed,
            const Partials& partials) {
  using T = typename A::T;
  WeightGradientParameters<A> p{};
  p.x = rows_of<T>(layer.x, layer.features);
  p.routed = rows_of<T>(routed.as_words(layer), routed.padded_groups);
  p.spans = partials.spans;
  p.features = layer.features;
  p.groups = layer.groups;
  p.taps = taps_before(layer, layer.width_count);
  p.partials = static_cast<typename A::Sum*>(partials.data);

  const auto order = widest_first(layer);
  for (int first = 0; first < layer.width_count; first += kFilters) {
    for (int f = 0; f < kFilters; ++f) {
      p.filters[f] = {};
      if (first + f >= layer.width_count) continue;
      const int w = order[first + f];
      const int radius = layer.widths[w] / 2;
      p.filters[f] = {radius, w * routed.padded_groups, taps_before(layer, w) + radius};
    }
    const int64_t blocks = p.spans.count * blocks_per_span(a, layer, layer.widths[order[first]]);
    device.launch(weight_gradient_kernel<A>, blocks, kThreads, Layout<A>::kBytes, p);
  }
}

}  // namespace

Spans weight_gradient_spans(const Layer& layer, const Device& device) {
  const int widest = *std::max_element(layer.widths, layer.widths + layer.width_count);
  const int64_t blocks =
      with_arithmetic(layer.precision, [&](auto a) { return blocks_per_span(a, layer, widest); });
  return cut_into_spans(layer.batch, device.processors() * kBlocksPerProcessor / blocks,
                        kShortestSpan);
}

void launch_weight_gradient(const Layer& layer, const Device& device, const Routed& routed,
                            const Partials& partials) {
  with_arithmetic(layer.precision, [&](auto a) { launch(a, layer, device, routed, partials); });
}

}  // namespace hmlgsn::cuda
