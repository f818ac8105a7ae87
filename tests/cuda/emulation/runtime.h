// The CUDA language and runtime, as far as the kernels use them. There is no call that allocates or
// synchronises and no atomic, so kernels that came to use one would not compile.
#pragma once

#include <math.h>
#include <stdlib.h>

#include <atomic>
#include <cstring>

#include "device.h"
#include "halves.h"

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)

#define threadIdx emulation::thread_index
#define blockIdx emulation::block_index
#define gridDim emulation::grid_size
#define blockDim emulation::block_size

inline float __uint_as_float(uint32_t bits) { return bits_as<float>(bits); }
inline uint32_t __float_as_uint(float value) { return bits_as<uint32_t>(value); }

inline void __syncthreads(int site = __builtin_LINE()) { emulation::block_barrier(site); }

inline void __syncwarp(int site = __builtin_LINE()) {
  emulation::warp_instruction(site, emulation::synchronise, {});
}

template <typename V>
V __shfl_sync(unsigned, V value, int lane, int site = __builtin_LINE()) {
  emulation::Parcel parcel{{0, 0, uint32_t(lane)}};
  memcpy(&parcel, &value, sizeof value);
  parcel = emulation::warp_instruction(site, emulation::shuffle, parcel);
  memcpy(&value, &parcel, sizeof value);
  return value;
}

inline int __shfl_up_sync(unsigned mask, int value, int step, int site = __builtin_LINE()) {
  const int lane = threadIdx.x % emulation::kLanes;
  return __shfl_sync(mask, value, lane < step ? lane : lane - step, site);
}

inline int __reduce_add_sync(unsigned, int value, int site = __builtin_LINE()) {
  return emulation::warp_instruction(site, emulation::add_up, {{uint32_t(value)}}).words[0];
}

inline unsigned __ballot_sync(unsigned mask, bool value, int site = __builtin_LINE()) {
  return __reduce_add_sync(mask, unsigned{value} << threadIdx.x % emulation::kLanes, site);
}

inline bool __all_sync(unsigned mask, bool value, int site = __builtin_LINE()) {
  return __reduce_add_sync(mask, value, site) == emulation::kLanes;
}

enum cudaError_t { cudaSuccess, cudaErrorInvalidValue };
enum cudaDeviceAttr { cudaDevAttrMultiProcessorCount, cudaDevAttrMaxSharedMemoryPerBlockOptin };
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };
using cudaStream_t = struct Stream*;
struct cudaFuncAttributes {};
struct dim3 {
  explicit dim3(unsigned x) : x(x) {}
  unsigned x;
};

namespace emulation {

// Each kernel has a parameter type of its own.
template <typename Parameters>
inline std::atomic<size_t> shared_limit = 48 * 1024;

}  // namespace emulation

inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t) { return "invalid argument"; }
inline cudaError_t cudaSetDevice(int) { return cudaSuccess; }

inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  const emulation::Settings& gpu = emulation::emulation_settings;
  *value = attribute == cudaDevAttrMultiProcessorCount ? gpu.processors : gpu.shared_bytes;
  return cudaSuccess;
}

template <typename Parameters>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes*, void (*)(Parameters)) {
  return cudaSuccess;
}

template <typename Parameters>
cudaError_t cudaFuncSetAttribute(void (*)(Parameters), cudaFuncAttribute, int bytes) {
  if (bytes > emulation::emulation_settings.shared_bytes) return cudaErrorInvalidValue;
  emulation::shared_limit<Parameters> = bytes;
  return cudaSuccess;
}

template <typename Parameters>
cudaError_t cudaLaunchKernel(void (*kernel)(Parameters), dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes, cudaStream_t stream) {
  static_assert(sizeof(Parameters) <= 4096, "a kernel's parameters must fit in 4 KB");
  const emulation::Settings& gpu = emulation::emulation_settings;
  if (reinterpret_cast<int64_t>(stream) != gpu.stream) emulation::fail("not the caller's stream");
  if (grid.x == 0 || shared_bytes > emulation::shared_limit<Parameters> ||
      int64_t(shared_bytes) > gpu.shared_bytes ||
      emulation::emulation_counters.launches == gpu.failing_launch) {
    return cudaErrorInvalidValue;
  }
  const Parameters& parameters = *static_cast<Parameters*>(arguments[0]);
  emulation::run_grid(grid.x, block.x, shared_bytes, [&] { kernel(parameters); });
  return cudaSuccess;
}
