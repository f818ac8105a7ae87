// Vectors of the instruction set being compiled for, on GCC and Clang's vector types.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "common/memory.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

#define HMLGSN_INLINE inline __attribute__((always_inline))
#define HMLGSN_UNROLL _Pragma("GCC unroll 32")
#define HMLGSN_INLINE_LAMBDA __attribute__((always_inline))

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
constexpr int kVectorsPerLine = kLineBytes / kVectorBytes;
template <class T>
constexpr int kLine = kLineBytes / sizeof(T);

template <class T>
constexpr int64_t whole_lines(int64_t count) {
  return ceil_div(count, kLine<T>) * kLine<T>;
}

// Rows this far apart spread over all the sets of a cache.
template <class T>
constexpr int64_t odd_lines(int64_t count) {
  return (ceil_div(count, kLine<T>) | 1) * kLine<T>;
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

// What comparing two vectors gives: integers of the same width, all ones where true.
template <class T>
using Mask = decltype(Vector<T>{} < Vector<T>{});

template <class M>
HMLGSN_INLINE bool any(M mask) {
#if defined(__AVX512F__)
  return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask);
#elif defined(__AVX2__)
  return !_mm256_testz_si256((__m256i)mask, (__m256i)mask);
#else
  const auto words = (Vector<uint64_t>)mask;
  uint64_t found = 0;
  for (int lane = 0; lane < kLanes<uint64_t>; ++lane) found |= words[lane];
  return found;
#endif
}

template <class V>
HMLGSN_INLINE V larger(V a, V b) {
  return a > b ? a : b;
}

template <class V>
HMLGSN_INLINE V magnitude(V values) {
  return larger(values, -values);
}

HMLGSN_INLINE Vector<float> square_root(Vector<float> values) {
#if defined(__AVX512F__)  // GCC 12 warns of its own header's unmasked form
  return _mm512_maskz_sqrt_ps(0xffff, values);
#elif defined(__AVX2__) && !defined(HMLGSN_WIDE_VECTORS)
  return _mm256_sqrt_ps(values);
#else
  for (int lane = 0; lane < kLanes<float>; ++lane) values[lane] = __builtin_sqrtf(values[lane]);
  return values;
#endif
}

// Joins the halves of a vector, and then those of the result, down to `Bytes`.
template <int Bytes, class V, class Join>
HMLGSN_INLINE auto folded(V values, Join join) {
  if constexpr (sizeof(V) == Bytes) {
    return values;
  } else {
    typename VectorOf<std::decay_t<decltype(values[0])>, sizeof(V) / 2>::Type halves[2];
    std::memcpy(halves, &values, sizeof(V));
    return folded<Bytes>(join(halves[0], halves[1]), join);
  }
}

template <class V, class Join>
HMLGSN_INLINE auto reduce_lanes(V values, Join join) {
  const auto pair = folded<2 * sizeof(values[0])>(values, join);
  return join(pair[0], pair[1]);
}

template <class V>
HMLGSN_INLINE auto sum_of_lanes(V values) {
  return reduce_lanes(values, [](auto a, auto b) HMLGSN_INLINE_LAMBDA { return a + b; });
}

template <class V>
HMLGSN_INLINE auto max_of_lanes(V values) {
  return reduce_lanes(values, [](auto a, auto b) HMLGSN_INLINE_LAMBDA { return larger(a, b); });
}

#if defined(__AVX2__) && !defined(__AVX512F__)
HMLGSN_INLINE __m256i first_bytes(int64_t count) {
  return (__m256i)(Vector<int32_t>{0, 4, 8, 12, 16, 20, 24, 28} < int32_t(count));
}
#endif

// The first `count` lanes, or all of them if there are fewer; the rest are zero, and are not read.
template <int Bytes = kVectorBytes, class T>
HMLGSN_INLINE typename VectorOf<T, Bytes>::Type load_up_to(const T* from, int64_t count) {
  using V = typename VectorOf<T, Bytes>::Type;
  if (count >= int64_t{Bytes / sizeof(T)}) return load<Bytes>(from);
  const int64_t bytes = std::max<int64_t>(count, 0) * sizeof(T);
#if defined(__AVX512F__) && !defined(HMLGSN_CHECKED)  // sanitisers do not see masked accesses
  if constexpr (Bytes == 64) return (V)_mm512_maskz_loadu_epi8((1ull << bytes) - 1, from);
  if constexpr (Bytes == 32) return (V)_mm256_maskz_loadu_epi8((1u << bytes) - 1, from);
  if constexpr (Bytes == 16) return (V)_mm_maskz_loadu_epi8((1u << bytes) - 1, from);
#elif defined(__AVX2__) && !defined(HMLGSN_CHECKED)
  if constexpr (Bytes == 32) return (V)_mm256_maskload_ps((const float*)from, first_bytes(bytes));
#endif
  V values = {};
  if (bytes > 0) std::memcpy(&values, from, bytes);
  return values;
}

template <class T, class V>
HMLGSN_INLINE void store_up_to(T* to, V values, int64_t count) {
  if (count >= int64_t{sizeof(V) / sizeof(T)}) return store(to, values);
  if (count <= 0) return;
  const int64_t bytes = count * sizeof(T);
#if defined(__AVX512F__) && !defined(HMLGSN_CHECKED)
  if constexpr (sizeof(V) == 64) {
    return _mm512_mask_storeu_ps(to, (1u << bytes / 4) - 1, (__m512)values);
  }
  if constexpr (sizeof(V) == 32) {
    return _mm256_mask_storeu_epi8(to, (1u << bytes) - 1, (__m256i)values);
  }
  if constexpr (sizeof(V) == 16)
    return _mm_mask_storeu_epi8(to, (1u << bytes) - 1, (__m128i)values);
#elif defined(__AVX2__) && !defined(HMLGSN_CHECKED)
  if constexpr (sizeof(V) == 32) {
    return _mm256_maskstore_ps((float*)to, first_bytes(bytes), (__m256)values);
  }
#endif
  std::memcpy(to, &values, bytes);
}

// One vector's place in rows of values. The last of a row may have fewer lanes.
struct Lanes {
  int64_t first, count;

  template <class T>
  HMLGSN_INLINE Vector<T> of(const T* row) const {
    return load_up_to(row + first, count);
  }
  template <class T>
  HMLGSN_INLINE void set(T* row, Vector<T> values) const {
    store_up_to(row + first, values, count);
  }
};

template <class T, class Body>
HMLGSN_INLINE void for_each_vector(int64_t count, const Body& body) {
  int64_t first = 0;
  for (; first + kLanes<T> <= count; first += kLanes<T>) body(Lanes{first, kLanes<T>});
  if (first < count) body(Lanes{first, count - first});
}

template <class T>
HMLGSN_INLINE void copy_row(const T* from, int64_t count, T* to) {
  for_each_vector<T>(count, [=](Lanes at) HMLGSN_INLINE_LAMBDA { at.set(to, at.of(from)); });
}

template <class T>
HMLGSN_INLINE void add_row(const T* from, int64_t count, T* to, T scale = 1) {
  for_each_vector<T>(
      count, [=](Lanes at) HMLGSN_INLINE_LAMBDA { at.set(to, at.of(to) + at.of(from) * scale); });
}

template <class T>
bool all_finite(const T* values, int64_t count) {
  Mask<T> found = {};
  for_each_vector<T>(count,
                     [&](Lanes at) HMLGSN_INLINE_LAMBDA { found |= at.of(values) * T{0} != 0; });
  return !any(found);
}

template <class T>
HMLGSN_INLINE void prefetch(const T* values, int64_t count) {
  for (int64_t i = 0; i < count; i += kLine<T>) __builtin_prefetch(values + i, 0, 2);
}

// Shuffles are cheapest within the 16-byte parts of a vector.
constexpr int kPartBytes = 16;
template <class T>
constexpr int kPartLanes = kPartBytes / sizeof(T);

// A vector whose parts lie `stride` apart.
template <class T>
HMLGSN_INLINE Vector<T> load_parts(const T* from, [[maybe_unused]] int64_t stride) {
#if defined(__AVX512F__)
  __m512 values = _mm512_castps128_ps512((__m128)load<16>(from));
  values = _mm512_insertf32x4(values, (__m128)load<16>(from + stride), 1);
  values = _mm512_insertf32x4(values, (__m128)load<16>(from + 2 * stride), 2);
  return (Vector<T>)_mm512_insertf32x4(values, (__m128)load<16>(from + 3 * stride), 3);
#elif defined(__AVX2__)
  return (Vector<T>)_mm256_set_m128((__m128)load<16>(from + stride), (__m128)load<16>(from));
#else
  typename VectorOf<T, kPartBytes>::Type parts[kVectorBytes / kPartBytes];
  for (auto& part : parts) part = load<kPartBytes>(from), from += stride;
  Vector<T> values;
  std::memcpy(&values, parts, kVectorBytes);
  return values;
#endif
}

template <class T>
HMLGSN_INLINE void store_part(T* to, Vector<T> values, int part) {
  typename VectorOf<T, kPartBytes>::Type parts[kVectorBytes / kPartBytes];
  std::memcpy(parts, &values, kVectorBytes);
  store(to, parts[part]);
}

// In each part, takes lanes of a and b in turn, from the lower half or from the upper.
template <int Upper, class T, class V, size_t... Lane>
HMLGSN_INLINE V interleave(V a, V b, std::index_sequence<Lane...>) {
  constexpr int kPart = kPartLanes<T>;
#define HMLGSN_SOURCE \
  (Lane / kPart * kPart + (Upper * kPart + Lane % kPart) / 2 + Lane % 2 * sizeof...(Lane))
#ifdef __clang__
  return __builtin_shufflevector(a, b, HMLGSN_SOURCE...);
#else
  return __builtin_shuffle(a, b, decltype(a < b){HMLGSN_SOURCE...});
#endif
#undef HMLGSN_SOURCE
}

// Transposes the square that each part of kPartLanes vectors makes.
template <class T, class V>
HMLGSN_INLINE void transpose_parts(V* rows) {
  constexpr int kPart = kPartLanes<T>;
  constexpr auto kEachLane = std::make_index_sequence<sizeof(V) / sizeof(T)>();
  HMLGSN_UNROLL
  for (int round = 0; round < kPart / 2; ++round) {
    V mixed[kPart];
    HMLGSN_UNROLL
    for (int i = 0; i < kPart / 2; ++i) {
      mixed[2 * i] = interleave<0, T>(rows[i], rows[i + kPart / 2], kEachLane);
      mixed[2 * i + 1] = interleave<1, T>(rows[i], rows[i + kPart / 2], kEachLane);
    }
    HMLGSN_UNROLL
    for (int i = 0; i < kPart; ++i) rows[i] = mixed[i];
  }
}

// Lane i is the sum of the lanes of `rows[i]`. It overwrites the rows.
template <class T>
HMLGSN_INLINE auto sums_of_lanes(Vector<T>* rows) {
  transpose_parts<T>(rows);
  Vector<T> by_part = rows[0] + rows[1];
  if constexpr (kPartLanes<T> == 4) by_part += rows[2] + rows[3];
  typename VectorOf<T, kPartBytes>::Type parts[kVectorBytes / kPartBytes];
  std::memcpy(parts, &by_part, kVectorBytes);
  HMLGSN_UNROLL
  for (int i = 1; i < kVectorBytes / kPartBytes; ++i) parts[0] += parts[i];
  return parts[0];
}

// Lane i is `reduce_lanes(rows[i], join)`, to the bit.
template <class Join>
HMLGSN_INLINE auto reduce_each(const Vector<float>* rows, Join join) {
  VectorOf<float, kPartBytes>::Type parts[kPartLanes<float>];
  HMLGSN_UNROLL
  for (int i = 0; i < kPartLanes<float>; ++i) parts[i] = folded<kPartBytes>(rows[i], join);
  transpose_parts<float>(parts);
  return join(join(parts[0], parts[2]), join(parts[1], parts[3]));
}

// Calls body(value) with `value`, from 1 to Most, as a compile-time constant.
template <int Most, class Body>
HMLGSN_INLINE void with_constant(int64_t value, const Body& body) {
  if constexpr (Most > 1) {
    if (value < Most) return with_constant<Most - 1>(value, body);
  }
  body(std::integral_constant<int, Most>());
}

}  // namespace hmlgsn::HMLGSN_ISA
