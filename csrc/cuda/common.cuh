// Small things that every kernel uses: warps, shared memory, and the kinds of arithmetic.
#pragma once

#include <cstdint>
#include <type_traits>

#include "conv_max.h"
// In angle brackets, so that the host emulation can put its own first on the include path.
#include <ptx.cuh>

namespace hmlgsn::cuda {

constexpr int kLanes = 32;
constexpr unsigned kAllLanes = 0xffffffff;
// One row of the 32 banks of shared memory.
constexpr int kBankBytes = 128;
// One side of a tensor-core tile; groups are taken this many at a time.
constexpr int kGroupsPerTile = 16;

template <typename Element, bool kOnTensorCores>
struct Arithmetic {
  using T = Element;
  using Sum = std::conditional_t<std::is_same_v<T, double>, double, float>;
  static constexpr int kBytes = sizeof(T);
  static constexpr bool kTensorCores = kOnTensorCores;
  static constexpr bool kTf32 = kTensorCores && kBytes == 4;
};

// Values that move as one access.
template <typename T, int kCount>
struct alignas(sizeof(T) * kCount < 16 ? sizeof(T) * kCount : 16) Vector {
  T values[kCount];
};

template <typename I>
__host__ __device__ constexpr I ceil_div(I value, std::common_type_t<I> divisor) {
  return (value + divisor - 1) / divisor;
}

template <typename I>
__host__ __device__ constexpr I smaller(I a, std::common_type_t<I> b) {
  return b < a ? b : a;
}

template <typename I>
__host__ __device__ constexpr I larger(I a, std::common_type_t<I> b) {
  return a < b ? b : a;
}

template <typename I>
__host__ __device__ constexpr I clamp(I value, std::common_type_t<I> low,
                                      std::common_type_t<I> high) {
  return smaller(larger(value, low), high);
}

__device__ __forceinline__ int lane_index() { return threadIdx.x % kLanes; }

template <typename V>
__device__ __forceinline__ V from_lane(V value, int lane) {
  return __shfl_sync(kAllLanes, value, lane);
}

// The shuffle tells the compiler that the whole warp takes the same side of a branch on this.
__device__ __forceinline__ int warp_index() { return from_lane<int>(threadIdx.x / kLanes, 0); }

template <typename V>
__device__ __forceinline__ V& shared(int offset) {
  return *reinterpret_cast<V*>(ptx::shared_memory() + offset);
}

// Zeros the first `bytes` of shared memory. A block barrier must follow.
__device__ __forceinline__ void clear_zero_row(int bytes) {
  for (int offset = 4 * threadIdx.x; offset < bytes; offset += 4 * blockDim.x) {
    shared<uint32_t>(offset) = 0;
  }
}

// Where to read a word that may lie outside its sentence. The zeros are read from the banks that
// the word would have used, so the end of a sentence causes no bank conflict.
__device__ __forceinline__ int word_or_zeros(bool inside, int offset) {
  return inside ? offset : offset & (kBankBytes - 1);
}

// Stores four adjacent columns of a contiguous [rows, columns] array, as far as they exist.
// `column` is a multiple of four.
template <typename T>
__device__ __forceinline__ void store_four(T* array, int64_t row, int column, int columns,
                                           const Vector<T, 4>& four) {
  T* to = array + row * columns + column;
  if (columns % 4 == 0) {
    if (column < columns) *reinterpret_cast<Vector<T, 4>*>(to) = four;
    return;
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (column + i < columns) to[i] = four.values[i];
  }
}

}  // namespace hmlgsn::cuda
