// The register tile of every dense product: each row's value, broadcast, times a few vectors. A
// format says what a lane holds, and how two of them add to a sum.
#pragma once

#include <algorithm>
#include <cstring>

#include "common/int16_vectors.h"
#include "common/simd.h"
#include "cpu/api.h"

namespace hmlgsn::HMLGSN_ISA {

// The tile is MR rows by NR columns, which are whole lines. The accumulators, the lines and a
// broadcast must all fit in registers: AVX-512 has 8 x 3 + 3 + 1 of 32, AVX2 6 x 2 + 2 + 1 of 16,
// NEON 6 x 4 + 4 + 1 of 32.
constexpr int kNRPanels = kVectorsPerLine == 1 ? 3 : 1;
constexpr int kMR = kRegisters * 3 / 4 / (kNRPanels * kVectorsPerLine) -
                    (kRegisters / kVectorsPerLine == 4);  // SSE2 needs a spare to multiply

// Alone, a row needs several lines to keep the multipliers busy.
#ifdef __aarch64__  // which cannot multiply from memory, so each sum's weights take a register too
constexpr int kWidePanels = (kRegisters - 1) / 2 / kVectorsPerLine;
#else
constexpr int kWidePanels = std::min(8, kRegisters * 5 / 8 / kVectorsPerLine);
#endif

template <class T>
struct Floats {
  using Lane = T;
  static constexpr bool kIsInteger = false;

  static HMLGSN_INLINE Vector<T> multiply_add(Vector<T> sums, Vector<T> a, Vector<T> b) {
    return sums + a * b;
  }
};

// A lane holds two neighbours along the depth. `Vnni` is only known at run time, and is not worth a
// build of all the kernels.
template <bool Vnni>
struct Int16Pairs {
  using Lane = int32_t;
  static constexpr bool kIsInteger = true;

  static HMLGSN_INLINE Ints multiply_add(Ints sums, Ints a, Ints b) {
    if constexpr (!Vnni) return add_pair_products(sums, (Shorts)a, (Shorts)b);
#ifdef __AVX512BW__
    asm("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
#endif
    return sums;
  }
};

// The same in bfloat16, with sums in float32. A product of two is exact, so without the instruction
// this rounds as it does, but for subnormal numbers.
template <bool Native>
struct Bfloat16Pairs {
  using Lane = float;
  static constexpr bool kIsInteger = false;

  static HMLGSN_INLINE Vector<float> multiply_add(Vector<float> sums, Vector<float> a,
                                                  Vector<float> b) {
    if constexpr (!Native) return (sums + odd(a) * odd(b)) + even(a) * even(b);
#ifdef __AVX512BW__
    asm("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
#endif
    return sums;
  }

 private:
  static HMLGSN_INLINE Vector<float> even(Vector<float> pairs) {
    return (Vector<float>)((Vector<uint32_t>)pairs << 16);
  }
  static HMLGSN_INLINE Vector<float> odd(Vector<float> pairs) {
    return (Vector<float>)((Vector<uint32_t>)pairs & 0xffff0000);
  }
};

template <class Lane>
HMLGSN_INLINE Lane lane_at(const void* from) {
  Lane value;
  std::memcpy(&value, from, sizeof(Lane));  // pairs were written as int16
  return value;
}

// Calls body(has_vnni), with a compile-time constant.
template <class Body>
HMLGSN_INLINE void with_vnni(const Body& body) {
#ifdef __AVX512BW__
  if (kHasVnni) return body(std::true_type());
#endif
  body(std::false_type());
}

template <class Format, int Rows, int Vectors>
struct RegisterTile {
  using Lane = typename Format::Lane;

  // One step along the depth.
  template <class OfRow, class VectorAt>
  HMLGSN_INLINE void add_products(const OfRow& of_row, const VectorAt& vector_at) {
    Vector<Lane> vectors[Vectors];
    HMLGSN_UNROLL
    for (int v = 0; v < Vectors; ++v) vectors[v] = vector_at(v);
    HMLGSN_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const Vector<Lane> value = broadcast<Lane>(of_row(r));
      HMLGSN_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        sums[r][v] = Format::multiply_add(sums[r][v], value, vectors[v]);
      }
    }
  }

  Vector<Lane> sums[Rows][Vectors] = {};
};

}  // namespace hmlgsn::HMLGSN_ISA
