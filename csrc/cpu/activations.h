// tanh and sigmoid on vectors. float32 is within a few units in the last place and keeps NaN;
// float64 calls libm.
#pragma once

#include <cmath>

#include "api.h"
#include "simd.h"

namespace hmlgsn::HMLGSN_ISA {

// exp(x) - 1 = 2^n expm1(r) + (2^n - 1), where x = n ln 2 + r. Exact near 0, unlike exp(x) - 1.
HMLGSN_INLINE Vector<float> expm1(Vector<float> x) {
  const Vector<float> limit = broadcast(80.0f);
  x = limit < x ? limit : x;  // a comparison with NaN is false, so NaN stays
  x = -limit > x ? -limit : x;
  // Adding 1.5 * 2^23 rounds to an integer, left in the low bits with the exponent's bias.
  constexpr float kRounder = 12582912.0f + 127.0f;
  const Vector<float> rounded = x * 1.44269504f + kRounder, n = rounded - kRounder;
  const Vector<float> r = x - n * 0.693359375f + n * 2.12194440e-4f;  // ln 2 in two parts
  const Vector<float> r2 = r * r;
  // Taylor to r^7, paired to shorten the chain of dependent operations.
  const Vector<float> high = r * (1.0f / 5040) + 1.0f / 720, middle = r * (1.0f / 120) + 1.0f / 24;
  const Vector<float> series = ((high * r2 + middle) * r2 + (r * (1.0f / 6) + 0.5f)) * r2 + r;
  const auto power = (Vector<float>)((Vector<uint32_t>)rounded << 23);
  return power * series + (power - 1.0f);
}

HMLGSN_INLINE Vector<float> tanh(Vector<float> x) {
  const Vector<float> e = expm1(x + x);
  return e / (e + 2.0f);
}

HMLGSN_INLINE Vector<float> sigmoid(Vector<float> x) { return 1.0f / (expm1(-x) + 2.0f); }

inline Vector<double> tanh(Vector<double> x) {
  for (int lane = 0; lane < kLanes<double>; ++lane) x[lane] = std::tanh(x[lane]);
  return x;
}

inline Vector<double> sigmoid(Vector<double> x) {
  for (int lane = 0; lane < kLanes<double>; ++lane) x[lane] = 1 / (1 + std::exp(-x[lane]));
  return x;
}

template <class V>
HMLGSN_INLINE V activate(Activation activation, V x) {
  if (activation == Activation::kTanh) return tanh(x);
  if (activation == Activation::kRelu) return x < 0 ? V{} : x;
  return x;
}

// The gradient before the activation, from the gradient and the value after it.
template <class T>
HMLGSN_INLINE T through_activation(Activation activation, T grad, T out) {
  if (activation == Activation::kTanh) return grad * (1 - out * out);
  if (activation == Activation::kRelu) return out <= 0 ? 0 : grad;
  return grad;
}

// Where `candidate` replaces `best` in torch's max: it is larger, or it is the first NaN.
template <class V>
HMLGSN_INLINE auto beats(V candidate, V best) {
  return ~(candidate <= best) & (best == best);
}

}  // namespace hmlgsn::HMLGSN_ISA
