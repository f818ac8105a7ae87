// The host's side of every kernel: the device's limits, the choice of variant, checked launches.
#pragma once

#include <algorithm>
#include <array>
#include <numeric>
#include <stdexcept>
#include <string>

#include "common.cuh"

namespace hmlgsn::cuda {

// What a block may have on sm_86 and sm_89, the least of any GPU from Ampere on.
constexpr int kLeastSharedBytes = 99 * 1024;

inline void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  throw std::runtime_error(std::string("CUDA could not ") + action + ": " +
                           cudaGetErrorString(status));
}

// A device, made current on this thread, and its stream.
class Device {
 public:
  explicit Device(const Queue& queue) : stream_(static_cast<cudaStream_t>(queue.stream)) {
    check(cudaSetDevice(queue.device), "select the device");
    check(cudaDeviceGetAttribute(&processors_, cudaDevAttrMultiProcessorCount, queue.device),
          "count multiprocessors");
    check(cudaDeviceGetAttribute(&shared_bytes_, cudaDevAttrMaxSharedMemoryPerBlockOptin,
                                 queue.device),
          "read the shared memory limit");
    if (queue.processors > 0) processors_ = queue.processors;
  }

  int processors() const { return processors_; }
  int shared_bytes() const { return shared_bytes_; }

  template <typename Parameters>
  void launch(void (*kernel)(Parameters), int64_t blocks, int threads, int shared_bytes,
              Parameters parameters) const {
    if (blocks > INT32_MAX) throw std::runtime_error("the layer needs more than 2^31 CUDA blocks");
    // Always the device's limit, so that host threads cannot lower it under one another.
    if (shared_bytes > 48 * 1024) {
      check(
          cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes_),
          "reserve shared memory");
    }
    void* arguments[] = {&parameters};
    check(cudaLaunchKernel(kernel, dim3(static_cast<unsigned>(blocks)), dim3(threads), arguments,
                           shared_bytes, stream_),
          "launch a kernel");
  }

 private:
  cudaStream_t stream_;
  int processors_ = 0;
  int shared_bytes_ = 0;
};

// Calls `body` with the Arithmetic that `precision` names.
template <typename Body>
auto with_arithmetic(Precision precision, Body body) {
  switch (precision) {
    case Precision::kFloat16:
      return body(Arithmetic<__half, true>{});
    case Precision::kBFloat16:
      return body(Arithmetic<__nv_bfloat16, true>{});
    case Precision::kTf32:
      return body(Arithmetic<float, true>{});
    case Precision::kFloat32:
      return body(Arithmetic<float, false>{});
    default:
      return body(Arithmetic<double, false>{});
  }
}

// The indices of the layer's widths, widest first: any shift is then reached by a prefix of them.
inline std::array<int, kMaxWidths> widest_first(const Layer& layer) {
  std::array<int, kMaxWidths> order;
  std::iota(order.begin(), order.end(), 0);
  const auto width = [&](int w) { return w < layer.width_count ? layer.widths[w] : 0; };
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return width(a) > width(b); });
  return order;
}

}  // namespace hmlgsn::cuda
