// Vectors of the instruction set being compiled for, on GCC and Clang's vector types.
#pragma once

#include <cstdint>
#include <cstring>

#define HMLGSN_INLINE inline __attribute__((always_inline))
#define HMLGSN_UNROLL _Pragma("GCC unroll 32")
#ifdef __clang__
#define HMLGSN_INDEPENDENT_ITERATIONS _Pragma("clang loop vectorize(assume_safety)")
#else
#define HMLGSN_INDEPENDENT_ITERATIONS _Pragma("GCC ivdep")
#endif

namespace hmlgsn::HMLGSN_ISA {

// Tests define HMLGSN_WIDE_VECTORS to run AVX-512's tiling on machines without it.
#if defined(__AVX512F__) || defined(HMLGSN_WIDE_VECTORS)
constexpr int kVectorBytes = 64, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32, kRegisters = 16;
#elif defined(__aarch64__)
constexpr int kVectorBytes = 16, kRegisters = 32;
#else
constexpr int kVectorBytes = 16, kRegisters = 16;
#endif

template <class T, int Bytes = kVectorBytes>
struct VectorOf {
  typedef T Type __attribute__((vector_size(Bytes)));
  typedef T Unaligned __attribute__((vector_size(Bytes), aligned(alignof(T)), may_alias));
};
template <class T>
using Vector = typename VectorOf<T>::Type;

template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);

// A line is the unit of packed data: one cache line, whatever the vector width.
constexpr int kLineBytes = 64;
constexpr int kVectorsPerLine = kLineBytes / kVectorBytes;
template <class T>
constexpr int kLine = kLineBytes / sizeof(T);

constexpr int64_t ceil_div(int64_t count, int64_t step) { return (count + step - 1) / step; }

template <class T>
constexpr int64_t whole_lines(int64_t count) {
  return ceil_div(count, kLine<T>) * kLine<T>;
}

template <int Bytes = kVectorBytes, class T>
HMLGSN_INLINE typename VectorOf<T, Bytes>::Type load(const T* from) {
  return *reinterpret_cast<const typename VectorOf<T, Bytes>::Unaligned*>(from);
}

template <class T, class V>
HMLGSN_INLINE void store(T* to, V values) {
  *reinterpret_cast<typename VectorOf<T, sizeof(V)>::Unaligned*>(to) = values;
}

template <class T>
HMLGSN_INLINE Vector<T> broadcast(T value) {
  return value - Vector<T>{};  // unlike adding zero, this is exact for -0 and so costs nothing
}

// Stores the first `count` lanes, or all of them if there are fewer.
template <class T, class V>
HMLGSN_INLINE void store_up_to(T* to, V values, int64_t count) {
  if (count * sizeof(T) >= sizeof(V)) return store(to, values);
  std::memcpy(to, &values, count * sizeof(T));
}

// `count` is a whole number of vectors.
template <class T>
bool all_finite(const T* values, int64_t count) {
  decltype(Vector<T>{} != 0) found = {};
  for (int64_t i = 0; i < count; i += kLanes<T>) found |= load(values + i) * T{0} != 0;
  for (int lane = 0; lane < kLanes<T>; ++lane) {
    if (found[lane]) return false;
  }
  return true;
}

template <class T>
HMLGSN_INLINE void copy_strided(const T* from, int64_t step, int64_t count, T* to) {
  if (step == 1) {
    if (count > 0) std::memcpy(to, from, count * sizeof(T));
  } else {
    for (int64_t i = 0; i < count; ++i) to[i] = from[i * step];
  }
}

template <class T>
HMLGSN_INLINE void add_strided(const T* from, int64_t step, int64_t count, T* __restrict to) {
  for (int64_t i = 0; i < count; ++i) to[i] += from[i * step];
}

}  // namespace hmlgsn::HMLGSN_ISA
