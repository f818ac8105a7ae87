// Every line of inline PTX, behind plain functions. The host emulation in tests/cuda replaces this
// file and no other. Shared memory is addressed by byte offset into the block's dynamic allocation.
//
// In the layouts below, a lane's `row` is lane / 4 and its `quad` is lane % 4.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstdint>
#include <cstring>
#include <type_traits>

namespace hmlgsn::cuda::ptx {

__device__ __forceinline__ char* shared_memory() {
  extern __shared__ __align__(128) char memory[];
  return memory;
}

__device__ __forceinline__ uint32_t shared_address(int offset) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(shared_memory())) + offset;
}

// `wanted ? *source : 0`. Written in C++, each of a run of these becomes a branch with its own
// 64-bit address arithmetic.
template <typename T>
__device__ __forceinline__ T load_or_zero(const T* source, bool wanted) {
#define HMLGSN_LOAD(type, constraint)                                                             \
  asm("{ .reg .pred wanted; setp.ne.b32 wanted, %2, 0; @wanted ld.global.nc." type " %0, [%1]; }" \
      : constraint(bits)                                                                          \
      : "l"(__cvta_generic_to_global(source)), "r"(int{wanted}))
  std::conditional_t<sizeof(T) == 2, uint16_t,
                     std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>>
      bits = 0;
  if constexpr (sizeof(T) == 2) {
    HMLGSN_LOAD("b16", "+h");
  } else if constexpr (sizeof(T) == 4) {
    HMLGSN_LOAD("b32", "+r");
  } else {
    HMLGSN_LOAD("b64", "+l");
  }
#undef HMLGSN_LOAD
  T value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

// Starts to copy kBytes, or to write zeros without touching `source`. Both ends are aligned to
// kBytes. The rest of the source's cache line is wanted next, so L2 is asked to fetch all of it.
template <int kBytes>
__device__ __forceinline__ void copy_async(int offset, const void* source, bool zeros) {
#define HMLGSN_COPY(cache)                                                               \
  asm volatile(                                                                          \
      "{ .reg .pred zeros; setp.ne.b32 zeros, %3, 0;"                                    \
      "  cp.async." cache ".shared.global.L2::128B [%0], [%1], %2, zeros; }"             \
      :                                                                                  \
      : "r"(shared_address(offset)), "l"(__cvta_generic_to_global(source)), "n"(kBytes), \
        "r"(int{zeros})                                                                  \
      : "memory")
  // Only the widest copies may bypass L1.
  if constexpr (kBytes == 16) {
    HMLGSN_COPY("cg");
  } else {
    HMLGSN_COPY("ca");
  }
#undef HMLGSN_COPY
}

// Waits for this thread's copies. Other threads see them after a barrier.
__device__ __forceinline__ void wait_for_copies() {
  asm volatile("cp.async.wait_all;" : : : "memory");
}

// Lanes 8m to 8m + 7 name the 16-byte rows of matrix m. Each lane gets, in to[m], bytes 4 * quad to
// 4 * quad + 3 of its row.
__device__ __forceinline__ void load_matrices(uint32_t (&to)[4], int offset) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(shared_address(offset))
               : "memory");
}

// As load_matrices, with each 8 x 8 matrix of 16-bit values transposed.
__device__ __forceinline__ void load_matrices_transposed(uint32_t (&to)[4], int offset) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(shared_address(offset))
               : "memory");
}

// Tensor cores would otherwise drop the low bits, which biases every product toward zero.
__device__ __forceinline__ uint32_t round_to_tf32(uint32_t bits) {
  uint32_t rounded;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(__uint_as_float(bits)));
  return rounded;
}

#define HMLGSN_MMA(shape, types)                                                  \
  asm volatile("mma.sync.aligned." shape ".row.col." types                        \
               " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])       \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

// sums[16 x 8] += a[16 x 32 bytes] . b[8 x 32 bytes], with T = float meaning TF32. Each operand
// register is one matrix of load_matrices: a[0] and a[1] are the first 16 bytes of rows 0-7 and
// 8-15, a[2] and a[3] the second; b0 and b1 likewise. A lane holds columns 2 * quad and
// 2 * quad + 1 of its row in sums[0] and sums[1], and of the row 8 below in sums[2] and sums[3].
template <typename T>
__device__ __forceinline__ void mma(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0,
                                    uint32_t b1) {
  if constexpr (std::is_same_v<T, __half>) {
    HMLGSN_MMA("m16n8k16", "f32.f16.f16.f32");
  } else if constexpr (std::is_same_v<T, __nv_bfloat16>) {
    HMLGSN_MMA("m16n8k16", "f32.bf16.bf16.f32");
  } else {
    HMLGSN_MMA("m16n8k8", "f32.tf32.tf32.f32");
  }
}

#undef HMLGSN_MMA

}  // namespace hmlgsn::cuda::ptx
