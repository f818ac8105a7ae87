// Scratch in the computed type, in place of small arrays of halves: parameters, their gradients,
// states, or a few sentences of words.
#pragma once

#include <vector>

#include "common/parallel.h"
#include "cpu/halves.h"
#include "cpu/shape.h"

namespace hmlgsn::HMLGSN_ISA {

template <class T>
class Widened {
 public:
  explicit Widened(int threads) : threads_(threads) {}

  // Each points `array` at scratch, if it holds halves. It has up to three dimensions, and its rows
  // are contiguous. Of padded words, only those within `lengths` are read.
  void read(Array& array, const Array& lengths = {}) {
    if (!Stored<T>(array).is_half()) return;
    const Array given = std::exchange(array, scratch_for(array));
    convert(given, array, array.dims == 3 ? lengths : Array());
  }
  void write(Array& array) {
    if (!Stored<T>(array).is_half()) return;
    const Array given = std::exchange(array, scratch_for(array));
    written_.emplace_back(array, given);
  }

  // Rounds what was written into the arrays that were given.
  void finish() const {
    for (const auto& [scratch, given] : written_) convert(scratch, given, {});
  }

 private:
  Array scratch_for(const Array& array) {
    const Shape shape(array);
    return shape.array(room_.emplace_back(shape.count()).data());
  }

  void convert(const Array& from, const Array& to, const Array& lengths) const {
    const int64_t count = Shape(from).count(), last = from.last();
    if (count == 0) return;
    const int workers = workers_for(threads_, 8 * count);
    if (!lengths.dims && is_contiguous(from) && is_contiguous(to)) {
      return parallel_parts(workers, count, [&](int64_t first, int64_t end) {
        convert_row(Stored<T>(from) + first, end - first, Stored<T>(to) + first);
      });
    }
    const int64_t rows = from.dims == 3 ? from.size[1] : 1;
    parallel_parts(workers, from.size[0], [&](int64_t first, int64_t end) {
      for (int64_t i = first; i < end; ++i) {
        const int64_t real = lengths.dims ? std::min(rows, *lengths.at<int64_t>(i)) : rows;
        for (int64_t row = 0; row < real; ++row) {
          convert_row(Stored<T>(from) + (i * from.stride[0] + row * from.stride[1]), last,
                      Stored<T>(to) + (i * to.stride[0] + row * to.stride[1]));
        }
      }
    });
  }

  const int threads_;
  std::vector<Buffer<T>> room_;
  std::vector<std::pair<Array, Array>> written_;
};

}  // namespace hmlgsn::HMLGSN_ISA
