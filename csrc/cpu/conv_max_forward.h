// out[word, group] = activation(max over widths of (bias + window . filter)), and which width won.
//
// A tile is a run of real words, across sentence borders. For each offset from the middle of the
// window, one product multiplies the neighbours at that offset by that tap of every width, into
// sums [word, width, group] that never leave the cache. A neighbour outside its sentence is left
// out, which saves an eighth of the work on ten-word sentences.
#pragma once

#include <vector>

#include "activations.h"
#include "api.h"
#include "product.h"
#include "sentences.h"

namespace hmlgsn::HMLGSN_ISA {

// Each tap of each width as panels of [features, groups].
template <class T>
class Taps {
 public:
  explicit Taps(const Arrays& weights)
      : features_(weights[0].size[1]),
        columns_(whole_lines<T>(weights[0].size[0])),
        values_(count(weights) * features_ * columns_) {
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

  static int64_t count(const Arrays& weights) {
    int64_t taps = 0;
    for (const Array& weight : weights) taps += weight.size[2];
    return taps;
  }

  int64_t reach() const { return reach_; }
  int64_t columns() const { return columns_; }  // the groups, in whole lines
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

// The activations are monotonic, so the max comes first and only the winner is activated.
template <class T>
HMLGSN_INLINE void finish_word(const T* sums, int64_t widths, int64_t columns, int64_t groups,
                               Activation activation, T* out, uint8_t* winner) {
  for (int64_t group = 0; group < groups; group += kLanes<T>) {
    Vector<T> best = load(sums + group);
    decltype(best < best) best_width = {};
    for (int width = 1; width < widths; ++width) {
      const Vector<T> candidate = load(sums + width * columns + group);
      const auto wins = beats(candidate, best);
      best = wins ? candidate : best;
      best_width = wins ? decltype(best_width){} + width : best_width;
    }
    using Bytes = typename VectorOf<uint8_t, kLanes<T>>::Type;
    store_up_to(out + group, activate(activation, best), groups - group);
    store_up_to(winner + group, __builtin_convertvector(best_width, Bytes), groups - group);
  }
}

template <class T>
void conv_max_forward(const ConvMax& call, const Arrays& biases) {
  // A tile of 300-wide words and the paper's filters, 288 KB, share a 512 KB L2.
  constexpr int64_t kWordsPerTile = 96;
  const Sentences sentences(call.x, call.lengths);
  const Words<const T> x(call.x);
  const Words<T> out(call.out);
  const Words<uint8_t> winner(call.winner);
  const Taps<T> taps(call.weights);
  const int64_t widths = call.weights.size(), sums_per_word = widths * taps.columns();
  const auto bias = Buffer<T>::zeros(sums_per_word);
  for (size_t i = 0; i < biases.size(); ++i) copy_vector(biases[i], &bias[i * taps.columns()]);

  const int64_t word_cost = Taps<T>::count(call.weights) * x.features * taps.columns();
  const int workers = workers_for(call.threads, sentences.words() * word_cost);
  const int64_t tiles = sentences.tiles(kWordsPerTile, workers);
  out.zero_padding(sentences, workers);
  winner.zero_padding(sentences, workers);

  parallel_for(workers, tiles, [&](int64_t tile) {
    const std::vector<Word> words = sentences.tile(tile, tiles);
    const int64_t count = words.size();
    const Buffer<T> sums(count * sums_per_word);
    const Buffer<Row<T>> rows(count);

    // Multiplies by one offset's taps, for the words whose neighbour there is inside or outside.
    auto add_taps = [&](int64_t offset, bool inside) {
      static constexpr T kZero = 0;
      int64_t used = 0;
      for (int64_t i = 0; i < count; ++i) {
        if (sentences.has_neighbour(words[i], offset) != inside) continue;
        T* word_sums = &sums[i * sums_per_word];
        const T* neighbour = inside ? x.at(words[i]) + offset * x.word_stride : &kZero;
        rows[used++] = {neighbour, offset == 0 ? bias.data() : word_sums, word_sums};
      }
      const auto& panels = taps.at(offset);
      multiply(rows.data(), used, inside ? x.step : 0, x.features, panels.size(),
               [&](int64_t p) { return panels[p]; });
    };

    add_taps(0, true);  // every width has this tap, so it starts the sums from the bias
    for (int64_t offset = -taps.reach(); offset <= taps.reach(); ++offset) {
      if (offset == 0) continue;
      add_taps(offset, true);
      if (!taps.finite()) add_taps(offset, false);  // zero times infinity is not zero
    }
    for (int64_t i = 0; i < count; ++i) {
      finish_word(&sums[i * sums_per_word], widths, taps.columns(), out.features, call.activation,
                  out.at(words[i]), winner.at(words[i]));
    }
  });
}

}  // namespace hmlgsn::HMLGSN_ISA
