// The GEMM in integers, for frozen weights: out = start + (in . weights) * both scales.
//
// Each row of inputs and each column of weights is scaled to int16 with an L2 norm of at most
// 46,340, the root of 2^31. By Cauchy-Schwarz no 32-bit sum can then overflow, whatever the data.
// A panel is [pairs of the depth, a line of columns, 2], since one instruction multiplies a pair.
// int8 weights are widened as they are loaded. Sums are exact, so they have the same bits in any
// batch.
#pragma once

#include <cmath>
#include <vector>

#include "cpu/api.h"
#include "cpu/gemm/gemm.h"
#include "cpu/gemm/quantising.h"

namespace hmlgsn::HMLGSN_ISA {

// As `Matrix`.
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

// `begin` and `end` count pairs.
template <int Rows, int PanelCount, class Weight, bool Vnni>
__attribute__((noinline)) void microkernel(const IntegerRow* rows, int64_t,
                                           const IntegerMatrix<Weight, Vnni>& matrix, int64_t begin,
                                           int64_t end) {
  constexpr int kVectors = PanelCount * kVectorsPerLine, kStep = 2 * kLine<float>;
  const int64_t first = matrix.first, columns = matrix.columns, stride = matrix.stride;
  RegisterTile<Int16Pairs<Vnni>, Rows, kVectors> tile;
  const Weight* lines = matrix.lines + begin * kStep;
#pragma GCC unroll 2
  for (int64_t pair = begin; pair < end; ++pair, lines += kStep) {
    tile.add_products([&](int r)
                          HMLGSN_INLINE_LAMBDA { return lane_at<int32_t>(rows[r].in + 2 * pair); },
                      [&](int v) HMLGSN_INLINE_LAMBDA {
                        return (Ints)load_pairs(lines + v / kVectorsPerLine * stride +
                                                v % kVectorsPerLine * kLanes<int16_t>);
                      });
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
          __builtin_convertvector(tile.sums[r][v], Vector<float>) * load(scales + at.first);
      at.set(out, at.of(start) + product * scale);
    }
  }
}

class IntegerWeights {
 public:
  // `column_of(index)` gives the whole numbers of one column, as floats, and their scale. `balance`
  // is null, or has a factor for each input.
  template <class ColumnOf>
  IntegerWeights(int bits, int64_t depth, int64_t columns, const float* balance,
                 const ColumnOf& column_of)
      : is_narrow_(bits == 8),
        stride_((ceil_div(depth, 2) | 1) * 2 * kLine<float>),
        values_(Buffer<int16_t>::zeros(ceil_div(columns, kLine<float>) * stride_ * bits / 16,
                                       Lifetime::kLasting)),
        scales_(Buffer<float>::zeros(whole_lines<float>(columns), Lifetime::kLasting)),
        balance_(balance, balance ? balance + depth : nullptr) {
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

  const float* scales() const { return scales_.data(); }
  const float* balance(int64_t first_feature = 0) const {
    return balance_.empty() ? nullptr : &balance_[first_feature];
  }
  int64_t panel_stride() const { return stride_; }
  bool is_narrow() const { return is_narrow_; }

  // `count` panels in int16, from that of `column`. Narrow ones are widened into `room`.
  const int16_t* wide_panels(int64_t column, int64_t count, int16_t* room) const {
    const int64_t first = column / kLine<float> * stride_;
    if (!is_narrow_) return &values_[first];
    for (int64_t i = 0; i < count * stride_; i += kLanes<int16_t>) {
      store(room + i, load_pairs(narrow() + first + i));
    }
    return room;
  }

  // For an input that no whole number holds, so that infinity closes a gate, as it does in float32.
  // In int8 a zero may be a small weight.
  float product_in_floats(float value, int64_t column, int64_t d) const {
    const float weight = at(column, d) * scales_[column] * (balance_.empty() ? 1 : balance_[d]);
    return weight == 0 && is_narrow_ && std::isinf(value) ? 0 : value * weight;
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
    with_vnni([&](auto kVnni) HMLGSN_INLINE_LAMBDA {
      is_narrow_ ? with(narrow(), kVnni) : with(values_.data(), kVnni);
    });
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

  void add_in_floats(const Row<float>& row, int64_t first_feature, int64_t depth, int64_t first,
                     int64_t end) const {
    for (int64_t column = first; column < end; ++column) {
      for (int64_t d = 0; d < depth; ++d) {
        row.out[column] += product_in_floats(row.in[d], column, first_feature + d);
      }
    }
  }

  bool is_narrow_;
  int64_t stride_;  // between panels, in weights
  Buffer<int16_t> values_;
  Buffer<float> scales_;
  std::vector<float> balance_;
};

}  // namespace hmlgsn::HMLGSN_ISA
