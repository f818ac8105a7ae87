// A stretch is the input of some steps, copied with its padding into rows that the tile can read at
// any tap's offset: [channel, row, column]. It is a part of one sample, or several short samples
// end to end. The columns between two samples are computed too, and thrown away.
#pragma once

#include "cpu/conv1d/taps.h"
#include "cpu/gemm/packing.h"

namespace hmlgsn::HMLGSN_ISA {

struct Stretch {
  int64_t first_sample, samples, first_step, steps;
  int64_t slot;  // columns from one sample to the next

  int64_t columns() const { return (samples - 1) * slot + steps; }
};

// Deals `count` groups of `stride` values into `rows` rows. It reads and writes whole vectors, and
// rows in multiples of kPartLanes.
template <class T>
void deal(const T* from, int64_t stride, int64_t count, int64_t rows, T* to, int64_t row_size) {
  for (int64_t row = 0; row < rows; row += kPartLanes<T>) {
    for (int64_t i = 0; i < count; i += kLanes<T>) {
      transpose_block<kPartLanes<T>>(from + i * stride + row, stride, to + row * row_size + i,
                                     row_size);
    }
  }
}

// The reverse, for `stride` rows. A write past a group's end is overwritten by a later one.
template <class T>
void interleave_rows(const T* from, int64_t row_size, int64_t count, int64_t stride, T* to) {
  constexpr int kPart = kPartLanes<T>;
  for (int64_t row = (stride - 1) / kPart * kPart; row >= 0; row -= kPart) {
    for (int64_t i = 0; i < count; i += kLanes<T>) {
      Vector<T> values[kPart];
      HMLGSN_UNROLL
      for (int r = 0; r < kPart; ++r) {
        values[r] = load(from + std::min<int64_t>(row + r, stride - 1) * row_size + i);
      }
      transpose_parts<T>(values);
      HMLGSN_UNROLL
      for (int lane = 0; lane < kLanes<T>; ++lane) {
        store_part(to + (i + lane) * stride + row, values[lane % kPart], lane / kPart);
      }
    }
  }
}

template <class T>
HMLGSN_INLINE void fill_zeros(T* to, int64_t count) {
  for_each_vector<T>(count, [=](Lanes at) HMLGSN_INLINE_LAMBDA { at.set(to, Vector<T>{}); });
}

template <class T>
class StretchRows {
 public:
  StretchRows(const Conv1d& call, const Taps& taps, const Steps& steps, const Stretch& stretch)
      : used(whole_lines<T>(whole_lines<T>(stretch.columns()) + taps.reach)),
        row_size(odd_lines<T>(used + kLine<T>)),
        x_(call.x),
        taps_(taps),
        stretch_(stretch),
        channels_(call.shape.group_channels()),
        start_(steps.first_input + stretch.first_step * taps.input_stride),
        values_((channels_ * taps.rows + kPartLanes<T>)*row_size),
        line_(taps.input_stride > 1 ? used * taps.input_stride + kPartLanes<T> : 0) {}

  T* row(int64_t channel, int64_t index = 0) const {
    return &values_[(channel * taps_.rows + index) * row_size];
  }

  // With the channels of one group.
  void fill(int64_t group) const {
    const T* const first = x_.at<T>(stretch_.first_sample) + group * channels_ * x_.stride[1];
    if (x_.stride[1] == 1 && x_.stride[2] != 1 && channels_ > 1) return fill_transposing(first);
    const int64_t stride = taps_.input_stride, span = stretch_.slot * stride;
    const int64_t done = stretch_.samples * span;
    if (stride == 1) {  // sample by sample, since the rows of a short one share lines
      for (int64_t i = 0; i < stretch_.samples; ++i) {
        for (int64_t c = 0; c < channels_; ++c) {
          copy_padded(first + i * x_.stride[0] + c * x_.stride[1], span, row(c) + i * span);
        }
      }
      for (int64_t c = 0; c < channels_; ++c) fill_zeros(row(c) + done, used - done);
      return;
    }
    fill_zeros(&line_[done], used * stride - done);
    for (int64_t c = 0; c < channels_; ++c) {
      for (int64_t i = 0; i < stretch_.samples; ++i) {
        copy_padded(first + i * x_.stride[0] + c * x_.stride[1], span, &line_[i * span]);
      }
      deal(line_.data(), stride, used, taps_.rows, row(c), row_size);
    }
  }

  const int64_t used;  // columns of each row, which are all set
  const int64_t row_size;

 private:
  HMLGSN_INLINE void copy_padded(const T* channel, int64_t count, T* to) const {
    const int64_t begin = std::clamp<int64_t>(-start_, 0, count);
    const int64_t end = std::clamp<int64_t>(x_.size[2] - start_, begin, count), step = x_.stride[2];
    fill_zeros(to, begin);
    if (step == 1 && begin < end) {
      copy_row(channel + start_ + begin, end - begin, to + begin);
    } else {
      for (int64_t i = begin; i < end; ++i) to[i] = channel[(start_ + i) * step];
    }
    fill_zeros(to + end, count - end);
  }

  // From input whose channels are contiguous.
  void fill_transposing(const T* first) const {
    const int64_t stride = taps_.input_stride, slot = stretch_.slot;
    for (int64_t i = 0; i < channels_ * taps_.rows; ++i) fill_zeros(row(0, i), used);
    for (int64_t i = 0; i < stretch_.samples; ++i) {
      for (int64_t index = 0; index < taps_.rows; ++index) {
        const int64_t start = start_ + index;
        const int64_t begin = std::min(ceil_div(std::max<int64_t>(-start, 0), stride), slot);
        const int64_t end =
            std::min(ceil_div(std::max<int64_t>(x_.size[2] - start, 0), stride), slot);
        if (begin >= end) continue;
        transpose_matrix(first + i * x_.stride[0] + (start + begin * stride) * x_.stride[2],
                         stride * x_.stride[2], end - begin, channels_,
                         row(0, index) + i * slot + begin, taps_.rows * row_size, end - begin);
      }
    }
  }

  const Array& x_;
  const Taps& taps_;
  const Stretch& stretch_;
  const int64_t channels_, start_;
  const Buffer<T> values_;
  const Buffer<T> line_;  // one channel, before it is dealt
};

}  // namespace hmlgsn::HMLGSN_ISA
