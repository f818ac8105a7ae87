// The convolution's filters, packed for the forward pass.
#pragma once

#include <vector>

#include "api.h"
#include "product.h"

namespace hmlgsn::HMLGSN_ISA {

inline int64_t count_taps(const Arrays& weights) {
  int64_t taps = 0;
  for (const Array& weight : weights) taps += weight.size[2];
  return taps;
}

// Each tap of each width as panels of [features, groups].
template <class T>
class Taps {
 public:
  explicit Taps(const Arrays& weights)
      : features_(weights[0].size[1]),
        columns_(whole_lines<T>(weights[0].size[0])),
        values_(count_taps(weights) * features_ * columns_) {
    for (const Array& weight : weights) reach_ = std::max(reach_, weight.size[2] / 2);
    by_offset_.resize(2 * reach_ + 1);
    T* next = values_.data();
    for (size_t i = 0; i < weights.size(); ++i) {
      const int64_t width = weights[i].size[2];
      for (int64_t group = 0; group < columns_; group += kLine<T>) {
        pack(weights[i], group, next);
        for (int64_t tap = 0; tap < width; ++tap, next += features_ * kLine<T>) {
          by_offset_[reach_ + tap - width / 2].push_back({next, int64_t(i) * columns_ + group});
        }
      }
    }
  }

  int64_t reach() const { return reach_; }
  bool finite() const { return finite_; }
  const std::vector<Panel<T>>& at(int64_t offset) const { return by_offset_[reach_ + offset]; }

 private:
  // One line of groups, from [group, feature, tap] to [tap, feature, group].
  void pack(const Array& weight, int64_t first_group, T* to) {
    const int64_t width = weight.size[2], panel = features_ * kLine<T>;
    const int64_t present = std::min<int64_t>(kLine<T>, weight.size[0] - first_group);
    const bool flat = weight.stride[2] == 1 && weight.stride[1] == width;
    for (int64_t tap = 0; tap < (flat ? 1 : width); ++tap) {
      const T* filters[kLine<T>] = {};
      for (int64_t g = 0; g < present; ++g) {
        filters[g] = row_of<T>(weight, first_group + g).data + tap * weight.stride[2];
      }
      // A flat filter is read straight through, and its values are dealt to the taps in turn.
      const int64_t turns = flat ? width : 1;
      auto next_line = [=, turn = int64_t{0}, line = to + tap * panel]() mutable {
        T* result = line + turn * panel;
        if (++turn == turns) turn = 0, line += kLine<T>;
        return result;
      };
      finite_ &= pack_columns(filters, flat ? 1 : weight.stride[1], features_ * turns, next_line);
    }
  }

  int64_t features_, columns_, reach_ = 0;
  bool finite_ = true;
  Buffer<T> values_;
  std::vector<std::vector<Panel<T>>> by_offset_;
};

}  // namespace hmlgsn::HMLGSN_ISA
