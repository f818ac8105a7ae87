// The GEMM in integers, for frozen weights: out = start + (in . weights) * both scales.
//
// Each row of inputs and each column of weights is scaled to int16 with an L2 norm of at most
// 46,340, the root of 2^31. By Cauchy-Schwarz no 32-bit sum can then overflow, whatever the data.
// A panel is [pairs of the depth, a line of columns, 2], since one instruction multiplies a pair.
// int8 weights are widened as they are loaded. Sums are exact, so they have the same bits in any
// batch.
#pragma once

#include <cfloat>
#include <cmath>

#include "common/int16_vectors.h"
#include "cpu/api.h"
#include "cpu/gemm/gemm.h"

namespace hmlgsn::HMLGSN_ISA {

struct IntegerRow {
  const int16_t* in;
  float scale;
  const float* start;
  float* out;
};

// As `Matrix`. `Vnni` is only known at run time, and is not worth a build of all the kernels.
template <class Weight, bool Vnni>
struct IntegerMatrix {
  const Weight* lines;
  const float* scales;  // by column
  int64_t stride, first, columns;

  int64_t panels() const { return ceil_div(columns, kLine<float>); }
  IntegerMatrix part(int64_t panel, int64_t end) const {
    return {lines + panel * stride, scales, stride, first + panel * kLine<float>,
            std::min(columns, end * kLine<float>) - panel * kLine<float>};
  }
};

HMLGSN_INLINE Shorts load_pairs(const int16_t* from) { return load(from); }
HMLGSN_INLINE Shorts load_pairs(const int8_t* from) {
#if defined(__AVX512BW__)  // GCC would widen each half apart
  return (Shorts)_mm512_maskz_cvtepi8_epi16(~0u, (__m256i)load<32>(from));
#elif defined(__AVX2__) && !defined(HMLGSN_WIDE_VECTORS)
  return (Shorts)_mm256_cvtepi8_epi16((__m128i)load<16>(from));
#else
  return __builtin_convertvector(load<kVectorBytes / 2>(from), Shorts);
#endif
}

template <bool Vnni>
HMLGSN_INLINE Ints add_products(Ints sums, Shorts a, Shorts b) {
  if constexpr (!Vnni) return add_pair_products(sums, a, b);
#ifdef __AVX512BW__
  asm("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
#endif
  return sums;
}

// `begin` and `end` count pairs.
template <int Rows, int PanelCount, class Weight, bool Vnni>
__attribute__((noinline)) void microkernel(const IntegerRow* rows, int64_t,
                                           const IntegerMatrix<Weight, Vnni>& matrix, int64_t begin,
                                           int64_t end) {
  constexpr int kVectors = PanelCount * kVectorsPerLine, kStep = 2 * kLine<float>;
  const int64_t first = matrix.first, columns = matrix.columns, stride = matrix.stride;
  Ints sums[Rows][kVectors] = {};
  const Weight* lines = matrix.lines + begin * kStep;
#pragma GCC unroll 2
  for (int64_t pair = begin; pair < end; ++pair, lines += kStep) {
    Shorts weights[kVectors];
    HMLGSN_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      weights[v] =
          load_pairs(lines + v / kVectorsPerLine * stride + v % kVectorsPerLine * kLanes<int16_t>);
    }
    HMLGSN_UNROLL
    for (int r = 0; r < Rows; ++r) {
      int32_t both;
      std::memcpy(&both, rows[r].in + 2 * pair, sizeof(both));
      HMLGSN_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = add_products<Vnni>(sums[r][v], (Shorts)broadcast(both), weights[v]);
      }
    }
  }
  const float* const scales = matrix.scales;
  HMLGSN_UNROLL
  for (int r = 0; r < Rows; ++r) {
    float* const out = rows[r].out;
    const float* const start = begin ? out : rows[r].start;
    const float scale = rows[r].scale;
    HMLGSN_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const bool whole = v < kVectors - kVectorsPerLine;
      const Lanes at{first + v * kLanes<float>,
                     whole ? kLanes<float> : columns - v * kLanes<float>};
      const Vector<float> product =
          __builtin_convertvector(sums[r][v], Vector<float>) * load(scales + at.first);
      at.set(out, at.of(start) + product * scale);
    }
  }
}

// Rows that have a `start`, in int16. `skipped` zeros go before each, to line it up with the pairs.
class QuantisedRows {
 public:
  QuantisedRows(const Row<float>* given, int64_t count, int64_t depth, int64_t skipped)
      : stride_(odd_lines<int16_t>(depth + kLine<int16_t>)),
        values_(count * stride_),
        rows_(count) {
    // Two passes, so that no row waits for its own scale.
    for (int64_t r = 0; r < count; ++r) {
      if (r + 2 < count) prefetch(given[r + 2].in, depth);
      rows_[r] = {&values_[r * stride_], unit_of(given[r].in, depth), given[r].start, given[r].out};
    }
    for (int64_t r = 0; r < count; ++r) {
      int16_t* const to = &values_[r * stride_];
      to[0] = 0;
      is_left_out(r) ? void(std::fill_n(to + skipped, depth, 0))
                     : round(given[r].in, depth, 1 / rows_[r].scale, to + skipped);
      to[skipped + depth] = 0;
    }
  }

  const IntegerRow* rows() const { return rows_.data(); }
  // Such a row is not finite, or has no finite norm. It stands as zeros.
  bool is_left_out(int64_t row) const { return rows_[row].scale == 0; }

 private:
  // What a whole number's 1 stands for.
  static HMLGSN_INLINE float unit_of(const float* from, int64_t depth) {
    Vector<float> squares = {}, largest = {};
    for_each_vector<float>(depth, [&](Lanes at) HMLGSN_INLINE_LAMBDA {
      squares += at.of(from) * at.of(from);
      largest = larger(largest, magnitude(at.of(from)));
    });
    const float square = sum_of_lanes(squares), most = max_of_lanes(largest);
    if (!(square <= FLT_MAX)) return 0;
    // Tiny values' squares underflow. Rounding may add half a unit to each value.
    const float root = std::sqrt(float(depth)),
                norm = most < 1e-15f ? most * root : std::sqrt(square);
    return std::max({most / 32766, norm / (46300 - root / 2), FLT_MIN});
  }

  static HMLGSN_INLINE void round(const float* from, int64_t depth, float scale, int16_t* to) {
    for_each_vector<float>(depth, [=](Lanes at) HMLGSN_INLINE_LAMBDA {
      // Adding 1.5 * 2^23 leaves the nearest integer in the low bits.
      using Half = VectorOf<int16_t, kVectorBytes / 2>::Type;
      store(to + at.first,
            __builtin_convertvector((Ints)(at.of(from) * scale + 12582912.0f), Half));
    });
  }

  const int64_t stride_;
  const Buffer<int16_t> values_;
  const Buffer<IntegerRow> rows_;
};

class IntegerWeights {
 public:
  // `column_of(index)` gives the whole numbers of one column, as floats, and their scale.
  template <class ColumnOf>
  IntegerWeights(int bits, int64_t depth, int64_t columns, const ColumnOf& column_of)
      : is_narrow_(bits == 8),
        stride_((ceil_div(depth, 2) | 1) * 2 * kLine<float>),
        values_(Buffer<int16_t>::zeros(ceil_div(columns, kLine<float>) * stride_ * bits / 16)),
        scales_(Buffer<float>::zeros(whole_lines<float>(columns))) {
    for (int64_t column = 0; column < columns; ++column) {
      const auto [weights, scale] = column_of(column);
      scales_[column] = scale;
      for (int64_t d = 0; d < depth; ++d) {
        is_narrow_ ? narrow()[index_of(column, d)] = weights[d]
                   : values_[index_of(column, d)] = weights[d];
      }
    }
  }

  float at(int64_t column, int64_t d) const {
    return is_narrow_ ? narrow()[index_of(column, d)] : values_[index_of(column, d)];
  }

  // The columns from `first`, which starts a line, to `end`; `depth` features from `first_feature`.
  void multiply(const QuantisedRows& in, const Row<float>* given, int64_t count,
                int64_t first_feature, int64_t depth, int64_t first, int64_t end) const {
    auto with = [&](auto* values, auto kVnni) HMLGSN_INLINE_LAMBDA {
      const IntegerMatrix<std::decay_t<decltype(*values)>, kVnni.value> matrix{
          values + index_of(first, first_feature & ~1), scales_.data(), stride_, first,
          end - first};
      gemm(in.rows(), count, 1, ceil_div(first_feature % 2 + depth, 2), matrix);
    };
    auto with_weights = [&](auto kVnni) HMLGSN_INLINE_LAMBDA {
      is_narrow_ ? with(narrow(), kVnni) : with(values_.data(), kVnni);
    };
#ifdef __AVX512BW__
    kHasVnni ? with_weights(std::true_type()) :
#endif
             with_weights(std::false_type());
    for (int64_t r = 0; r < count; ++r) {
      if (in.is_left_out(r)) add_in_floats(given[r], first_feature, depth, first, end);
    }
  }

 private:
  int8_t* narrow() const { return reinterpret_cast<int8_t*>(values_.data()); }
  int64_t index_of(int64_t column, int64_t d) const {
    return column / kLine<float> * stride_ + (d / 2 * kLine<float> + column % kLine<float>)*2 +
           d % 2;
  }

  // So that infinity closes a gate, as it does in float32. In int8 a zero may be a small weight.
  void add_in_floats(const Row<float>& row, int64_t first_feature, int64_t depth, int64_t first,
                     int64_t end) const {
    for (int64_t column = first; column < end; ++column) {
      for (int64_t d = 0; d < depth; ++d) {
        const float weight = at(column, first_feature + d) * scales_[column];
        if (weight != 0 || !is_narrow_ || !std::isinf(row.in[d]))
          row.out[column] += row.in[d] * weight;
      }
    }
  }

  bool is_narrow_;
  int64_t stride_;  // between panels, in weights
  Buffer<int16_t> values_;
  Buffer<float> scales_;
};

}  // namespace hmlgsn::HMLGSN_ISA
