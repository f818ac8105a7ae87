// The two sides of a product as the tile reads them: halves widened, or any values rounded to pairs
// of bfloat16. A pair takes the place of one float, so panels and transposes serve both formats.
#pragma once

#include <optional>

#include "cpu/gemm/gemm.h"
#include "cpu/halves.h"

namespace hmlgsn::HMLGSN_ISA {

// Some of a row's features. A pair always starts at an even feature, and is filled with a zero.
struct Depth {
  int64_t first_feature, features;
  bool in_pairs;

  // In lanes.
  int64_t first() const { return in_pairs ? first_feature / 2 : first_feature; }
  int64_t size() const { return in_pairs ? ceil_div(first_feature % 2 + features, 2) : features; }
};

// `from` is at the first of the features. `to` has room for whole lines.
template <class T>
HMLGSN_INLINE void stage_row(Stored<T> from, Depth depth, T* to) {
  if (!depth.in_pairs) return convert_row<T>(from, depth.features, to);
#ifdef __AVX512BW__
  if (kHasBfloat16 && !from.is_half() && depth.first_feature % 2 == 0) {
    for (int64_t d = 0; d < depth.features; d += 2 * kLanes<T>, to += kLanes<T>) {
      const Vector<T> low = from.get({d, depth.features - d});
      const Vector<T> high = from.get({d + kLanes<T>, depth.features - d - kLanes<T>});
      Vector<T> pairs;
      asm("vcvtne2ps2bf16 %2, %1, %0" : "=v"(pairs) : "v"(high), "v"(low));
      store(to, pairs);
    }
    return;
  }
#endif
  if (depth.size() == 0) return;
  to[0] = to[depth.size() - 1] = 0;
  convert_row(from, depth.features, Stored<T>(to, Storage::kBfloat16) + depth.first_feature % 2);
}

// Rows whose `in` points at values in `storage`, as the tile reads them.
template <class T>
class StagedRows {
 public:
  StagedRows(const Row<T>* given, int64_t count, Storage storage, Depth depth) : rows_(given) {
    if (storage == Storage::kComputed && !depth.in_pairs) return;
    const int64_t stride = odd_lines<T>(depth.size());
    T* const values = values_.emplace(count * stride).data();
    Row<T>* const staged = staged_.emplace(count).data();
    for (int64_t r = 0; r < count; ++r) {
      stage_row<T>({given[r].in, storage}, depth, values + r * stride);
      staged[r] = {values + r * stride, given[r].start, given[r].out};
    }
    rows_ = staged;
  }

  const Row<T>* data() const { return rows_; }

 private:
  const Row<T>* rows_;
  std::optional<Buffer<T>> values_;
  std::optional<Buffer<Row<T>>> staged_;
};

// Each lane has the pair of `even`'s value and `odd`'s.
template <class T>
HMLGSN_INLINE Vector<T> paired(Vector<T> even, [[maybe_unused]] Vector<T> odd) {
  if constexpr (std::is_same_v<T, float>) {
    return (Vector<T>)(round_to_bfloat16(even) >> 16 | (round_to_bfloat16(odd) & 0xffff0000));
  }
  return even;  // doubles are never in pairs
}

// Row `row` of a matrix whose depth runs down its rows, which `row_at` gives: one of them, or a
// pair of them. It calls put(first column, values) for whole lines, with zeros past the `columns`.
template <class T, class RowAt, class Put>
HMLGSN_INLINE void stage_across(const RowAt& row_at, Depth depth, int64_t row, int64_t columns,
                                const Put& put) {
  const auto each = [&](const auto& values_at) HMLGSN_INLINE_LAMBDA {
    int64_t first = 0;
    for (; first + kLanes<T> <= columns; first += kLanes<T>)
      put(first, values_at({first, kLanes<T>}));
    for (; first % kLine<T> || first < columns; first += kLanes<T>) {
      put(first, values_at({first, columns - first}));
    }
  };
  with_storage<T>(row_at(depth.in_pairs ? 2 * row : row), [&](Stored<T> even) HMLGSN_INLINE_LAMBDA {
    if (!depth.in_pairs) return each([=](Lanes at) HMLGSN_INLINE_LAMBDA { return even.get(at); });
    const bool has_odd = 2 * row + 1 < depth.features;
    const Stored<T> odd(has_odd ? Stored<T>(row_at(2 * row + 1)).data : nullptr, even.storage);
    each([=](Lanes at) HMLGSN_INLINE_LAMBDA {
      return paired<T>(even.get(at), odd ? odd.get(at) : Vector<T>{});
    });
  });
}

// The same, into rows `first` to `end` of panels.
template <class T, class RowAt>
void pack_rows(const RowAt& row_at, Depth depth, int64_t first, int64_t end, Panels<T>& panels) {
  const int64_t stride = matrix_of(panels).stride;
  for (int64_t row = first; row < end; ++row) {
    T* const line = panels.line(0, row);
    stage_across<T>(row_at, depth, row, panels.columns(),
                    [=](uint64_t column, Vector<T> values) HMLGSN_INLINE_LAMBDA {
                      store(line + column / kLine<T> * stride + column % kLine<T>, values);
                    });
  }
}

}  // namespace hmlgsn::HMLGSN_ISA
