// A stretch in int16: [pair of channels, row, column, 2]. Each position has its own scale over a
// block of channels, so no value is rounded for the sake of another window's.
#pragma once

#include <vector>

#include "cpu/conv1d/stretch.h"
#include "cpu/gemm/integer.h"

namespace hmlgsn::HMLGSN_ISA {

class QuantisedStretch {
 public:
  // A block of channels at one position, which has no finite norm and stands as zeros.
  struct LeftOut {
    int64_t first_channel, row, column;
  };

  QuantisedStretch(const StretchRows<float>& floats, int64_t channels, int64_t rows,
                   const float* balance)
      : rows_(rows),
        row_size_(floats.row_size),
        pairs_(ceil_div(channels, 2) * rows * row_size_),
        scales_(ceil_div(channels, kScaledChannels) * rows * row_size_) {
    for (int64_t first = 0; first < channels; first += kScaledChannels) {
      const int64_t count = std::min(kScaledChannels, channels - first);
      for (int64_t row = 0; row < rows; ++row) {
        for (int64_t column = 0, vectors; column < floats.used; column += vectors * kLanes<float>) {
          vectors = next_share((floats.used - column) / kLanes<float>, kTogether);
          with_constant<kTogether>(vectors, [&](auto kVectors) HMLGSN_INLINE_LAMBDA {
            quantise<kVectors.value>(floats.row(first, row) + column, count, balance + first,
                                     {first, row, column});
          });
        }
      }
    }
  }

  int32_t* pairs(int64_t channel) const { return &pairs_[channel / 2 * rows_ * row_size_]; }
  float* scales(int64_t channel) const {
    return &scales_[channel / kScaledChannels * rows_ * row_size_];
  }

  std::vector<LeftOut> left_out;

 private:
  static constexpr int kTogether = 4;  // independent sums, which hide each one's latency

  template <int Vectors>
  __attribute__((noinline)) void quantise(const float* from, int64_t channels, const float* balance,
                                          LeftOut place) {
    constexpr int kStep = kLanes<float>;
    const int64_t step = rows_ * row_size_, at = place.row * row_size_ + place.column;
    Vector<float> squares[Vectors] = {}, largest[Vectors] = {}, inverse[Vectors];
    for (int64_t c = 0; c < channels; ++c) {
      HMLGSN_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        const Vector<float> values = load(from + c * step + v * kStep) * balance[c];
        squares[v] += values * values;
        largest[v] = larger(largest[v], magnitude(values));
      }
    }
    Mask<float> is_kept[Vectors];
    HMLGSN_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      const Vector<float> unit = unit_of(squares[v], square_root(squares[v]), largest[v], channels);
      store(scales(place.first_channel) + at + v * kStep, unit);
      inverse[v] = 1 / unit, is_kept[v] = unit > 0;
      if (any(unit == 0)) note_left_out(unit, place, v * kStep);
    }
    int32_t* to = pairs(place.first_channel) + at;
    for (int64_t c = 0; c < channels; c += 2, from += 2 * step, to += step) {
      // An odd last channel is paired with itself, times zero.
      const bool is_alone = c + 1 == channels;
      const float* const next = is_alone ? from : from + step;
      const float first = balance[c], second = is_alone ? 0 : balance[c + 1];
      HMLGSN_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        const Ints low = rounded(load(from + v * kStep) * first, inverse[v]);
        const auto high = (Vector<uint32_t>)rounded(load(next + v * kStep) * second, inverse[v]);
        store(to + v * kStep, ((low & 0xffff) | (Ints)(high << 16)) & is_kept[v]);
      }
    }
  }

  void note_left_out(Vector<float> units, LeftOut place, int64_t offset) {
    for (int lane = 0; lane < kLanes<float>; ++lane) {
      if (units[lane] != 0) continue;
      left_out.push_back({place.first_channel, place.row, place.column + offset + lane});
    }
  }

  const int64_t rows_, row_size_;
  const Buffer<int32_t> pairs_;
  const Buffer<float> scales_;
};

}  // namespace hmlgsn::HMLGSN_ISA
