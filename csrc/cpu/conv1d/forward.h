// Torch's conv1d, conv_transpose1d and linear. A result is the plain sum of its own window's terms.
#pragma once

#include "cpu/conv1d/along_filters.h"
#include "cpu/conv1d/along_time.h"

namespace hmlgsn::HMLGSN_ISA {

// Whichever of the two leaves fewer lanes idle.
template <class T>
bool takes_filters_in_lanes(const Conv1d& call) {
  const Conv1dShape& shape = call.shape;
  if (shape.is_linear || shape.groups > 1 || call.ending.pool > 1) return shape.is_linear;
  if (call.out.size[2] == 1 && shape.filters >= kLine<T>) return true;  // it transposes nothing
  const int64_t batch = call.x.size[0], reach = (shape.width - 1) * shape.dilation / shape.stride;
  const int64_t steps = ceil_div(call.out.size[2], shape.transposed ? shape.stride : 1);
  const int64_t columns =
      std::min(batch * whole_lines<T>(steps), whole_lines<T>(batch * (steps + reach) - reach));
  // Gathering a window costs as much as multiplying it by two lines of filters.
  return batch * steps * (whole_lines<T>(shape.filters) + 2 * kLine<T>) < columns * shape.filters;
}

template <class T>
void conv1d_forward(const Conv1d& call) {
  const Conv1dShape& shape = call.shape;
  const int64_t outputs = call.out.size[0] * call.out.size[2];
  if (outputs == 0) return;
  prefer_huge_pages(call.out.data, outputs * shape.filters * sizeof(T));
  const int64_t depth =
      shape.group_channels() * shape.width / (shape.transposed ? shape.stride : 1);
  // Reading and writing a value costs about as much as 16 multiply-adds.
  const int workers =
      workers_for(call.threads, outputs * call.ending.pool * shape.filters * (depth + 16));
  const bool along_filters = takes_filters_in_lanes<T>(call);
  std::optional<Conv1dWeights<T>> own;
  if (!call.packed) {
    const bool is_few = along_filters && outputs <= std::min<int64_t>(depth / 4, 48);
    own.emplace(call, is_few ? Packing::kNever : Packing::kOnce, workers);
  }
  const auto& weights = call.packed ? static_cast<const Conv1dWeights<T>&>(*call.packed) : *own;
  along_filters ? AlongFilters<T>(call, weights).run() : along_time(call, weights, workers);
}

}  // namespace hmlgsn::HMLGSN_ISA
