// Every conv1d as steps of stride 1. A channel's input is dealt into `rows` rows, one for each
// phase of the stride, so that from one step to the next a tap moves one place along its row.
//
// A transposed convolution reads one row, and each step gives `phases` neighbouring outputs. Each
// phase is a plain convolution with some of the taps.
#pragma once

#include <vector>

#include "common/simd.h"
#include "cpu/api.h"

namespace hmlgsn::HMLGSN_ISA {

struct Tap {
  int64_t index;  // in the filter
  int64_t row, offset;
};

struct Taps {
  explicit Taps(const Conv1dShape& shape)
      : input_stride(shape.transposed ? 1 : shape.stride),
        rows(std::min(input_stride, (shape.width - 1) * shape.dilation + 1)),
        reach((shape.width - 1) * shape.dilation / shape.stride),
        by_phase(shape.transposed ? shape.stride : 1) {
    for (int64_t k = 0; k < shape.width; ++k) {
      const int64_t phase = k * shape.dilation % shape.stride,
                    far = k * shape.dilation / shape.stride;
      shape.transposed ? by_phase[phase].push_back({k, 0, reach - far})
                       : by_phase[0].push_back({k, phase, far});
    }
  }

  int64_t phases() const { return by_phase.size(); }

  int64_t input_stride, rows;
  int64_t reach;  // the largest offset
  std::vector<std::vector<Tap>> by_phase;
};

// Where one call's steps lie in a sample's input and output.
struct Steps {
  Steps(const Conv1d& call, const Taps& taps)
      : first_input(call.shape.transposed ? call.padding / taps.phases() - taps.reach
                                          : -call.padding),
        skipped(call.shape.transposed ? call.padding % taps.phases() : 0),
        count(ceil_div(skipped + call.out.size[2] * call.ending.pool, taps.phases())) {}

  int64_t first_input;  // the position at the start of row 0
  int64_t skipped;      // outputs of step 0 that come before the first
  int64_t count;
};

}  // namespace hmlgsn::HMLGSN_ISA
