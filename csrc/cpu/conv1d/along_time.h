// A conv1d with time in the lanes, by the direct method. Nothing is transposed: dilation is an
// offset, a group is a range of filters, and a depthwise filter is a tile of one row.
//
// A task takes one stretch through some filters. The stretch stays in L2. Within it, a tile's
// columns of a block of channels stay in L1, while a block of filters' weights stream past them.
// Sums go straight to the output, unless they must be interleaved, pooled or cut into samples.
#pragma once

#include <numeric>
#include <optional>
#include <vector>

#include "cpu/conv1d/ending.h"
#include "cpu/conv1d/quantised_stretch.h"
#include "cpu/conv1d/time_tile.h"
#include "cpu/conv1d/weights.h"

namespace hmlgsn::HMLGSN_ISA {

// How a call is cut into stretches.
template <class T>
class Stretches {
 public:
  Stretches(const Conv1d& call, const Taps& taps, const Steps& steps, int64_t at_least)
      : batch_(call.x.size[0]), steps_(steps.count), reach_(taps.reach) {
    constexpr int64_t kMostBytes = 256 << 10, kTile = kNRPanels * kLine<T>;
    const int64_t rows = call.shape.group_channels() * taps.rows;
    // A stretch is copied with its reach, so it should be longer than that.
    const int64_t fitting = kMostBytes / sizeof(T) / rows - reach_;
    int64_t most = std::clamp<int64_t>(fitting, std::max<int64_t>(96, reach_),
                                       std::max<int64_t>(768, 4 * reach_));
    most = std::min(most, std::max<int64_t>(ceil_div(batch_ * (steps_ + reach_), at_least), 96));
    if (batch_ > 1 && steps_ + reach_ < whole_lines<T>(steps_) + kLine<T> / 2) {
      samples_ = ceil_div(batch_, ceil_div(batch_, std::max<int64_t>(most / (steps_ + reach_), 1)));
    }
    const int64_t unit = std::lcm(kTile, call.ending.pool);
    size_ = ceil_div(steps_, ceil_div(steps_, most) * unit) * unit;
    if (samples_ > 1) size_ = steps_;
    per_sample_ = ceil_div(steps_, size_);
  }

  int64_t count() const { return ceil_div(batch_, samples_) * per_sample_; }

  Stretch operator[](int64_t index) const {
    const int64_t sample = index / per_sample_ * samples_, step = index % per_sample_ * size_;
    const int64_t steps = std::min(size_, steps_ - step);
    return {sample, std::min(samples_, batch_ - sample), step, steps, steps + reach_};
  }

 private:
  const int64_t batch_, steps_, reach_;
  int64_t samples_ = 1, size_, per_sample_;
};

template <class T>
class StretchForward {
 public:
  StretchForward(const Conv1d& call, const Conv1dWeights<T>& weights, const Steps& steps,
                 const Stretch& stretch, const T* bias)
      : call_(call),
        weights_(weights),
        taps_(weights.taps),
        steps_(steps),
        stretch_(stretch),
        bias_(bias),
        integers_(weights.matrix->integers()),
        input_(call, taps_, steps, stretch),
        channels_(call.shape.group_channels()),
        columns_(stretch.columns()),
        block_filters_(std::min(whole_lines<T>(std::max<int64_t>(128 / taps_.phases(), 1)),
                                whole_lines<T>(call.shape.group_filters()))),
        writes_in_place_(stretch.samples == 1 && taps_.phases() == 1 && call.ending.pool == 1),
        sum_size_(odd_lines<T>(columns_ + (call.ending.pool + 1) * kLine<T>)),
        sums_(writes_in_place_ ? 0 : block_filters_ * taps_.phases() * sum_size_),
        line_(taps_.phases() > 1 ? sum_size_ * taps_.phases() + kLine<T> : 0),
        offsets_(call.shape.width) {
    const int64_t per_lane = integers_ ? 2 : 1;
    TapOffsets* next = offsets_.data();
    for (const std::vector<Tap>& phase : taps_.by_phase) {
      for (const Tap& tap : phase) {
        *next++ = {tap.index * weights.tap_step / per_lane * kLine<T>,
                   tap.row * input_.row_size + tap.offset};
      }
    }
  }

  void run(int64_t first_filter, int64_t end_filter) {
    const int64_t per_group = call_.shape.group_filters();
    for (int64_t group = first_filter / per_group; first_filter < end_filter; ++group) {
      input_.fill(group);
      if constexpr (std::is_same_v<T, float>) {
        if (integers_) quantised_.emplace(input_, channels_, taps_.rows, integers_->balance());
      }
      const int64_t end = std::min(end_filter, (group + 1) * per_group);
      for (int64_t count; first_filter < end; first_filter += count) {
        count = std::min(block_filters_, end - first_filter);
        compute(first_filter, count);
        if (call_.ending.changes_values()) end_sums(first_filter, count);
        if (!writes_in_place_)
          call_.ending.pool > 1 ? write_pooled(first_filter, count) : write(first_filter, count);
      }
    }
  }

 private:
  // A block's sums are [filter, phase, column].
  T* sums_of(int64_t first_filter, int64_t phase) const {
    if (!writes_in_place_) return &sums_[phase * sum_size_];
    return out_of(0, first_filter) + stretch_.first_step;
  }
  int64_t sum_stride() const {
    return writes_in_place_ ? call_.out.stride[1] : taps_.phases() * sum_size_;
  }

  void compute(int64_t first, int64_t count) const {
    if constexpr (std::is_same_v<T, float>) {
      if (integers_) {
        const int64_t panels = ceil_div(count, kLine<T>), stride = integers_->panel_stride();
        const Buffer<int16_t> room(integers_->is_narrow() ? panels * stride : 0);
        const int16_t* const wide = integers_->wide_panels(first, panels, room.data());
        with_vnni([&](auto kVnni) {
          multiply<Int16Pairs<kVnni.value>>(first, count, reinterpret_cast<const int32_t*>(wide),
                                            stride / 2);
        });
        return add_left_out(first, count);
      }
    }
    const Panels<T>& panels = *weights_.matrix->panels();
    multiply<Floats<T>>(first, count, panels.line(first / kLine<T>, 0), matrix_of(panels).stride);
  }

  // `panels` start with that of filter `first`.
  template <class Format>
  void multiply(int64_t first, int64_t count, const typename Format::Lane* panels,
                int64_t panel_stride) const {
    constexpr int64_t kPerLane = Format::kIsInteger ? 2 : 1;
    const int64_t most_lines = count == 1 ? kWidePanels : kNRPanels;
    TimeTile<Format, T> work{};
    work.end_of_taps = offsets_.data();
    work.weight_step = weights_.channel_step * kLine<T>;
    work.input_step = taps_.rows * input_.row_size;
    work.out_stride = sum_stride();
    for (int64_t phase = 0; phase < taps_.phases(); ++phase) {
      work.taps = work.end_of_taps, work.end_of_taps += taps_.by_phase[phase].size();
      for (int64_t channel = 0, some; channel < channels_; channel += some) {
        some = next_channels(channel, kPerLane);
        work.channels = ceil_div(some, kPerLane);
        for (int64_t column = 0; column < columns_; column += work.columns) {
          const int64_t lines = next_share(ceil_div(columns_ - column, kLine<T>), most_lines);
          work.columns = std::min(lines * kLine<T>, columns_ - column);
          if constexpr (Format::kIsInteger) {
            work.input = quantised_->pairs(channel) + column;
            work.input_scales = quantised_->scales(channel) + column;
          } else {
            work.input = input_.row(channel) + column;
          }
          const auto* panel = panels + channel / kPerLane * work.weight_step;
          for (int64_t done = 0, rows; done < count; done += rows, panel += panel_stride) {
            const int64_t filter = first + done, lane = filter % kLine<T>;
            rows = std::min(kLine<T> - lane, count - done);
            work.weights = panel + lane;
            if constexpr (Format::kIsInteger) work.filter_scales = integers_->scales() + filter;
            work.bias = channel == 0 ? bias_ + filter : nullptr;
            work.out = sums_of(first, phase) + done * work.out_stride + column;
            run_time_tiles(work, rows);
          }
        }
      }
    }
  }

  // As many as stay in L1, and no more than share a scale.
  HMLGSN_INLINE int64_t next_channels(int64_t first, int64_t per_lane) const {
    const int64_t left = std::min(channels_ - first, kScaledChannels - first % kScaledChannels);
    if (left <= 16) return left;
    constexpr int64_t kMostLines = (24 << 10) / kLineBytes;
    const int64_t taps = ceil_div(call_.shape.width, taps_.phases());
    const int64_t lines = std::min(taps_.rows * (kNRPanels + ceil_div(taps_.reach, kLine<T>)),
                                   taps * (kNRPanels + 1));
    const int64_t most = std::max<int64_t>(kMostLines / lines, 16) * per_lane;
    return std::min(ceil_div(left, ceil_div(left, most) * per_lane) * per_lane, left);
  }

  void add_left_out(int64_t first, int64_t count) const {
    for (const QuantisedStretch::LeftOut& place : quantised_->left_out) {
      const int64_t end = std::min(place.first_channel + kScaledChannels, channels_);
      for (int64_t phase = 0; phase < taps_.phases(); ++phase) {
        for (const Tap& tap : taps_.by_phase[phase]) {
          const int64_t column = place.column - tap.offset;
          if (tap.row != place.row || column < 0 || column >= columns_) continue;
          for (int64_t i = 0; i < count; ++i) {
            T& sum = sums_of(first, phase)[i * sum_stride() + column];
            for (int64_t c = place.first_channel; c < end; ++c) {
              sum += integers_->product_in_floats(input_.row(c, place.row)[place.column], first + i,
                                                  tap.index * weights_.tap_step + c);
            }
          }
        }
      }
    }
  }

  void end_sums(int64_t first, int64_t count) const {
    if constexpr (std::is_same_v<T, float>) {
      for (int64_t phase = 0; phase < taps_.phases(); ++phase) {
        T* sums = sums_of(first, phase);
        for (int64_t i = 0; i < count; ++i, sums += sum_stride()) {
          end_positions(call_.ending, first + i, sums, columns_, sums);
        }
      }
    }
  }

  void write_pooled(int64_t first, int64_t count) const {
    const int64_t pool = call_.ending.pool;
    for (int64_t sample = 0; sample < stretch_.samples; ++sample) {
      for (int64_t i = 0; i < count; ++i) {
        max_pool(&sums_[i * sum_stride() + sample * stretch_.slot], pool, stretch_.steps / pool,
                 out_of(sample, first + i) + stretch_.first_step / pool);
      }
    }
  }

  void write(int64_t first, int64_t count) const {
    const int64_t phases = taps_.phases(), start = stretch_.first_step * phases - steps_.skipped;
    const int64_t begin = std::max<int64_t>(start, 0);
    const int64_t end = std::min(start + stretch_.steps * phases, call_.out.size[2]);
    for (int64_t i = 0; phases > 1 && i < count; ++i) {
      interleave_rows(&sums_[i * sum_stride()], sum_size_, columns_, phases, line_.data());
      const bool is_alone = stretch_.samples == 1;
      T* const to = is_alone ? out_of(0, first + i) + begin : &sums_[i * sum_stride()];
      is_alone ? copy_row(&line_[begin - start], end - begin, to)
               : copy_row(line_.data(), columns_ * phases, to);
    }
    if (phases > 1 && stretch_.samples == 1) return;
    // Sample by sample, since the rows of a short one share lines.
    for (int64_t sample = 0; sample < stretch_.samples; ++sample) {
      const T* sums = &sums_[sample * stretch_.slot * phases + begin - start];
      T* out = out_of(sample, first) + begin;
      for (int64_t i = 0; i < count; ++i, sums += sum_stride(), out += call_.out.stride[1]) {
        copy_row(sums, end - begin, out);
      }
    }
  }

  T* out_of(int64_t sample, int64_t filter) const {
    return call_.out.at<T>(stretch_.first_sample + sample) + filter * call_.out.stride[1];
  }

  const Conv1d& call_;
  const Conv1dWeights<T>& weights_;
  const Taps& taps_;
  const Steps& steps_;
  const Stretch& stretch_;
  const T* const bias_;
  const IntegerWeights* const integers_;
  const StretchRows<T> input_;
  std::optional<QuantisedStretch> quantised_;
  const int64_t channels_, columns_, block_filters_;
  const bool writes_in_place_;
  const int64_t sum_size_;
  const Buffer<T> sums_, line_;
  const Buffer<TapOffsets> offsets_;  // phase by phase
};

template <class T>
void along_time(const Conv1d& call, const Conv1dWeights<T>& weights, int workers) {
  const Steps steps(call, weights.taps);
  const Stretches<T> stretches(call, weights.taps, steps, call.shape.groups > 1 ? 1 : workers);
  const int64_t filters = call.shape.filters, panels = ceil_div(filters, kLine<T>);
  // Where stretches are too few to share, each is copied again for another part of the filters.
  const bool enough = stretches.count() >= 4 * workers;
  const int64_t parts =
      enough ? 1
             : std::min<int64_t>(panels, workers / std::gcd<int64_t>(workers, stretches.count()));
  const auto zeros = Buffer<T>::zeros(call.bias.dims ? 0 : filters);
  const T* const bias = call.bias.dims ? call.bias.at<T>() : zeros.data();
  parallel_for(workers, stretches.count() * parts, [&](int64_t task) {
    const Stretch stretch = stretches[task / parts];
    const int64_t part = task % parts;
    StretchForward<T>(call, weights, steps, stretch, bias)
        .run(panels * part / parts * kLine<T>,
             std::min(panels * (part + 1) / parts * kLine<T>, filters));
  });
}

}  // namespace hmlgsn::HMLGSN_ISA
