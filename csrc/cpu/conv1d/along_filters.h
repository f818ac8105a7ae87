// A conv1d with the filters in the lanes: each output position is a row of the GEMM. This is how a
// linear layer runs, and a convolution with too few positions to fill the lanes. It has no groups.
//
// A window is read where it lies if it is laid out as the weights are, and is gathered otherwise.
#pragma once

#include "cpu/conv1d/ending.h"
#include "cpu/conv1d/weights.h"

namespace hmlgsn::HMLGSN_ISA {

template <class T>
class AlongFilters {
 public:
  AlongFilters(const Conv1d& call, const Conv1dWeights<T>& weights)
      : call_(call),
        shape_(call.shape),
        weights_(weights),
        taps_(weights.taps),
        steps_(call, taps_),
        positions_(call.out.size[2]),
        row_size_(odd_lines<T>(shape_.filters)),
        writes_in_place_(shape_.is_linear || positions_ == 1) {}

  void run() const {
    const int64_t count = call_.out.size[0] * positions_;
    const int workers =
        gemm_workers(call_.threads, count, weights_.depth / taps_.phases(), shape_.filters);
    // Threads take rows where each gets enough to pay for reading the weights, and else columns.
    const bool share_rows = count >= 4 * kMR * workers;
    parallel_parts(share_rows ? workers : 1, count, [&](int64_t first, int64_t end) {
      const int64_t passes = ceil_div(end - first, kMostRows * taps_.phases());
      const int64_t size = ceil_div(end - first, std::max<int64_t>(passes, 1) * kMR) * kMR;
      for (; first < end; first += size) {
        run_rows(first, std::min(size, end - first), share_rows ? 1 : workers);
      }
    });
  }

 private:
  static constexpr int64_t kMostRows = 128 / kMR * kMR;

  // `count` outputs from `first`, among those of all the samples.
  void run_rows(int64_t first, int64_t count, int workers) const {
    const int64_t most = std::min(count, ceil_div(positions_, taps_.phases()) * call_.out.size[0]);
    const Buffer<T> sums(writes_in_place_ ? 0 : count * row_size_);
    const Buffer<T> windows(shape_.is_linear ? 0 : most * weights_.depth);
    const auto zeros = Buffer<T>::zeros(call_.bias.dims ? 0 : shape_.filters);
    const T* const bias = call_.bias.dims ? call_.bias.at<T>() : zeros.data();
    const Buffer<Row<T>> rows(count);
    for (int64_t phase = 0; phase < taps_.phases(); ++phase) {
      int64_t used = 0, sample = first / positions_, position = first % positions_;
      for (int64_t i = 0; i < count; ++i, ++position) {
        if (position == positions_) ++sample, position = 0;
        int64_t step = position;
        if (taps_.phases() > 1) {
          if ((position + steps_.skipped) % taps_.phases() != phase) continue;
          step = (position + steps_.skipped) / taps_.phases();
        }
        T* const out = writes_in_place_ ? call_.out.at<T>(sample) + position * call_.out.stride[2]
                                        : &sums[i * row_size_];
        rows[used] = {window(sample, step, phase, windows.data(), used), bias, out};
        ++used;
      }
      multiply(rows.data(), used, phase, workers);
      if constexpr (std::is_same_v<T, float>) {
        for (int64_t r = 0; r < used && call_.ending.changes_values(); ++r) {
          end_filters(call_.ending, shape_.filters, rows[r].out);
        }
      }
    }
    if (!writes_in_place_) write(sums.data(), first, count);
  }

  // Laid out as a row of the weights. If it must be gathered, it is number `index` in `room`.
  const T* window(int64_t sample, int64_t step, int64_t phase, T* room, int64_t index) const {
    const Array& x = call_.x;
    const T* const input = x.at<T>(sample);
    if (shape_.is_linear) return input + step * x.stride[2];
    const int64_t start = steps_.first_input + step * taps_.input_stride;
    if (lies_as_the_weights() && start >= 0 && start + shape_.width <= x.size[2]) {
      return input + start * x.stride[2];
    }
    T* const window = room + index * weights_.depth;
    for (const Tap& tap : taps_.by_phase[phase]) {
      const int64_t position = start + tap.offset * taps_.input_stride + tap.row;
      const int64_t from_step = x.stride[1], to_step = weights_.channel_step;
      T* const to = window + tap.index * weights_.tap_step;
      if (position < 0 || position >= x.size[2]) {
        for (int64_t c = 0; c < shape_.channels; ++c) to[c * to_step] = 0;
        continue;
      }
      const T* const from = input + position * x.stride[2];
      for (int64_t c = 0; c < shape_.channels; ++c) to[c * to_step] = from[c * from_step];
    }
    return window;
  }

  bool lies_as_the_weights() const {
    const int64_t* strides = call_.x.stride;
    return !shape_.transposed && shape_.dilation == 1 &&
           (shape_.channels == 1 || strides[1] == weights_.channel_step) &&
           (shape_.width == 1 || strides[2] == weights_.tap_step);
  }

  // Whole numbers have a scale for each tap's block of channels.
  void multiply(Row<T>* rows, int64_t count, int64_t phase, int workers) const {
    const bool is_integer = weights_.matrix->integers();
    int64_t at = 0;
    auto add = [&](int64_t first, int64_t depth) {
      for (int64_t r = 0; r < count; ++r) rows[r].in += first - at;
      weights_.matrix->apply(workers, rows, count, at = first, depth, 0, shape_.filters);
      for (int64_t r = 0; r < count; ++r) rows[r].start = rows[r].out;
    };
    if (!is_integer && taps_.phases() == 1) return add(0, weights_.depth);
    if (taps_.by_phase[phase].empty()) return add(0, 0);
    const int64_t block = is_integer ? kScaledChannels : shape_.channels;
    for (const Tap& tap : taps_.by_phase[phase]) {
      for (int64_t c = 0; c < shape_.channels; c += block) {
        add(tap.index * weights_.tap_step + c, std::min(block, shape_.channels - c));
      }
    }
  }

  void write(const T* sums, int64_t first, int64_t count) const {
    for (int64_t done = 0, some; done < count; done += some) {
      const int64_t sample = (first + done) / positions_, position = (first + done) % positions_;
      some = std::min(count - done, positions_ - position);
      transpose_matrix(sums + done * row_size_, row_size_, some, shape_.filters,
                       call_.out.at<T>(sample) + position, positions_, some);
    }
  }

  const Conv1d& call_;
  const Conv1dShape& shape_;
  const Conv1dWeights<T>& weights_;
  const Taps& taps_;
  const Steps steps_;
  const int64_t positions_, row_size_;
  const bool writes_in_place_;
};

}  // namespace hmlgsn::HMLGSN_ISA
