// tanh and sigmoid on vectors. They are within a few units in the last place, and keep NaN.
#pragma once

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
template <class V>
struct Exponential {
  using T = std::decay_t<decltype(V{}[0])>;
  static constexpr T kLimit = sizeof(T) == 4 ? 80 : 700;
  V power, rest;

  HMLGSN_INLINE explicit Exponential(Vector<float> x) {
    x = clamp(x, kLimit);
    // Adding 1.5 * 2^23 rounds to an integer, left in the low bits with the exponent's bias.
    constexpr float kRounder = 12582912.0f + 127.0f;
    const V rounded = x * 1.44269504f + kRounder;
    // The error of this ln 2 grows with x, but tanh and sigmoid flatten faster.
    const V r = x - (rounded - kRounder) * 0.693147181f, r2 = r * r;
    // Taylor to r^7, paired to shorten the chain of dependent operations.
    const V high = r * (1.0f / 5040) + 1.0f / 720, middle = r * (1.0f / 120) + 1.0f / 24;
    rest = ((high * r2 + middle) * r2 + (r * (1.0f / 6) + 0.5f)) * r2 + r;
    power = (V)((Vector<uint32_t>)rounded << 23);
  }

  // The same with ln 2 in two parts, and Taylor to r^13.
  HMLGSN_INLINE explicit Exponential(Vector<double> x) {
    x = x > kLimit ? broadcast(kLimit) : x < -kLimit ? broadcast(-kLimit) : x;
    constexpr double kRounder = 0x1.8p52 + 1023;
    const V rounded = x * 0x1.71547652b82fep0 + kRounder, whole = rounded - kRounder;
    const V r = (x - whole * 0x1.62e42feep-1) - whole * 0x1.a39ef35793c76p-33;
    V series = {};
    double factorial = 6227020800;
    HMLGSN_UNROLL
    for (int n = 13; n >= 2; factorial /= n--) series = series * r + 1 / factorial;
    rest = series * r * r + r;
    power = (V)((Vector<uint64_t>)rounded << 52);
  }

  HMLGSN_INLINE V plus(T value) const { return power * rest + (power + value); }
};

template <class V>
HMLGSN_INLINE V tanh(V x) {
  const V less_one = Exponential<V>(x + x).plus(-1);
  return less_one / (less_one + 2);
}

// It must reach 0, or a huge input would get a gradient through a gate that it has closed.
template <class V>
HMLGSN_INLINE V sigmoid(V x) {
  return x < -Exponential<V>::kLimit ? V{} : 1 / Exponential<V>(-x).plus(1);
}

// Where `candidate` replaces `best` in torch's max: it is larger, or it is the first NaN.
template <class V>
HMLGSN_INLINE auto beats(V candidate, V best) {
  return ~(candidate <= best) & (best == best);
}

}  // namespace hmlgsn::HMLGSN_ISA
