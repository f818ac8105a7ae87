// Stands in for csrc/cuda/ptx.cuh, which says what each function does. Memory is touched here,
// where the sanitizers see it, and at the moment that a lane arrives: it does not wait for slower
// lanes.
#pragma once

#include <type_traits>

#include "runtime.h"

namespace hmlgsn::cuda::ptx {

inline char* shared_memory() { return emulation::shared_memory; }

template <typename T>
T load_or_zero(const T* source, bool wanted) {
  return wanted ? *source : T{};
}

template <int kBytes>
void copy_async(int offset, const void* source, bool zeros) {
  static_assert(kBytes == 4 || kBytes == 8 || kBytes == 16);
  if (offset % kBytes != 0 || reinterpret_cast<uintptr_t>(source) % kBytes != 0) {
    emulation::fail("cp.async is misaligned");
  }
  char bytes[kBytes] = {};
  if (!zeros) memcpy(bytes, source, kBytes);
  emulation::start_copy(shared_memory() + offset, bytes, kBytes);
  emulation::emulation_counters.copied_bytes += zeros ? 0 : kBytes;
}

inline void wait_for_copies() { emulation::land_copies(); }

inline void load_row(uint32_t (&to)[4], int offset, emulation::Instruction instruction, int site) {
  if (offset % 16 != 0) emulation::fail("ldmatrix is misaligned");
  emulation::Parcel parcel{{0, 0, 0, 0, uint32_t(offset)}};
  memcpy(&parcel, shared_memory() + offset, 16);
  parcel = emulation::warp_instruction(site, instruction, parcel);
  memcpy(to, &parcel, sizeof to);
}

inline void load_matrices(uint32_t (&to)[4], int offset, int site = __builtin_LINE()) {
  load_row(to, offset, emulation::load_matrices, site);
}

inline void load_matrices_transposed(uint32_t (&to)[4], int offset, int site = __builtin_LINE()) {
  load_row(to, offset, emulation::load_matrices_transposed, site);
}

// To nearest, with ties away from zero.
inline uint32_t round_to_tf32(uint32_t bits) {
  return isnan(bits_as<float>(bits)) ? 0x7fffe000 : (bits + 0x1000) & ~0x1fffu;
}

template <typename T>
void mma(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1,
         int site = __builtin_LINE()) {
  const emulation::Instruction instruction = std::is_same_v<T, float>    ? emulation::mma_tf32
                                             : std::is_same_v<T, __half> ? emulation::mma_f16
                                                                         : emulation::mma_bf16;
  emulation::Parcel parcel{{0, 0, 0, 0, a[0], a[1], a[2], a[3], b0, b1}};
  memcpy(&parcel, sums, sizeof sums);
  parcel = emulation::warp_instruction(site, instruction, parcel);
  memcpy(sums, &parcel, sizeof sums);
}

}  // namespace hmlgsn::cuda::ptx
