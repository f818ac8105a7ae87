// Inputs as int16. Those that share a scale get an L2 norm of at most 46,340, the root of 2^31.
#pragma once

#include <cfloat>
#include <cmath>

#include "cpu/gemm/gemm.h"

namespace hmlgsn::HMLGSN_ISA {

// What a whole number's 1 stands for, among `count` values. Such values stand as zeros if it is not
// positive: it is NaN if one of them is, which all their sums then are too, and 0 if they have no
// finite norm, and must be multiplied as floats.
template <class V>
HMLGSN_INLINE V unit_of(V square, V norm, V most, int64_t count) {
  // Tiny values' squares underflow. Rounding may add half a unit to each value.
  const float root = std::sqrt(float(count));
  const V bound = most < 1e-15f ? most * root : norm;
  const V unit = larger(larger(most / 32766, bound / (46300 - root / 2)), V{} + FLT_MIN);
  return square <= FLT_MAX ? unit : square != square ? square : V{};
}

// The nearest integers are in the low 16 bits.
HMLGSN_INLINE Ints rounded(Vector<float> values, Vector<float> scales) {
  return (Ints)(values * scales + 12582912.0f);  // 1.5 * 2^23
}

struct IntegerRow {
  const int16_t* in;
  float scale;
  const float* start;
  float* out;
};

// Rows that have a `start`. `skipped` zeros go before each, to line it up with the pairs.
class QuantisedRows {
 public:
  QuantisedRows(const Row<float>* given, int64_t count, int64_t depth, int64_t skipped,
                const float* balance)
      : stride_(odd_lines<int16_t>(depth + kLine<int16_t>)),
        values_(count * stride_),
        rows_(count) {
    if (balance) {
      fill(given, count, depth, skipped, [=](Lanes at, const float* row) HMLGSN_INLINE_LAMBDA {
        return at.of(row) * at.of(balance);
      });
    } else {
      fill(given, count, depth, skipped,
           [](Lanes at, const float* row) HMLGSN_INLINE_LAMBDA { return at.of(row); });
    }
  }

  const IntegerRow* rows() const { return rows_.data(); }
  bool is_left_out(int64_t row) const { return rows_[row].scale == 0; }

 private:
  static constexpr int kTogether = kLanes<float>;

  // A vector's worth of rows at a time: their scales are then found together, and they are still in
  // L1 for the second pass.
  template <class Read>
  void fill(const Row<float>* given, int64_t count, int64_t depth, int64_t skipped,
            const Read read) {
    for (int64_t first = 0; first < count; first += kTogether) {
      const int64_t some = std::min<int64_t>(kTogether, count - first);
      const Vector<float> units = units_of(given + first, some, depth, read), scales = 1 / units;
      for (int64_t i = 0, r = first; i < some; ++i, ++r) {
        if (r + kTogether < count) prefetch(given[r + kTogether].in, depth);
        rows_[r] = {&values_[r * stride_], units[i], given[r].start, given[r].out};
        int16_t* const to = &values_[r * stride_] + skipped;
        to[-skipped] = 0;
        if (units[i] > 0) {
          const Vector<float> scale = broadcast(scales[i]);
          for_each_vector<float>(depth, [=, in = given[r].in](Lanes at) HMLGSN_INLINE_LAMBDA {
            using Half = VectorOf<int16_t, kVectorBytes / 2>::Type;
            store(to + at.first, __builtin_convertvector(rounded(read(at, in), scale), Half));
          });
        } else {
          std::fill_n(to, depth, 0);
        }
        to[depth] = 0;
      }
    }
  }

  template <class Read>
  static HMLGSN_INLINE Vector<float> units_of(const Row<float>* given, int64_t count, int64_t depth,
                                              const Read read) {
    constexpr int kPart = kPartLanes<float>;
    float square[kTogether] = {}, most[kTogether] = {};
    for (int64_t first = 0; first < count; first += kPart) {
      Vector<float> squares[kPart] = {}, largest[kPart] = {};
      with_constant<kPart>(count - first, [&](auto kRows) HMLGSN_INLINE_LAMBDA {
        for_each_vector<float>(depth, [&](Lanes at) HMLGSN_INLINE_LAMBDA {
          HMLGSN_UNROLL
          for (int r = 0; r < kRows.value; ++r) {
            const Vector<float> values = read(at, given[first + r].in);
            squares[r] += values * values;
            largest[r] = larger(largest[r], magnitude(values));
          }
        });
      });
      store(square + first, reduce_each(squares, [](auto a, auto b) { return a + b; }));
      store(most + first, reduce_each(largest, [](auto a, auto b) { return larger(a, b); }));
    }
    return unit_of(load(square), square_root(load(square)), load(most), depth);
  }

  const int64_t stride_;
  const Buffer<int16_t> values_;
  const Buffer<IntegerRow> rows_;
};

}  // namespace hmlgsn::HMLGSN_ISA
