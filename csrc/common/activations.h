// tanh and sigmoid on vectors. float32 is within a few units in the last place and keeps NaN;
// float64 calls libm.
#pragma once

#include <cmath>

#include "common/simd.h"

namespace hmlgsn::HMLGSN_ISA {

// To -limit..limit. NaN stays: a comparison with it is false, and x86 then takes the second
// operand.
HMLGSN_INLINE Vector<float> clamp(Vector<float> x, float limit) {
  const Vector<float> high = broadcast(limit), low = -high;
#if defined(__AVX2__) && !defined(__AVX512F__) && !defined(HMLGSN_WIDE_VECTORS)
  return __builtin_ia32_maxps256(low, __builtin_ia32_minps256(high, x));  // GCC would blend
#else
  x = high < x ? high : x;
  return low > x ? low : x;
#endif
}

// exp(x) = power * (1 + rest). In this form exp(x) - 1 keeps its accuracy near 0.
struct Exponential {
  static constexpr float kLimit = 80;
  Vector<float> power, rest;

  HMLGSN_INLINE explicit Exponential(Vector<float> x) {
    x = clamp(x, kLimit);
    // Adding 1.5 * 2^23 rounds to an integer, left in the low bits with the exponent's bias.
    constexpr float kRounder = 12582912.0f + 127.0f;
    const Vector<float> rounded = x * 1.44269504f + kRounder;
    // The error of this ln 2 grows with x, but tanh and sigmoid flatten faster.
    const Vector<float> r = x - (rounded - kRounder) * 0.693147181f, r2 = r * r;
    // Taylor to r^7, paired to shorten the chain of dependent operations.
    const Vector<float> high = r * (1.0f / 5040) + 1.0f / 720,
                        middle = r * (1.0f / 120) + 1.0f / 24;
    rest = ((high * r2 + middle) * r2 + (r * (1.0f / 6) + 0.5f)) * r2 + r;
    power = (Vector<float>)((Vector<uint32_t>)rounded << 23);
  }

  HMLGSN_INLINE Vector<float> plus(float value) const { return power * rest + (power + value); }
};

HMLGSN_INLINE Vector<float> tanh(Vector<float> x) {
  const Vector<float> less_one = Exponential(x + x).plus(-1);
  return less_one / (less_one + 2.0f);
}

// It must reach 0, or a huge input would get a gradient through a gate that it has closed.
HMLGSN_INLINE Vector<float> sigmoid(Vector<float> x) {
  return x < -Exponential::kLimit ? Vector<float>{} : 1.0f / Exponential(-x).plus(1);
}

inline Vector<double> tanh(Vector<double> x) {
  for (int lane = 0; lane < kLanes<double>; ++lane) x[lane] = std::tanh(x[lane]);
  return x;
}

inline Vector<double> sigmoid(Vector<double> x) {
  for (int lane = 0; lane < kLanes<double>; ++lane) x[lane] = 1 / (1 + std::exp(-x[lane]));
  return x;
}

// Where `candidate` replaces `best` in torch's max: it is larger, or it is the first NaN.
template <class V>
HMLGSN_INLINE auto beats(V candidate, V best) {
  return ~(candidate <= best) & (best == best);
}

}  // namespace hmlgsn::HMLGSN_ISA
