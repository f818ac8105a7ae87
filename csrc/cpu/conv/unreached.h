// A weight's gradient is exactly zero if no nonzero value of a word meets a nonzero gradient at its
// tap. Toom-Cook's method leaves rounding noise there, which Adam would make a full step.
//
// A lane of integers has a bit for each word of a batch, so one AND tests a batch of words against
// a vector of filters. Batches are read as they are needed, and in dense data the first will do.
#pragma once

#include <vector>

#include "cpu/conv/sum_gradients.h"

namespace hmlgsn::HMLGSN_ISA {

template <class T>
class UnreachedWeights {
 public:
  UnreachedWeights(const ConvPlan<T>& plan, const Array& grad_out, const Strip& strip,
                   const std::vector<Tile>& tiles)
      : plan_(plan),
        strip_(strip),
        tiles_(tiles),
        gradients_(plan, grad_out),
        width_(strip.lines.size() * kLine<T>) {}

  // `taps` are the gradients of some features of a line of filters: [feature, tap, filter].
  void clear(int64_t index, int64_t first_feature, int64_t features, T* taps) {
    if (batches_.empty()) read_first_batch();
    const FilterLine& line = strip_.lines[index];
    const int64_t first_column = column_of(index);
    for (int64_t feature = first_feature; feature < first_feature + features; ++feature) {
      if (meets_every_weight_[index] && batches_[0].features[feature] == batches_[0].words) {
        taps += line.width * kLine<T>;
        continue;
      }
      for (int64_t tap = 0; tap < line.width; ++tap, taps += kLine<T>) {
        for (int64_t v = 0; v < kLine<T>; v += kLanes<T>) {
          const Vector<T> values = load(taps + v);
          const Mask<T> noise = unreached(values != 0, feature, first_column + tap * width_ + v);
          if (any(noise)) store(taps + v, noise ? Vector<T>{} : values);
        }
      }
    }
  }

 private:
  using Bits = std::decay_t<decltype(Mask<T>{}[0])>;
  static constexpr int kBatchWords = 8 * sizeof(Bits) - 1;

  struct Batch {
    Buffer<Bits> features;   // the words in which each is not zero
    Buffer<Bits> gradients;  // [the word's place in a window, column]: those whose window has one
    Bits words = 0;
  };

  // Of a line's first tap, among a batch's gradients.
  int64_t column_of(int64_t index) const {
    return (strip_.left - strip_.lines[index].left) * width_ + index * kLine<T>;
  }

  void read_first_batch() {
    read_batch();
    for (size_t i = 0; i < strip_.lines.size(); ++i) {
      bool meets_all = true;
      for (int64_t tap = 0; tap < strip_.lines[i].width; ++tap) {
        const Bits* first = &batches_[0].gradients[column_of(i) + tap * width_];
        meets_all &= !std::count(first, first + strip_.lines[i].count, 0);
      }
      meets_every_weight_.push_back(meets_all);
    }
  }

  HMLGSN_INLINE Mask<T> unreached(Mask<T> among, int64_t feature, int64_t column) {
    for (size_t i = 0; any(among) && (i < batches_.size() || read_batch()); ++i) {
      const Batch& batch = batches_[i];
      among &= ((Mask<T>)load(&batch.gradients[column]) & batch.features[feature]) == 0;
    }
    return among;
  }

  // Returns whether any word was left.
  __attribute__((noinline)) bool read_batch() {
    if (tile_ == tiles_.size()) return false;
    const int64_t places = strip_.left + strip_.right + 1;
    batches_.push_back({Buffer<Bits>::zeros(whole_lines<T>(plan_.features)),
                        Buffer<Bits>::zeros(places * width_)});
    Batch& batch = batches_.back();
    const Buffer<T> row(width_);
    for (int i = 0; i < kBatchWords && tile_ < tiles_.size(); ++i, advance()) {
      const Segment& segment = tiles_[tile_][segment_];
      const int64_t position = segment.first + word_;
      const Bits bit = Bits{1} << i;
      batch.words |= bit;
      mark(plan_.word(segment.sentence, position), plan_.features, bit, batch.features.data());
      for (int64_t place = 0; place < places; ++place) {
        const int64_t window = position + strip_.left - place;
        if (window < 0 || window >= segment.length) continue;
        gradients_.of_word(strip_, plan_.sentences.word(segment.sentence, window), segment.length,
                           row.data());
        mark(row.data(), width_, bit, &batch.gradients[place * width_]);
      }
    }
    return true;
  }

  static void mark(const T* values, int64_t count, Bits bit, Bits* marks) {
    for_each_vector<T>(count, [=](Lanes at) HMLGSN_INLINE_LAMBDA {
      store(marks + at.first, (Mask<T>)load(marks + at.first) | ((at.of(values) != 0) & bit));
    });
  }

  void advance() {
    if (++word_ < tiles_[tile_][segment_].size()) return;
    word_ = 0;
    if (++segment_ == tiles_[tile_].size()) segment_ = 0, ++tile_;
  }

  const ConvPlan<T>& plan_;
  const Strip& strip_;
  const std::vector<Tile>& tiles_;
  const SumGradients<T> gradients_;
  const int64_t width_;
  std::vector<Batch> batches_;
  std::vector<char> meets_every_weight_;  // by line: whether the first batch's gradients do
  size_t tile_ = 0, segment_ = 0;         // of the next word to read
  int64_t word_ = 0;
};

}  // namespace hmlgsn::HMLGSN_ISA
