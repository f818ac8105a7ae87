// The tiled convolution behind both the forward pass and the gradient of x:
//
//   sums[filter][word, column] += input[word + shift, d] * filter[column, d, shift]
//
// A block takes one span of words and one slice of columns. Its warps take tiles of that span in
// turn, each through its own two stages of shared memory: while it multiplies one chunk of `d` at
// every shift, the next chunk is on its way. They share only the panel of weights. If the panel has
// room for all of them, it is filled once, and the warps never meet at a barrier again.
//
// A launch before it packs the weights into the panel's own layout, so a fill is a flat copy. That
// happens on every call, so no packed copy can go stale.
//
//   shared memory: | zeros | per warp: source offsets | per warp: 2 stages | panel of weights |
#pragma once

#include "launch.cuh"
#include "tile.cuh"

namespace hmlgsn::cuda {

// Two warps for each tensor core: what the registers allow, and one can hide the other's loads.
constexpr int kConvolutionThreads = 256;
// The fewest values in one tap's chunk: 16 groups by 8 doubles.
constexpr int kPackThreads = 128;

template <typename T>
struct Filter {
  const T* middle_tap = nullptr;
  int64_t column_stride = 0;
  int64_t depth_stride = 0;
  int64_t shift_stride = 0;
  int radius = -1;  // reaches no shift: the filter is unused
};

// Filters that read the same columns of the input, widest first.
template <typename Tile>
struct Pass {
  int input_column = 0;
  Filter<typename Tile::T> filters[Tile::kFilters];
};

// What a warp multiplies from one stage: one chunk of the input, at one window of shifts.
struct Step {
  int pass;
  int centre;
  int depth;
};

template <typename Tile, int kMaxPasses>
struct Convolution {
  using T = typename Tile::T;
  static constexpr int kWarps = kConvolutionThreads / kLanes;
  static constexpr int kRows = Tile::kWords + 2 * kHalo;
  static constexpr int kStageBytes = kRows * Tile::kChunkBytes;
  static constexpr int kSources = kBankBytes;
  static constexpr int kStages = ceil_div(kSources + kWarps * kRows * 8, kBankBytes) * kBankBytes;
  static constexpr int kPanel = kStages + kWarps * 2 * kStageBytes;
  static_assert(kPanel % kBankBytes == 0);
  static_assert(kPanel + Tile::kFilters * kWindow * Tile::kTapBytes <= kLeastSharedBytes);

  Rows<T> input;
  int depth;
  int columns;
  int pass_count = 0;
  Pass<Tile> passes[kMaxPasses];
  char* packed = nullptr;  // [slices, steps, taps of the step, Tile::kTapBytes]
  // Set by plan().
  Spans spans;
  int slices;
  int64_t slice_taps;  // of all steps
  int panel_bytes;
  bool panel_holds_all;

  void plan(const Batch& batch, const Device& device) {
    slices = ceil_div(columns, Tile::kColumns);
    spans = cut_into_spans(batch, device.processors() / slices, Tile::kShortWords);
    int64_t taps = 0;
    for (int p = 0; p < pass_count; ++p) {
      for (const Filter<T>& filter : passes[p].filters) taps += larger(2 * filter.radius + 1, 0);
    }
    slice_taps = taps * ceil_div(depth, Tile::kChunk);
    const int64_t all = slice_taps * Tile::kTapBytes;
    panel_bytes = smaller(all, device.shared_bytes() - kPanel);
    panel_holds_all = panel_bytes == all;
  }

  int64_t blocks() const { return spans.count * slices; }
  int shared_bytes() const { return kPanel + panel_bytes; }
  int64_t packed_bytes() const { return slices * slice_taps * Tile::kTapBytes; }

  // The slices of a span are neighbours in the grid, so that they share its input through L2.
  __device__ Span block_span() const { return Span(spans, blockIdx.x / slices); }
  __device__ int first_column() const { return blockIdx.x % slices * Tile::kColumns; }

  __device__ void clear_padding(const Span& span, void* array, int64_t row_bytes) const {
    span.clear_padding(array, row_bytes, blockIdx.x % slices * kWarps + warp_index(),
                       slices * kWarps);
  }

  // For each tile of the span, calls `ends.open(pass, tile)` and `ends.close(pass, tile, words)`
  // around each pass. They set the sums and use them.
  template <typename Ends>
  __device__ __forceinline__ void run(Span& span, Ends& ends) const {
    clear_zero_row(kBankBytes);
    const int warp = warp_index();
    for (int round = 0; round < span.words(); round += kWarps * Tile::kWords) {
      // The last round, which is all that a small batch has, is spread over the warps.
      const int each = Tile::words_for(ceil_div(span.words() - round, kWarps));
      const TileWords<Tile::kWords> words(span, round + warp * each, each, spans.batch, input);
      const bool fills_panel = round == 0 || !panel_holds_all;
      if (words.count() > 0 || fills_panel) run_tile(words, warp, fills_panel, ends);
    }
  }

  // A block packs one tap of one step: its columns by its chunk, zero where either runs out.
  __device__ __forceinline__ void pack_tap() const {
    const int first = blockIdx.x / slice_taps * Tile::kColumns;
    int tap = blockIdx.x % slice_taps;
    const int chunks = ceil_div(depth, Tile::kChunk);
    Step step = first_step(0);
    for (; tap / chunks >= taps_of(step); step = after({step.pass, step.centre, depth})) {
      tap -= chunks * taps_of(step);
    }
    step.depth = tap / taps_of(step) * Tile::kChunk;
    tap %= taps_of(step);
    int f = 0;
    for (; tap >= shifts_of(step, f).count(); ++f) tap -= shifts_of(step, f).count();

    const Filter<T>& filter = passes[step.pass].filters[f];
    const T* weights = filter.middle_tap + (shifts_of(step, f).first + tap) * filter.shift_stride;
    char* target = packed + int64_t{blockIdx.x} * Tile::kTapBytes;
    constexpr int kTurns = Tile::kColumns * Tile::kChunk / kPackThreads;
    const int d = threadIdx.x % Tile::kChunk;
    const auto column = [](int turn) -> int {
      return (turn * kPackThreads + threadIdx.x) / Tile::kChunk;
    };
    // All loads come before all stores, so that they wait for memory together.
    T values[kTurns];
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      values[turn] = ptx::load_or_zero(weights + (first + column(turn)) * filter.column_stride +
                                           (step.depth + d) * filter.depth_stride,
                                       first + column(turn) < columns && step.depth + d < depth);
    }
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      const int cell = Tile::row_of_column(column(turn)) * Tile::kChunkBytes + d * int{sizeof(T)};
      *reinterpret_cast<T*>(target + Tile::swizzle(cell)) = Tile::rounded(values[turn]);
    }
  }

 private:
  template <typename Ends>
  __device__ __forceinline__ void run_tile(const TileWords<Tile::kWords>& words, int warp,
                                           bool fills_panel, Ends& ends) const {
    Shifts reach[Tile::kReadWords];
#pragma unroll
    for (int i = 0; i < Tile::kReadWords; ++i) {
      reach[i] = words.reach(i * Tile::kReadStep, Tile::first_read_word());
    }
    const int sources = kSources + warp * kRows * 8;
    int stage = kStages + warp * 2 * kStageBytes;
    const int stage_toggle = stage ^ (stage + kStageBytes);
    int used = fills_panel ? panel_bytes : 0;
    int copied_taps = 0;
    // A warp without words goes through the steps only to help fill the panel.
    const bool has_words = words.count() > 0;

    Tile tile;
    tile.word_count = words.count();
    Step step = first_step(0);
    if (has_words) {
      find_sources(words, step.centre, sources);
      start_copy(step, sources, stage);
    }
    for (int pass = 0; pass < pass_count; ++pass) {
      ends.open(pass, tile);
      do {
        if (used + bytes_of(step) > panel_bytes) {
          copied_taps += fill_panel(step, copied_taps);
          used = 0;
        }
        const Step next = after(step);
        if (has_words) {
          ptx::wait_for_copies();
          __syncwarp();  // this stage has arrived, and every lane is done with the other
          if (next.pass < pass_count) {
            if (next.centre != step.centre) find_sources(words, next.centre, sources);
            start_copy(next, sources, stage ^ stage_toggle);
          }
          multiply(tile, step, stage, reach, kPanel + used);
          stage ^= stage_toggle;
        }
        used += bytes_of(step);
        step = next;
      } while (step.pass == pass);
      if (has_words) ends.close(pass, tile, words);
    }
  }

  __device__ int last_centre(int pass) const {
    return side_windows(passes[pass].filters[0].radius) * kWindow;
  }

  __device__ Step first_step(int pass) const {
    return {pass, pass < pass_count ? -last_centre(pass) : 0, 0};
  }

  __device__ Step after(const Step& step) const {
    if (step.depth + Tile::kChunk < depth) {
      return {step.pass, step.centre, step.depth + Tile::kChunk};
    }
    if (step.centre < last_centre(step.pass)) return {step.pass, step.centre + kWindow, 0};
    return first_step(step.pass + 1);
  }

  // The shifts that a filter has in a step's window.
  __device__ Shifts shifts_of(const Step& step, int filter) const {
    const int radius = passes[step.pass].filters[filter].radius;
    return {larger(step.centre - kHalo, -radius), smaller(step.centre + kHalo, radius)};
  }

  // A step's weights lie in the panel filter after filter, and tap after tap.
  __device__ int taps_of(const Step& step, int filters = Tile::kFilters) const {
    int taps = 0;
#pragma unroll
    for (int f = 0; f < filters; ++f) taps += shifts_of(step, f).count();
    return taps;
  }

  __device__ int bytes_of(const Step& step, int filters = Tile::kFilters) const {
    return taps_of(step, filters) * Tile::kTapBytes;
  }

  __device__ __forceinline__ void find_sources(const TileWords<Tile::kWords>& words, int centre,
                                               int sources) const {
#pragma unroll 1
    for (int top = 0; top < kRows; top += kLanes) {
      const int row = top + lane_index();
      const int64_t offset = words.offset(centre + row - kHalo, input.word_stride);
      if (row < kRows) shared<int64_t>(sources + 8 * row) = offset;
    }
    __syncwarp();
  }

  __device__ __forceinline__ void start_copy(const Step& step, int sources, int stage) const {
    RowCopy<kRows, Tile::kChunkBytes, Tile::kChunkBytes, kLanes>::start(
        input, passes[step.pass].input_column + step.depth, depth - step.depth, lane_index(),
        [&](int row) { return shared<int64_t>(sources + 8 * row); },
        [&](int row, int byte) { return Tile::swizzle(stage + row * Tile::kChunkBytes + byte); });
  }

  __device__ __forceinline__ void multiply(Tile& tile, const Step& step, int stage,
                                           const Shifts (&reach)[Tile::kReadWords],
                                           int weights) const {
    Shifts shifts[Tile::kFilters];
    int taps[Tile::kFilters];
#pragma unroll
    for (int f = 0; f < Tile::kFilters; ++f) {
      shifts[f] = shifts_of(step, f);
      taps[f] = weights + bytes_of(step, f) + (shifts[0].first - shifts[f].first) * Tile::kTapBytes;
    }
#pragma unroll 1
    for (int shift = shifts[0].first; shift <= shifts[0].last; ++shift) {
      const int words = stage + (shift - step.centre + kHalo) * Tile::kChunkBytes;
      tile.multiply(words, reach, shift, shifts, taps);
#pragma unroll
      for (int f = 0; f < Tile::kFilters; ++f) taps[f] += Tile::kTapBytes;
    }
  }

  // The whole block copies the weights of as many steps as fit, from `step` on, whose first tap is
  // `first_tap`. Returns how many taps that was.
  __device__ __forceinline__ int fill_panel(Step step, int first_tap) const {
    int bytes = panel_holds_all ? panel_bytes : 0;
    for (; step.pass < pass_count && bytes + bytes_of(step) <= panel_bytes; step = after(step)) {
      bytes += bytes_of(step);
    }
    const char* source = packed + (blockIdx.x % slices * slice_taps + first_tap) * Tile::kTapBytes;
    __syncthreads();  // every warp is done with the old weights
#pragma unroll 4
    for (int byte = 16 * threadIdx.x; byte < bytes; byte += 16 * kConvolutionThreads) {
      ptx::copy_async<16>(kPanel + byte, source + byte, false);
    }
    ptx::wait_for_copies();
    __syncthreads();  // every warp sees the new weights
    return bytes / Tile::kTapBytes;
  }
};

template <typename C>
__global__ void __launch_bounds__(kPackThreads) pack_kernel(const __grid_constant__ C convolution) {
  convolution.pack_tap();
}

// Packs the weights into `workspace`, then runs `kernel`, whose parameters hold a planned
// `convolution`.
template <typename Parameters>
void launch_convolution(const Device& device, void (*kernel)(Parameters), Parameters p,
                        void* workspace) {
  auto& convolution = p.convolution;
  convolution.packed = static_cast<char*>(workspace);
  device.launch(pack_kernel<decltype(p.convolution)>, convolution.slices * convolution.slice_taps,
                kPackThreads, 0, convolution);
  device.launch(kernel, convolution.blocks(), kConvolutionThreads, convolution.shared_bytes(), p);
}

}  // namespace hmlgsn::cuda
