// Toom-Cook's transforms, on vectors. A block of words and a piece of a filter are polynomials, and
// their convolution is their product. With n coefficients it is fixed by its values at the first n
// of the points 0, infinity, 1, -1, 2, -2, 1/2 and -1/2, and each value is one multiplication.
// The value at infinity is the last coefficient.
#pragma once

#include "common/simd.h"

namespace hmlgsn::HMLGSN_ISA {

// Ten points would take width 7 whole, but with four times the rounding error.
constexpr int kPoints = 8, kBlockWords = 4, kMostTaps = kPoints - kBlockWords + 1;

struct Coefficients {
  long double of[kPoints][kPoints] = {};
};

// [point, coefficient]
constexpr Coefficients evaluation(int coefficients) {
  constexpr long double kAt[kPoints] = {0, 0, 1, -1, 2, -2, 0.5, -0.5};
  Coefficients matrix;
  for (int point = 0; point < kPoints; ++point) {
    long double power = 1;
    for (int i = 0; i < coefficients; ++i, power *= kAt[point]) {
      matrix.of[point][i] = point == 1 && coefficients > 1 ? i == coefficients - 1 : power;
    }
  }
  return matrix;
}

// The same, but each pair of points a and -a has the even terms at a, then the odd ones. Their sum
// and difference are the pair's values, for half the multiplications.
constexpr Coefficients even_and_odd(int coefficients) {
  Coefficients matrix = evaluation(coefficients);
  for (int point = 2; point < kPoints; point += 2) {
    for (int i = 0; i < coefficients; ++i) {
      matrix.of[point + 1][i] = matrix.of[point][i];
      matrix.of[point + 1 - i % 2][i] = 0;
    }
  }
  return matrix;
}

// [coefficient, point]: the inverse of `evaluation`, by Gauss-Jordan elimination.
constexpr Coefficients interpolation(int count) {
  auto size = [](long double value) { return value < 0 ? -value : value; };
  Coefficients left = evaluation(count), right, inverse;
  for (int i = 0; i < count; ++i) right.of[i][i] = 1;
  int pivots[kPoints] = {};
  bool used[kPoints] = {};
  for (int column = 0; column < count; ++column) {
    int& pivot = pivots[column];
    while (used[pivot] || size(left.of[pivot][column]) < 1e-9) ++pivot;
    used[pivot] = true;
    for (int row = 0; row < count; ++row) {
      const long double times = row == pivot ? 0 : left.of[row][column] / left.of[pivot][column];
      for (int i = 0; i < count; ++i) {
        left.of[row][i] -= times * left.of[pivot][i];
        right.of[row][i] -= times * right.of[pivot][i];
      }
    }
  }
  for (int row = 0; row < count; ++row) {
    for (int i = 0; i < count; ++i) {
      const long double value = right.of[pivots[row]][i] / left.of[pivots[row]][row];
      inverse.of[row][i] = size(value) < 1e-9 ? 0 : value;
    }
  }
  return inverse;
}

template <int Count>
inline constexpr Coefficients kEvenAndOdd = even_and_odd(Count);
template <int Count>
inline constexpr Coefficients kInterpolation = interpolation(Count);

// Entry `Row` of matrix . in, or of its transpose's. Zeros and ones cost nothing.
template <const Coefficients& M, bool Transposed, int Row, int Count, class T>
HMLGSN_INLINE Vector<T> combination(const Vector<T>* in) {
  constexpr T kScale = Transposed ? M.of[Count - 1][Row] : M.of[Row][Count - 1];
  if constexpr (Count == 1) {
    return kScale == 0 ? -Vector<T>{} : in[0] * kScale;  // adding -0 changes nothing
  } else if constexpr (kScale == 0) {
    return combination<M, Transposed, Row, Count - 1, T>(in);
  } else {
    return combination<M, Transposed, Row, Count - 1, T>(in) + in[Count - 1] * kScale;
  }
}

template <const Coefficients& M, bool Transposed, int Outputs, int Inputs, class T>
HMLGSN_INLINE void transform(const Vector<T>* in, Vector<T>* out) {
  if constexpr (Outputs > 1) transform<M, Transposed, Outputs - 1, Inputs, T>(in, out);
  out[Outputs - 1] = combination<M, Transposed, Outputs - 1, Inputs, T>(in);
}

// Each pair's sum and difference, for the first `Points`. It is its own transpose.
template <int Points, class V>
HMLGSN_INLINE void butterflies(const V* in, V* out) {
  HMLGSN_UNROLL
  for (int p = 0; p < Points; ++p)
    out[p] = p < 2 ? in[p] : p % 2 ? in[p - 1] - in[p] : in[p] + in[p + 1];
}

template <int Count, int Points, class T>
HMLGSN_INLINE void evaluate(const Vector<T>* coefficients, Vector<T>* values) {
  Vector<T> parts[kPoints];
  transform<kEvenAndOdd<Count>, false, kPoints, Count, T>(coefficients, parts);
  butterflies<Points>(parts, values);
}

template <int Count, class T>
HMLGSN_INLINE void interpolate(const Vector<T>* values, Vector<T>* coefficients) {
  transform<kInterpolation<Count>, false, Count, Count, T>(values, coefficients);
}

// The backward pass of each is its transpose.
template <int Count, int Points, class T>
HMLGSN_INLINE void evaluate_backward(const Vector<T>* grad_values, Vector<T>* grad_coefficients) {
  constexpr int kPaired = Points > 2 ? Points + Points % 2 : Points;
  Vector<T> given[kPoints] = {}, parts[kPaired];
  HMLGSN_UNROLL
  for (int p = 0; p < Points; ++p) given[p] = grad_values[p];
  butterflies<kPaired>(given, parts);
  transform<kEvenAndOdd<Count>, true, Count, kPaired, T>(parts, grad_coefficients);
}

template <int Count, class T>
HMLGSN_INLINE void interpolate_backward(const Vector<T>* grad_coefficients,
                                        Vector<T>* grad_values) {
  transform<kInterpolation<Count>, true, Count, Count, T>(grad_coefficients, grad_values);
}

}  // namespace hmlgsn::HMLGSN_ISA
