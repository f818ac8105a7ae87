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
#include "few_words.h"
#include "sentences.h"
#include "taps.h"

namespace hmlgsn::HMLGSN_ISA {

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
class ConvMaxForward {
 public:
  ConvMaxForward(const ConvMax& call, const Arrays& biases)
      : call_(call),
        sentences_(call.x, call.lengths),
        x_(call.x),
        out_(call.out),
        winner_(call.winner),
        widths_(call.weights.size()),
        columns_(whole_lines<T>(out_.features)),
        sums_per_word_(widths_ * columns_),
        bias_(Buffer<T>::zeros(sums_per_word_)) {
    for (size_t i = 0; i < biases.size(); ++i) copy_vector(biases[i], &bias_[i * columns_]);
  }

  void run() const {
    // A tile of 300-wide words and the paper's filters, 288 KB, share a 512 KB L2.
    constexpr int64_t kWordsPerTile = 96;
    const int64_t word_cost = count_taps(call_.weights) * x_.features * columns_;
    const int workers = workers_for(call_.threads, sentences_.words() * word_cost);
    out_.zero_padding(sentences_, workers);
    winner_.zero_padding(sentences_, workers);
    if (sentences_.words() <= kFewWords<T> && run_few(sentences_.tile(0, 1))) return;
    const Taps<T> taps(call_.weights);
    const int64_t tiles = sentences_.tiles(kWordsPerTile, workers);
    parallel_for(workers, tiles,
                 [&](int64_t tile) { run_tile(taps, sentences_.tile(tile, tiles)); });
  }

 private:
  void run_tile(const Taps<T>& taps, const std::vector<Word>& words) const {
    const int64_t count = words.size();
    const Buffer<T> sums(count * sums_per_word_);
    const Buffer<Row<T>> rows(count);

    // Multiplies by one offset's taps, for the words whose neighbour there is inside or outside.
    auto add_taps = [&](int64_t offset, bool inside) {
      static constexpr T kZero = 0;
      int64_t used = 0;
      for (int64_t i = 0; i < count; ++i) {
        if (sentences_.has_neighbour(words[i], offset) != inside) continue;
        T* word_sums = &sums[i * sums_per_word_];
        const T* neighbour = inside ? x_.at(words[i]) + offset * x_.word_stride : &kZero;
        rows[used++] = {neighbour, offset == 0 ? bias_.data() : word_sums, word_sums};
      }
      const auto& panels = taps.at(offset);
      multiply(rows.data(), used, inside ? x_.step : 0, x_.features, panels.size(),
               [&](int64_t p) { return panels[p]; });
    };

    add_taps(0, true);  // every width has this tap, so it starts the sums from the bias
    for (int64_t offset = -taps.reach(); offset <= taps.reach(); ++offset) {
      if (offset == 0) continue;
      add_taps(offset, true);
      if (!taps.finite()) add_taps(offset, false);  // zero times infinity is not zero
    }
    finish(words, sums.data());
  }

  // The same sums in the same order, for a whole batch of few words. Gives up on a product that is
  // not finite, since it cannot tell whether a weight was to blame.
  bool run_few(const std::vector<Word>& words) const {
    const Panels<T> x = as_columns(x_, words);
    const int64_t count = words.size(), groups = out_.features;
    const auto sums = Buffer<T>::zeros(count * sums_per_word_);
    for (int64_t i = 0; i < widths_; ++i) {
      const Array& weight = call_.weights[i];
      const int64_t width = weight.size[2], reach = width / 2, filter_size = width * x.width();
      const auto products = Buffer<T>::zeros(groups * filter_size);  // [group, tap, word]
      auto tap_at = [&](uint32_t row) {
        return row_of<T>(weight, row / uint32_t(width)).data +
               row % uint32_t(width) * weight.stride[2];
      };
      add_products(groups * width, tap_at, weight.stride[1], x, products.data());
      if (!all_finite(products.data(), groups * filter_size)) return false;

      for (int64_t w = 0; w < count; ++w) {
        T* word_sums = &sums[w * sums_per_word_ + i * columns_];
        auto add_tap = [&](int64_t offset) {
          const T* product = &products[(reach + offset) * x.width() + w + offset];
          add_strided(product, filter_size, groups, word_sums);
        };
        std::copy_n(&bias_[i * columns_], columns_, word_sums);
        add_tap(0);
        for (int64_t offset = -reach; offset <= reach; ++offset) {
          if (offset != 0 && sentences_.has_neighbour(words[w], offset)) add_tap(offset);
        }
      }
    }
    finish(words, sums.data());
    return true;
  }

  void finish(const std::vector<Word>& words, const T* sums) const {
    for (const Word& word : words) {
      finish_word(sums, widths_, columns_, out_.features, call_.activation, out_.at(word),
                  winner_.at(word));
      sums += sums_per_word_;
    }
  }

  const ConvMax& call_;
  const Sentences sentences_;
  const Words<const T> x_;
  const Words<T> out_;
  const Words<uint8_t> winner_;
  const int64_t widths_;
  const int64_t columns_;  // the groups, in whole lines
  const int64_t sums_per_word_;
  const Buffer<T> bias_;
};

template <class T>
void conv_max_forward(const ConvMax& call, const Arrays& biases) {
  ConvMaxForward<T>(call, biases).run();
}

}  // namespace hmlgsn::HMLGSN_ISA
