// What the backward kernels hand to one another, in the workspace that backward.cu lays out.
#pragma once

#include "launch.cuh"
#include "rows.cuh"

namespace hmlgsn::cuda {

// The gradient before the max and the activation, which is zero for every width but the winner:
// [sentences, padded_length, widths, padded_groups]. Padding is not written.
struct Routed {
  void* data;
  int padded_groups;

  Strided as_words(const Layer& layer) const {
    const int64_t word = int64_t{layer.width_count} * padded_groups;
    return {data, {layer.batch.padded_length * word, word, 1}};
  }
};

// Each span's share of the weight gradients: [spans, taps, groups, features], in the type of sums.
// The taps of all widths lie end to end, in the layer's order.
struct Partials {
  void* data;
  Spans spans;
};

inline int64_t taps_before(const Layer& layer, int width_index) {
  return std::accumulate(layer.widths, layer.widths + width_index, int64_t{0});
}

int64_t input_gradient_workspace_bytes(const Layer& layer, const Device& device);
void launch_input_gradient(const Layer& layer, const Device& device, const Routed& routed,
                           void* grad_x, void* workspace);

Spans weight_gradient_spans(const Layer& layer, const Device& device);
void launch_weight_gradient(const Layer& layer, const Device& device, const Routed& routed,
                            const Partials& partials);

}  // namespace hmlgsn::cuda
