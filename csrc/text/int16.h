// The folded network's arithmetic in int16. Qn is a number times 2^n.
//
//   states, local features  Q14
//   a gate's sums           Qq, with q chosen for each gate from its weights
//   its weights             Q(q + 2), so a result is the upper half of a 32-bit sum
//   taps, residual          scaled to fill int16, with a float32 scale in each row
//
// States and local features are within 1, so the weights' L1 norm bounds what they add to a gate.
// q leaves room for that and for the range in which tanh still moves. So no sum overflows, and a
// token's own part, which nothing bounds, saturates only where the gate is saturated anyway.
#pragma once

#include <array>
#include <cmath>
#include <optional>

#include "common/activations.h"
#include "common/int16_vectors.h"
#include "text/api.h"
#include "text/matrix.h"

namespace hmlgsn::HMLGSN_ISA {

class Int16 {
 public:
  using Value = int16_t;
  using Sum = int32_t;
  static constexpr bool kScaledRows = true;
  static constexpr float kOne = 1 << 14;

  // Nothing if some gate would be left with too few fractional bits.
  static std::optional<Int16> fitting(const Shape& shape, const Weights& weights) {
    Int16 formats;
    for (int gate = 0; gate < kGates; ++gate) {
      const double range = range_of(shape, weights, gate);
      int& bits = formats.bits_[gate] = kMostBits;
      while (bits >= kFewestBits && !(std::ldexp(range, bits) < INT16_MAX)) --bits;
      if (bits < kFewestBits) return {};
    }
    return formats;
  }

  static int16_t weight(float value) { return std::lrint(4 * value); }
  // With the half that rounds the result.
  static int32_t bias(float value) { return std::lrint(65536.0 * value) + 32768; }

  static HMLGSN_INLINE Ints multiply_add(Ints sums, const int16_t* values, Shorts weights) {
    int32_t pair;
    std::memcpy(&pair, values, sizeof(pair));
    return add_pair_products(sums, (Shorts)broadcast(pair), weights);
  }

  static HMLGSN_INLINE Shorts result(Ints even, Ints odd) {
    return (Shorts)((Vector<uint32_t>)even >> 16 | ((Vector<uint32_t>)odd & 0xffff0000));
  }

  static HMLGSN_INLINE Vector<float> load_floats(const int16_t* from) {
    return __builtin_convertvector(load_widened(from), Vector<float>);
  }

  // Saturates. Adding 1.5 * 2^23 leaves the nearest integer in the low bits.
  static HMLGSN_INLINE void store_floats(int16_t* to, Vector<float> values) {
    using Half = VectorOf<int16_t, kVectorBytes / 2>::Type;
    store(to, __builtin_convertvector((Ints)(clamp(values, INT16_MAX) + 12582912.0f), Half));
  }

  float gate_scale(int gate) const { return kGateFactors[gate] * (1 << bits_[gate]); }

  static constexpr float kLocalScale = 1 << 12;
  HMLGSN_INLINE Shorts local_features(Shorts sums) const { return tanh(sums, 12) >> 1; }

  // In Q15.
  HMLGSN_INLINE Shorts gate(int gate, Shorts own, Shorts local, Shorts term) const {
    return (tanh(saturating_add(own, local + term), bits_[gate]) >> 1) + (1 << 14);
  }

  HMLGSN_INLINE Shorts next_state(Shorts state, Shorts reset, Shorts taken, Shorts own,
                                  Shorts local, Shorts term) const {
    const Shorts sum = saturating_add(own, local + times_fraction(reset, term));
    return state + times_fraction(taken, (tanh(sum, bits_[2]) >> 1) - state);
  }

 private:
  static constexpr int kMostBits = 12, kFewestBits = 8;
  static constexpr int kFlat = 6;  // tanh is 1 from here on, in Q15
  // sigmoid(x) = (1 + tanh(x / 2)) / 2. The update gate is negated, to give the share of the new
  // state that is taken: that can be exactly 0, and Q15 has no 1.
  static constexpr float kGateFactors[kGates] = {0.5f, -0.5f, 1};

  // What a gate's sums, and four times its weights, must be able to hold.
  static double range_of(const Shape& shape, const Weights& weights, int gate) {
    const int64_t h = shape.hidden, inputs = shape.features + shape.groups;
    const double factor = std::abs(kGateFactors[gate]);
    const double rounding = std::ldexp(h + shape.groups + 16, -kFewestBits - 3);
    double range = 0;
    for (const Weights::Gru& gru : weights.gru) {
      for (int64_t row = gate * h; row < (gate + 1) * h; ++row) {
        double norm = std::abs(gru.bias_hh[row]);
        for (int64_t i = -shape.groups; i < h; ++i) {
          const double size =
              std::abs(i < 0 ? gru.weight_ih[(row + 1) * inputs + i] : gru.weight_hh[row * h + i]);
          norm += size;
          range = std::max(range, 4 * factor * size);
        }
        if (!std::isfinite(norm)) return INFINITY;
        range = std::max(range, factor * norm + rounding + kFlat);
      }
    }
    return range;
  }

  // tanh is a cubic on each of eight segments: four halves up to 2, then four of length 1. Each
  // passes through tanh at 0, 1/4, 3/4 and 1 of its segment, which are Chebyshev's points.
  Int16() {
    for (int lane = 0; lane < kLanes<int16_t>; ++lane) {
      const int segment = lane % 8;
      const auto at = [&](double t) {
        return 32768 * std::tanh(segment < 4 ? (segment + t) / 2 : segment - 2 + t);
      };
      const double start = at(0), a = at(0.25) - start, b = at(0.75) - start, c = at(1) - start;
      const double powers[] = {start, 8 * a - 8 * b / 3 + c, (-56 * a + 40 * b - 16 * c) / 3,
                               (32 * a - 32 * b + 16 * c) / 3};
      for (int power = 0; power < 4; ++power) cubics_[power][lane] = std::lrint(powers[power]);
    }
  }

  // From Q`bits` to Q15, within 2e-4.
  HMLGSN_INLINE Shorts tanh(Shorts x, int bits) const {
    using Unsigned = Vector<uint16_t>;
    const auto smaller = [](Unsigned a, Unsigned b) HMLGSN_INLINE_LAMBDA { return a < b ? a : b; };
    const Shorts sign = x >> 15;
    const Unsigned size = (Unsigned)(x ^ sign) - (Unsigned)sign;
    const Unsigned q12 = smaller(size, broadcast<uint16_t>((kFlat << bits) - 1)) << (12 - bits);
    const Unsigned place = smaller(q12, (q12 >> 1) + (1 << 12));  // the segment, in Q11
    const Shorts segment = (Shorts)(place >> 11), t = (Shorts)(place << 4) & INT16_MAX;
    Shorts value = look_up(cubics_[3], segment);
    HMLGSN_UNROLL
    for (int power = 2; power >= 0; --power) {
      value = saturating_add(times_fraction(value, t), look_up(cubics_[power], segment));
    }
    return (value ^ sign) - sign;
  }

  Shorts cubics_[4] = {};
  std::array<int, kGates> bits_ = {};
};

}  // namespace hmlgsn::HMLGSN_ISA
