// One warp's sum over words of `gradient[word, 16 groups]` times `x[word, kFeatures]`.
//
// Both lie in shared memory as a row per word, so both are read transposed. Each lane names the
// rows of x that it reads, which lets it swap any of them for zeros.
#pragma once

#include "common.cuh"

namespace hmlgsn::cuda {

// In both kinds, a lane ends up with sums[n][e] for this group and feature.
__device__ __forceinline__ int held_group(int e) { return lane_index() / 4 + e / 2 * 8; }
__device__ __forceinline__ int held_feature(int n, int e) {
  return 8 * n + lane_index() % 4 * 2 + e % 2;
}

template <typename A>
struct OuterProductOnTensorCores {
  static constexpr int kFeatures = 16;
  static constexpr int kWordsPerStep = 32 / A::kBytes;
  // ldmatrix transposes only 16-bit values; for TF32, a lane reads its own from two words.
  static constexpr int kLaneWords = A::kTf32 ? 2 : 1;
  // Added to a row, so that the words read together start in different banks.
  static constexpr int kRowPadding = A::kTf32 ? 32 : 16;

  // Two halves of the groups for the first half of the words, then for the second.
  struct Gradient {
    uint32_t matrices[4];
  };
  // Two halves of the words for the first half of the features, then for the second.
  struct Features {
    uint32_t matrices[4];
  };

  __device__ static int lane_word(int i) {
    return A::kTf32 ? lane_index() % 4 + 4 * i : lane_index() % 16;
  }

  __device__ static Gradient load_gradient(int first_row, int pitch) {
    const int lane = lane_index();
    Gradient gradient;
    if constexpr (A::kTf32) {
#pragma unroll
      for (int m = 0; m < 4; ++m) {
        gradient.matrices[m] = load_tf32(first_row + lane_word(m / 2) * pitch, m % 2);
      }
    } else {
      const int own = (lane % 8 + lane / 16 * 8) * pitch + lane / 8 % 2 * 16;
      ptx::load_matrices_transposed(gradient.matrices, first_row + own);
    }
    return gradient;
  }

  __device__ static Features load_x(const int (&rows)[kLaneWords]) {
    Features x;
    if constexpr (A::kTf32) {
#pragma unroll
      for (int m = 0; m < 4; ++m) x.matrices[m] = load_tf32(rows[m % 2], m / 2);
    } else {
      ptx::load_matrices_transposed(x.matrices, rows[0] + lane_index() / 16 * 16);
    }
    return x;
  }

  __device__ static void add(float (&sums)[2][4], const Gradient& gradient, const Features& x) {
    ptx::mma<typename A::T>(sums[0], gradient.matrices, x.matrices[0], x.matrices[1]);
    ptx::mma<typename A::T>(sums[1], gradient.matrices, x.matrices[2], x.matrices[3]);
  }

 private:
  __device__ static uint32_t load_tf32(int row, int half) {
    return ptx::round_to_tf32(shared<uint32_t>(row + 4 * (lane_index() / 4 + 8 * half)));
  }
};

template <typename A>
struct OuterProductWithFma {
  using T = typename A::T;
  static constexpr int kFeatures = 64 / A::kBytes;
  static constexpr int kWordsPerStep = 1;
  static constexpr int kLaneWords = 1;
  static constexpr int kRowPadding = 0;

  using Pair = Vector<T, 2>;
  using Gradient = Pair;
  struct Features {
    Pair pairs[kFeatures / 8];
  };

  __device__ static int lane_word(int) { return 0; }

  __device__ static Features load_x(const int (&rows)[1]) {
    Features x;
#pragma unroll
    for (int n = 0; n < kFeatures / 8; ++n) {
      x.pairs[n] = shared<Pair>(rows[0] + held_feature(n, 0) * A::kBytes);
    }
    return x;
  }

  __device__ static Gradient load_gradient(int first_row, int) {
    return {{shared<T>(first_row + held_group(0) * A::kBytes),
             shared<T>(first_row + held_group(2) * A::kBytes)}};
  }

  __device__ static void add(T (&sums)[kFeatures / 8][4], const Gradient& gradient,
                             const Features& x) {
#pragma unroll
    for (int n = 0; n < kFeatures / 8; ++n) {
#pragma unroll
      for (int e = 0; e < 4; ++e) sums[n][e] += gradient.values[e / 2] * x.pairs[n].values[e % 2];
    }
  }
};

template <typename A>
using OuterProduct =
    std::conditional_t<A::kTensorCores, OuterProductOnTensorCores<A>, OuterProductWithFma<A>>;

}  // namespace hmlgsn::cuda
