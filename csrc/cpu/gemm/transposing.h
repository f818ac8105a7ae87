// The GEMM of a few rows by weights as torch keeps them, with the bits that packed weights give.
//
// Weights are transposed in registers on their way to the multiplier. That keeps up with memory, so
// for weights beyond L2 it saves all the time that packing takes.
#pragma once

#include "cpu/gemm/gemm.h"

namespace hmlgsn::HMLGSN_ISA {

constexpr int kTransposingRows = kRegisters * 3 / 8;

// The inputs are copied to rows this far apart, so that one register points at them all.
template <class T>
constexpr int64_t kCopiedStride = odd_lines<T>(kKC);

// Where some vectors of sums go. Their first `skipped` lanes are another call's.
struct Columns {
  int64_t first, count, skipped;
};

// Sums over `depth` values of `in` and of each row of `weights`, which are `stride` apart. It
// fetches as much from `ahead`, in order, which these many strided reads are not.
template <int Rows, int Vectors, class T>
__attribute__((noinline)) void transposing_tile(const T* in, const T* weights, int64_t stride,
                                                int64_t depth, const T* ahead, const Row<T>* rows,
                                                bool adds_to_out, Columns columns) {
  constexpr int kPart = kPartLanes<T>, kColumns = Vectors * kLanes<T>;
  RegisterTile<Floats<T>, Rows, Vectors> tile;
  auto add = [&](int64_t d, const auto& vector_at) HMLGSN_INLINE_LAMBDA {
    tile.add_products([&](int r) HMLGSN_INLINE_LAMBDA { return in[r * kCopiedStride<T> + d]; },
                      vector_at);
  };
  int64_t d = 0;
  for (; d + kPart <= depth; d += kPart, ahead += kPart * kColumns) {
    prefetch(ahead, kPart * kColumns);
    Vector<T> values[Vectors][kPart];
    HMLGSN_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      HMLGSN_UNROLL
      for (int i = 0; i < kPart; ++i) {
        values[v][i] = load_parts(weights + (v * kLanes<T> + i) * stride + d, kPart * stride);
      }
      transpose_parts<T>(values[v]);
    }
    HMLGSN_UNROLL
    for (int i = 0; i < kPart; ++i) {
      add(d + i, [&](int v) HMLGSN_INLINE_LAMBDA { return values[v][i]; });
    }
  }
  for (; d < depth; ++d) {
    T values[kColumns];
    for (int lane = 0; lane < kColumns; ++lane) values[lane] = weights[lane * stride + d];
    add(d, [&](int v) HMLGSN_INLINE_LAMBDA { return load(values + v * kLanes<T>); });
  }
  T sums[Rows * kColumns + kLanes<T>];
  std::memcpy(sums, tile.sums, sizeof(tile.sums));
  for (int r = 0; r < Rows; ++r) {
    const T* const own = sums + r * kColumns + columns.skipped;
    const T* const start = adds_to_out ? rows[r].out : rows[r].start;
    T* const out = rows[r].out + columns.first;
    for_each_vector<T>(columns.count, [=](Lanes at) HMLGSN_INLINE_LAMBDA {
      at.set(out, start ? at.of(start + columns.first) + at.of(own) : at.of(own));
    });
  }
}

template <class T>
class TransposingGemm {
 public:
  // Up to kTransposingRows rows.
  TransposingGemm(const Row<T>* rows, int64_t count, int64_t depth)
      : rows_(rows),
        count_(count),
        depth_(depth),
        copied_(std::max<int64_t>(ceil_div(depth, kKC), 1) * count * kCopiedStride<T>) {
    T* to = copied_.data();
    for_each_depth_part(depth, [&](int64_t begin, int64_t end) HMLGSN_INLINE_LAMBDA {
      for (int64_t r = 0; r < count; ++r, to += kCopiedStride<T>) {
        copy_row(rows[r].in + begin, end - begin, to);
      }
    });
  }

  // Rows `first` to `end` of `weights`, which has at least a vector's worth, `stride` apart. Row i
  // gives the column `offset` + i.
  void multiply(const T* weights, int64_t stride, int64_t first, int64_t end,
                int64_t offset) const {
    with_constant<kTransposingRows>(count_, [&](auto kRows) HMLGSN_INLINE_LAMBDA {
      // Loads are the limit, and two vectors share those of the inputs.
      constexpr int kMost = 2 * (kRows.value + kPartLanes<T>)+2 <= kRegisters ? 2 : 1;
      for (int64_t count; first < end; first += count) {
        const int vectors = end - first > kLanes<T> && end >= 2 * kLanes<T> ? kMost : 1;
        const int64_t lanes = vectors * kLanes<T>;
        count = std::min(lanes, end - first);
        // The last vectors overlap those before, so that they read no row past the matrix.
        const int64_t from = std::max<int64_t>(first + count - lanes, 0);
        with_constant<kMost>(vectors, [&](auto kVectors) HMLGSN_INLINE_LAMBDA {
          const T *in = copied_.data(), *own = weights + from * stride;
          for_each_depth_part(depth_, [&](int64_t begin, int64_t stop) HMLGSN_INLINE_LAMBDA {
            transposing_tile<decltype(kRows)::value, decltype(kVectors)::value>(
                in, own + begin, stride, stop - begin, own + (stride + begin) * lanes, rows_,
                begin > 0, {offset + first, count, first - from});
            in += count_ * kCopiedStride<T>;
          });
        });
      }
    });
  }

 private:
  const Row<T>* rows_;
  int64_t count_, depth_;
  Buffer<T> copied_;  // [part of the depth, row, kCopiedStride]
};

}  // namespace hmlgsn::HMLGSN_ISA
