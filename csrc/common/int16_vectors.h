// Operations on int16 that vector types lack. Every instruction set gives the same bits.
#pragma once

#include "common/simd.h"

#if defined(__AVX512BW__)
#define HMLGSN_X86(operation, ...) _mm512_##operation(__VA_ARGS__)
#elif defined(__AVX2__) && !defined(HMLGSN_WIDE_VECTORS)
#define HMLGSN_X86(operation, ...) _mm256_##operation(__VA_ARGS__)
#elif defined(__aarch64__) && !defined(HMLGSN_WIDE_VECTORS)
#define HMLGSN_NEON
#include <arm_neon.h>
#endif

namespace hmlgsn::HMLGSN_ISA {

using Shorts = Vector<int16_t>;
using Ints = Vector<int32_t>;

#ifdef HMLGSN_X86

using Bits = Vector<long long>;

// Each sum gains the products of its two lanes.
HMLGSN_INLINE Ints add_pair_products(Ints sums, Shorts a, Shorts b) {
#ifdef __AVX512VNNI__
  // Given the intrinsic, GCC copies every sum to another register and back.
  asm("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
#else
  sums += (Ints)HMLGSN_X86(madd_epi16, (Bits)a, (Bits)b);
  asm("" : "+v"(sums));  // or GCC does all the products first, and spills them
#endif
  return sums;
}

HMLGSN_INLINE Shorts saturating_add(Shorts a, Shorts b) {
  return (Shorts)HMLGSN_X86(adds_epi16, (Bits)a, (Bits)b);
}

// a * b / 2^15, rounded. They must not both be -2^15.
HMLGSN_INLINE Shorts times_fraction(Shorts a, Shorts b) {
  return (Shorts)HMLGSN_X86(mulhrs_epi16, (Bits)a, (Bits)b);
}

// `table` repeats its eight values.
HMLGSN_INLINE Shorts look_up(Shorts table, Shorts index) {
#ifdef __AVX512BW__
  return (Shorts)_mm512_permutexvar_epi16((Bits)index, (Bits)table);
#else
  return (Shorts)_mm256_shuffle_epi8((Bits)table, (Bits)(index * 0x0202 + 0x0100));
#endif
}

HMLGSN_INLINE Ints load_widened(const int16_t* from) {
#ifdef __AVX512BW__  // GCC 12 warns of its own header's unmasked form
  return (Ints)_mm512_maskz_cvtepi16_epi32(0xffff, (__m256i)load<32>(from));
#else
  return (Ints)_mm256_cvtepi16_epi32((__m128i)load<16>(from));
#endif
}

#elif defined(HMLGSN_NEON)

// NEON multiplies halves of vectors, so each pair is split between the halves. In a tile, that is
// done once for each operand, however many sums it goes to.
HMLGSN_INLINE Ints add_pair_products(Ints sums, Shorts a, Shorts b) {
  const uint8x16_t split = {0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15};
  a = (Shorts)vqtbl1q_u8((uint8x16_t)a, split);
  b = (Shorts)vqtbl1q_u8((uint8x16_t)b, split);
  // Given the intrinsics, Clang copies the upper halves out first.
  asm("smlal %0.4s, %1.4h, %2.4h" : "+w"(sums) : "w"(a), "w"(b));
  asm("smlal2 %0.4s, %1.8h, %2.8h" : "+w"(sums) : "w"(a), "w"(b));
#ifndef __clang__
  asm volatile("");  // or GCC loads all the operands first, and spills sums
#endif
  return sums;
}

HMLGSN_INLINE Shorts saturating_add(Shorts a, Shorts b) { return vqaddq_s16(a, b); }

HMLGSN_INLINE Shorts times_fraction(Shorts a, Shorts b) { return vqrdmulhq_s16(a, b); }

HMLGSN_INLINE Shorts look_up(Shorts table, Shorts index) {
  return (Shorts)vqtbl1q_u8((uint8x16_t)table, (uint8x16_t)(index * 0x0202 + 0x0100));
}

HMLGSN_INLINE Ints load_widened(const int16_t* from) { return vmovl_s16(vld1_s16(from)); }

#else

template <class Lane>
HMLGSN_INLINE Shorts each_lane(const Lane& lane) {
  int16_t values[kLanes<int16_t>];
  for (int i = 0; i < kLanes<int16_t>; ++i) values[i] = lane(i);
  return load(values);
}

HMLGSN_INLINE Ints add_pair_products(Ints sums, Shorts a, Shorts b) {
#if defined(__SSE2__) && !defined(HMLGSN_WIDE_VECTORS)
  return sums + __builtin_ia32_pmaddwd128(a, b);
#else
  const auto low = [](Shorts pairs) { return (Ints)((Vector<uint32_t>)pairs << 16) >> 16; };
  return sums + low(a) * low(b) + ((Ints)a >> 16) * ((Ints)b >> 16);
#endif
}

HMLGSN_INLINE Shorts saturating_add(Shorts a, Shorts b) {
  const Shorts sum = (Shorts)((Vector<uint16_t>)a + (Vector<uint16_t>)b);
  return ((a ^ sum) & (b ^ sum)) < 0 ? (a >> 15) ^ INT16_MAX : sum;
}

HMLGSN_INLINE Shorts times_fraction(Shorts a, Shorts b) {
  return each_lane([&](int i) { return (a[i] * b[i] + (1 << 14)) >> 15; });
}

HMLGSN_INLINE Shorts look_up(Shorts table, Shorts index) {
  return each_lane([&](int i) { return table[index[i]]; });
}

HMLGSN_INLINE Ints load_widened(const int16_t* from) {
  return __builtin_convertvector(load<kVectorBytes / 2>(from), Ints);
}

#endif

}  // namespace hmlgsn::HMLGSN_ISA
