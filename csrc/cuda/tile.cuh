// One warp's tile of a convolution: which words it holds, and its products with one tap's weights.
//
// Both operands lie in shared memory as rows of kChunkBytes: a row per word, and a row per column
// of the result. A shift is only another row address, so nothing is moved to apply one.
#pragma once

#include "rows.cuh"

namespace hmlgsn::cuda {

// A warp multiplies kWords words by kFilters filters of kColumns columns each.
template <typename Arithmetic, int kFilterCount, int kColumnCount, int kChunkByteCount>
struct Tile {
  using A = Arithmetic;
  using T = typename A::T;
  using Sum = typename A::Sum;
  static constexpr int kFilters = kFilterCount;
  static constexpr int kColumns = kColumnCount;
  static constexpr int kChunkBytes = kChunkByteCount;
  static constexpr int kChunk = kChunkBytes / A::kBytes;
  static constexpr int kTapBytes = kColumns * kChunkBytes;
  // The sums take at most 128 of a thread's 255 registers.
  static constexpr int kWords = A::kBytes == 8 ? 32 : 64;
  // One tensor-core tile: the least that a warp takes of a small batch.
  static constexpr int kShortWords = 16;
  // A lane holds words `8 * i + lane / 4`, and four adjacent columns in every 16.
  static constexpr int kHeldWords = kWords / 8;
  // ldmatrix takes one row address from each lane; without it, a lane reads the words it holds.
  static constexpr int kReadWords = A::kTensorCores ? kWords / 16 : kHeldWords;
  static constexpr int kReadStep = kWords / kReadWords;

  int word_count;
  Sum sums[kFilters][kWords / 16][kColumns / 8][4];

  // The words to give a warp that should take about `share`. Tensor cores skip each empty run of
  // 16. FMA has a short loop and a full one, which keeps branches out of both.
  __device__ static int words_for(int share) {
    if (!A::kTensorCores && share > kShortWords) return kWords;
    return smaller(ceil_div(share, kShortWords) * kShortWords, kWords);
  }

  // A weight as the panel holds it.
  __device__ static T rounded(T weight) {
    if constexpr (A::kTf32) return __uint_as_float(ptx::round_to_tf32(__float_as_uint(weight)));
    return weight;
  }

  // The sum for held word `i` and column `16 * block + 4 * (lane % 4) + c`.
  __device__ Sum& at(int filter, int i, int block, int c) {
    return sums[filter][i / 2][2 * block + c / 2][i % 2 * 2 + c % 2];
  }

  // The row of a tap that holds `column`: the order that makes a lane's four columns adjacent.
  __device__ static int row_of_column(int column) {
    return (column & ~15) | (column & 2) << 2 | (column & 12) >> 1 | (column & 1);
  }

  // Moves a row's 16-byte pieces so that any 8 adjacent rows spread over all the banks.
  __device__ static int swizzle(int offset) {
    return offset ^ (offset >> 7 & (kChunkBytes / 16 - 1)) << 4;
  }

  __device__ static int first_read_word() {
    return A::kTensorCores ? lane_index() % 16 : lane_index() / 4;
  }

  // Adds the products of the words at `words`, or zeros where `reach` lacks `shift`, with the tap
  // at `taps[f]` of each filter that has `shift`. Padding the rest with zero taps would turn an
  // infinite word into NaN.
  __device__ __forceinline__ void multiply(int words, const Shifts (&reach)[kReadWords], int shift,
                                           const Shifts (&filters)[kFilters],
                                           const int (&taps)[kFilters]) {
    const int piece = A::kTensorCores ? lane_index() / 16 : 0;
    const int first = swizzle(words + first_read_word() * kChunkBytes + 16 * piece);
    int rows[kReadWords];
#pragma unroll
    for (int i = 0; i < kReadWords; ++i) {
      rows[i] = word_or_zeros(reach[i].has(shift), first + i * kReadStep * kChunkBytes);
    }
    multiply_prefix<kFilters>(rows, shift, filters, taps);
  }

 private:
  __device__ __forceinline__ static void load_words(uint32_t (&matrices)[4], int offset) {
    ptx::load_matrices(matrices, offset);
    if constexpr (A::kTf32) {
#pragma unroll
      for (uint32_t& value : matrices) value = ptx::round_to_tf32(value);
    }
  }

  // Filters come widest first, so those that have a shift are the first few.
  template <int kActive>
  __device__ __forceinline__ void multiply_prefix(const int (&rows)[kReadWords], int shift,
                                                  const Shifts (&filters)[kFilters],
                                                  const int (&taps)[kFilters]) {
    if constexpr (kActive > 1) {
      if (!filters[kActive - 1].has(shift)) {
        return multiply_prefix<kActive - 1>(rows, shift, filters, taps);
      }
    }
    if constexpr (A::kTensorCores) {
      multiply_on_tensor_cores<kActive>(rows, taps);
    } else if (word_count <= kShortWords) {
      multiply_with_fma<kActive, kShortWords / 8>(rows, taps);
    } else {
      multiply_with_fma<kActive, kHeldWords>(rows, taps);
    }
  }

  template <int kActive>
  __device__ __forceinline__ void multiply_on_tensor_cores(const int (&rows)[kReadWords],
                                                           const int (&taps)[kFilters]) {
    const int lane = lane_index();
    const int own = swizzle((lane % 8 + lane / 16 * 8) * kChunkBytes + lane / 8 % 2 * 16);
#pragma unroll
    for (int byte = 0; byte < kChunkBytes; byte += 32) {
      uint32_t words[kReadWords][4];
#pragma unroll
      for (int i = 0; i < kReadWords; ++i) {
        load_words(words[i], rows[i] ^ byte);
      }
#pragma unroll
      for (int f = 0; f < kActive; ++f) {
#pragma unroll
        for (int block = 0; block < kColumns / 16; ++block) {
          uint32_t weights[4];
          ptx::load_matrices(weights, taps[f] + block * 16 * kChunkBytes + (own ^ byte));
#pragma unroll
          for (int i = 0; i < kReadWords; ++i) {
            if (i > 0 && 16 * i >= word_count) continue;
            ptx::mma<T>(sums[f][i][2 * block], words[i], weights[0], weights[1]);
            ptx::mma<T>(sums[f][i][2 * block + 1], words[i], weights[2], weights[3]);
          }
        }
      }
    }
  }

  template <int kActive, int kUsedWords>
  __device__ __forceinline__ void multiply_with_fma(const int (&rows)[kReadWords],
                                                    const int (&taps)[kFilters]) {
    constexpr int kValues = 16 / A::kBytes;
    using Piece = Vector<T, kValues>;
    const int own = swizzle(lane_index() % 4 * 2 * kChunkBytes);
#pragma unroll 1
    for (int byte = 0; byte < kChunkBytes; byte += 16) {
      Piece words[kUsedWords];
#pragma unroll
      for (int i = 0; i < kUsedWords; ++i) words[i] = shared<Piece>(rows[i] ^ byte);
#pragma unroll
      for (int f = 0; f < kActive; ++f) {
#pragma unroll
        for (int c = 0; c < kColumns / 4; ++c) {
          const int row = c / 2 * 8 + c % 2;
          const Piece weights = shared<Piece>(taps[f] + row * kChunkBytes + (own ^ byte));
#pragma unroll
          for (int i = 0; i < kUsedWords; ++i) {
            Sum& sum = at(f, i, c / 4, c % 4);
#pragma unroll
            for (int v = 0; v < kValues; ++v) sum += words[i].values[v] * weights.values[v];
          }
        }
      }
    }
  }
};

// The words of a tile, spread over the lanes of its warp, which make every call together.
template <int kWords>
class TileWords {
 public:
  static constexpr int kPerLane = kWords / kLanes;

  template <typename T>
  __device__ TileWords(Span& span, int first, int most, const Batch& batch, const Rows<T>& input)
      : count_(smaller(span.words() - first, most)) {
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      const Word word = span.locate(first + i * kLanes, first + count_);
      position_[i] = word.sentence * batch.padded_length + word.time;
      offset_[i] = input.offset_of(word);
      reach_[i] = word.reach;
    }
  }

  // Zero or less when the span has no words left for this warp.
  __device__ int count() const { return count_; }

  // Each of these is about word `base + index`; `base` is the same on all lanes, and the two lie in
  // the same run of 32.
  __device__ int64_t position(int base, int index) const {
    return from_lane(position_[base / kLanes], base % kLanes + index);
  }

  __device__ Shifts reach(int base, int index) const {
    const Shifts& held = reach_[base / kLanes];
    const int lane = base % kLanes + index;
    return {from_lane(held.first, lane), from_lane(held.last, lane)};
  }

  // The input offset of word `index`, or kNoWord. Past the tile's ends, the count goes on into
  // the sentences that the tile cuts.
  __device__ int64_t offset(int index, int64_t word_stride) const {
    const int nearest = clamp(index, 0, count_ - 1);
    int64_t found = kNoWord;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      const int64_t held = from_lane(offset_[i], nearest % kLanes);
      const bool inside = reach(i * kLanes, nearest % kLanes).has(index - nearest);
      if (nearest / kLanes == i && inside) found = held + (index - nearest) * word_stride;
    }
    return found;
  }

 private:
  int count_;
  int64_t position_[kPerLane];
  int64_t offset_[kPerLane];
  Shifts reach_[kPerLane];
};

}  // namespace hmlgsn::cuda
