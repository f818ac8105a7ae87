// Threads that sum into one array each get a part of their own. The parts are then added in the
// order in which they were made, so the bits do not depend on the threads' timing.
#pragma once

#include <vector>

#include "common/simd.h"
#include "cpu/api.h"

namespace hmlgsn::HMLGSN_ISA {

template <class T>
class PartialSums {
 public:
  // Uninitialised and contiguous, or absent if `total` is. The total's rows may lie apart.
  Array part_of(const Array& total) {
    if (!total.data) return total;
    Array part = total;
    part.stride[0] = 1;
    for (int dim = 1; dim < total.dims; ++dim) part.stride[0] *= total.size[dim];
    part.data = room_.emplace_back(part.size[0] * part.stride[0]).data();
    pairs_.emplace_back(part, total);
    return part;
  }

  void add_to_totals() const {
    for (const auto& [part, total] : pairs_) {
      const int64_t run = total.stride[0] == part.stride[0] ? total.size[0] : 1;
      for (int64_t row = 0; row < total.size[0]; row += run) {
        add_row(part.template at<T>(row), run * part.stride[0], total.template at<T>(row));
      }
    }
  }

 private:
  std::vector<Buffer<T>> room_;
  std::vector<std::pair<Array, Array>> pairs_;  // each part, and its total
};

}  // namespace hmlgsn::HMLGSN_ISA
