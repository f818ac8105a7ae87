// The GEMM's tile with time in the lanes: a few filters' weights are broadcast, and the input is
// read at each tap's offset. In int16 each tap's sum is exact, and is scaled and added in float32.
#pragma once

#include "cpu/gemm/gemm.h"

namespace hmlgsn::HMLGSN_ISA {

// Where a tap's weights and input lie, from those of the first channel.
struct TapOffsets {
  int64_t weights, input;
};

// One block of channels, for a few filters of one panel. In int16 a "channel" is a pair of them.
template <class Format, class T>
struct TimeTile {
  using Lane = typename Format::Lane;

  const TapOffsets *taps, *end_of_taps;
  int64_t channels;
  const Lane* weights;
  int64_t weight_step;  // from one channel to the next
  const Lane* input;
  int64_t input_step;
  const T *input_scales, *filter_scales;  // only in int16
  const T* bias;                          // null to add to `out`
  T* out;
  int64_t out_stride, columns;
};

template <int Rows, int Vectors, class Format, class T>
HMLGSN_INLINE void write_sums(const TimeTile<Format, T>& work,
                              const Vector<T> (&sums)[Rows][Vectors]) {
  asm("" : : : "memory");  // or GCC finds every address before the loops, and spills sums for them
  auto write = [&](int64_t columns, const auto& start_at) HMLGSN_INLINE_LAMBDA {
    const int64_t out_stride = work.out_stride;
    const T* const scales = work.filter_scales;
    T* out = work.out;
    HMLGSN_UNROLL
    for (int r = 0; r < Rows; ++r, out += out_stride) {
      HMLGSN_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        const bool whole = v < Vectors - kVectorsPerLine;
        const Lanes at{v * kLanes<T>, whole ? kLanes<T> : columns - v * kLanes<T>};
        const Vector<T> start = start_at(r, at, out);
        at.set(out, Format::kIsInteger ? start + sums[r][v] * scales[r] : start + sums[r][v]);
      }
    }
  };
  if (const T* const bias = work.bias) {
    write(work.columns, [=](int r, Lanes, T*) HMLGSN_INLINE_LAMBDA { return broadcast(bias[r]); });
  } else {
    write(work.columns, [](int, Lanes at, T* out) HMLGSN_INLINE_LAMBDA { return at.of(out); });
  }
}

template <int Rows, int Lines, class Format, class T>
__attribute__((noinline)) void time_microkernel(const TimeTile<Format, T>& work) {
  using Lane = typename Format::Lane;
  constexpr int kVectors = Lines * kVectorsPerLine;
  // The far end of the loop needs these, and has nothing to do while it waits.
  const T* row = work.out;
  HMLGSN_UNROLL
  for (int r = 0; r < Rows; ++r, row += work.out_stride) {
    HMLGSN_UNROLL
    for (int line = 0; line < Lines; ++line) __builtin_prefetch(row + line * kLine<T>, 1);
  }
  auto add_tap = [&](auto& tile, const TapOffsets& tap) HMLGSN_INLINE_LAMBDA {
    const Lane *weights = work.weights + tap.weights, *input = work.input + tap.input;
    const int64_t weight_step = work.weight_step, input_step = work.input_step;
    int64_t left = work.channels;
    do {
      tile.add_products([&](int r) HMLGSN_INLINE_LAMBDA { return lane_at<Lane>(weights + r); },
                        [&](int v) HMLGSN_INLINE_LAMBDA { return load(input + v * kLanes<T>); });
      weights += weight_step, input += input_step;
    } while (--left);
  };

  if constexpr (Format::kIsInteger) {
    Vector<T> totals[Rows][kVectors];  // in memory, since the registers are for the exact sums
    const TapOffsets* tap = work.taps;
    auto add_exact = [&](auto kIsFirst) HMLGSN_INLINE_LAMBDA {
      RegisterTile<Format, Rows, kVectors> exact;
      add_tap(exact, *tap);
      HMLGSN_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const Vector<T> scales = load(work.input_scales + tap->input + v * kLanes<T>);
        HMLGSN_UNROLL
        for (int r = 0; r < Rows; ++r) {
          const Vector<T> sums = __builtin_convertvector(exact.sums[r][v], Vector<T>);
          totals[r][v] = kIsFirst ? sums * scales : totals[r][v] + sums * scales;
        }
      }
      asm("" : : "r"(totals) : "memory");
    };
    if (tap == work.end_of_taps) {
      std::memset(totals, 0, sizeof(totals));
    } else {
      add_exact(std::true_type());
      while (++tap != work.end_of_taps) add_exact(std::false_type());
    }
    write_sums(work, totals);
  } else {
    RegisterTile<Format, Rows, kVectors> tile;
    for (const TapOffsets* tap = work.taps; tap != work.end_of_taps; ++tap) add_tap(tile, *tap);
    write_sums(work, tile.sums);
  }
}

// Tiles have kMR rows, four or one, which is enough to cut up any number of filters.
constexpr int kFewRows = std::min(4, kMR);

// Runs `rows` filters of one panel, over the tile's columns, and moves `work` past them.
template <class Format, class T>
HMLGSN_INLINE void run_time_tiles(TimeTile<Format, T>& work, int64_t rows) {
  const int64_t lines = ceil_div(work.columns, kLine<T>);
  for (int64_t taken; rows > 0; rows -= taken) {
    taken = rows >= kMR ? kMR : rows >= kFewRows ? kFewRows : 1;
    if (taken == 1) {
      with_constant<kWidePanels>(lines, [&](auto kLines) HMLGSN_INLINE_LAMBDA {
        time_microkernel<1, kLines.value>(work);
      });
    } else {
      with_constant<kNRPanels>(lines, [&](auto kLines) HMLGSN_INLINE_LAMBDA {
        taken == kMR ? time_microkernel<kMR, kLines.value>(work)
                     : time_microkernel<kFewRows, kLines.value>(work);
      });
    }
    work.weights += taken, work.out += taken * work.out_stride;
    if (work.bias) work.bias += taken;
    if constexpr (Format::kIsInteger) work.filter_scales += taken;
  }
}

}  // namespace hmlgsn::HMLGSN_ISA
