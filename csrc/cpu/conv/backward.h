// Shares out the convolution's backward pass. A task takes the weights' gradient of one strip, or
// the input's gradient of some words. Where several sum one strip's, they sum apart.
#pragma once

#include <atomic>
#include <vector>

#include "cpu/conv/dense_backward.h"
#include "cpu/conv/sparse_backward.h"
#include "cpu/conv/word_norms.h"
#include "cpu/partial_sums.h"

namespace hmlgsn::HMLGSN_ISA {

template <class T>
class ConvBackward {
 public:
  ConvBackward(const Conv& call, const ConvGradients& grads) : plan_(call), grads_(grads) {}

  void run() const {
    if (grads_.x.dims) Words<T>(grads_.x).zero_padding(plan_.sentences, plan_.workers);
    if (plan_.call.pool == Pool::kWords || grads_.are_few || plan_.sentences.words() == 0)
      return run_sparse();

    const bool toom_cook = plan_.toom_cook && !grads_.weights.empty() && weights_suit_toom_cook();
    // The first has a hundred blocks as the depth of its products, and the second as their rows.
    const auto weight_runs = runs(!grads_.weights.empty(), 96, toom_cook, plan_.shares());
    const auto input_runs =
        runs(grads_.x.dims, kInputBlocks, plan_.toom_cook, plan_.shares_of_words());
    PartialSums<T> apart;
    std::vector<ConvGradients> sums(weight_runs.size(), grads_);
    for (size_t run = 1; run < sums.size(); ++run) {
      for (Array& weight : sums[run].weights) weight = apart.part_of(weight);
      for (Array& bias : sums[run].biases) bias = apart.part_of(bias);
    }
    const int64_t strips = plan_.strips.size(), input_tasks = input_runs.size();
    std::vector<std::atomic<bool>> spoiled_strips(strips),
        spoiled_sentences(plan_.sentences.count());

    parallel_for(plan_.workers, input_tasks + strips * weight_runs.size(), [&](int64_t task) {
      if (task < input_tasks)
        return input_gradient(input_runs[task], plan_.toom_cook, spoiled_sentences);
      const int64_t strip = (task - input_tasks) % strips, run = (task - input_tasks) / strips;
      if (!dense_weight_gradients(plan_, sums[run], plan_.strips[strip], weight_runs[run],
                                  toom_cook)) {
        spoiled_strips[strip] = true;
      }
    });
    apart.add_to_totals();
    redo_sparse(indices_of(spoiled_strips), indices_of(spoiled_sentences));
  }

 private:
  static constexpr int64_t kInputBlocks = 32;

  static std::vector<int64_t> indices_of(const std::vector<std::atomic<bool>>& flags) {
    std::vector<int64_t> indices;
    for (size_t i = 0; i < flags.size(); ++i) {
      if (flags[i]) indices.push_back(i);
    }
    return indices;
  }

  std::vector<std::vector<Tile>> runs(bool needed, int64_t blocks, bool toom_cook,
                                      int64_t shares) const {
    if (!needed) return {};
    auto all = plan_.tiles(blocks * (toom_cook ? kBlockWords : 1), shares);
    all.erase(std::remove_if(all.begin(), all.end(), [](auto& run) { return run.empty(); }),
              all.end());
    return all;
  }

  bool weights_suit_toom_cook() const {
    const Strip& strip =
        *std::min_element(plan_.strips.begin(), plan_.strips.end(),
                          [](auto& a, auto& b) { return a.narrowest < b.narrowest; });
    const auto shares = plan_.tiles(kLongestSegment, plan_.shares_of_words());
    std::atomic<bool> suit = true;
    parallel_for(plan_.workers, shares.size(), [&](int64_t share) {
      for (const Tile& tile : shares[share]) {
        if (!suits_weight_gradients(plan_, strip, tile)) suit = false;
      }
    });
    return suit;
  }

  // Segments that do not suit Toom-Cook are done again directly.
  void input_gradient(const std::vector<Tile>& tiles, bool toom_cook,
                      std::vector<std::atomic<bool>>& spoiled) const {
    const Words<T> grad_x(grads_.x);
    std::vector<std::vector<T>> word_sums(tiles.size());
    std::vector<Tile> rest;
    for (const Strip& strip : plan_.strips) {
      DenseInputGradient<T> gradient(plan_, grads_, strip, tiles.size() > 1, toom_cook);
      for (size_t i = 0; i < tiles.size(); ++i) {
        word_sums[i].resize(positions_of(tiles[i]));
        gradient.add(tiles[i], toom_cook ? word_sums[i].data() : nullptr);
        if (&strip != &plan_.strips.back()) continue;
        for (const Segment& segment : tiles[i]) {
          T* first = grad_x.at(plan_.sentences.word(segment.sentence, segment.first));
          if (toom_cook && !settle_words(&word_sums[i][segment.row], segment.size(), first)) {
            append(rest, segment, kInputBlocks);
          } else if (!all_finite(first, segment.size() * plan_.features)) {
            spoiled[segment.sentence] = true;
          }
        }
      }
    }
    if (!rest.empty()) input_gradient(rest, false, spoiled);
  }

  // A word's error follows the largest of its block's `sizes`. Clears the words that no gradient
  // reached, and returns false if another is dwarfed. Gradients vary far more than words do.
  bool settle_words(const T* sizes, int64_t words, T* grad_x) const {
    constexpr T kMostRatio = 256;
    for (int64_t first = 0; first < words; first += kBlockWords) {
      const int64_t end = std::min(first + kBlockWords, words);
      const T most = *std::max_element(sizes + first, sizes + end);
      for (int64_t t = first; t < end; ++t) {
        if (sizes[t] == 0) std::fill_n(grad_x + t * plan_.features, plan_.features, T{});
        if (sizes[t] > 0 && sizes[t] * kMostRatio < most) return false;
      }
    }
    return true;
  }

  void run_sparse() const {
    std::vector<int64_t> strips(grads_.weights.empty() ? 0 : plan_.strips.size());
    std::vector<int64_t> sentences(grads_.x.dims ? plan_.sentences.count() : 0);
    std::iota(strips.begin(), strips.end(), 0);
    std::iota(sentences.begin(), sentences.end(), 0);
    redo_sparse(strips, sentences);
  }

  void redo_sparse(const std::vector<int64_t>& strips,
                   const std::vector<int64_t>& sentences) const {
    // Each share of the sentences copies the weights, so a few sentences are not shared out.
    const int64_t count = sentences.size();
    const int64_t shares = std::min<int64_t>(plan_.workers, ceil_div(count, 16));
    parallel_for(plan_.workers, shares + strips.size(), [&](int64_t task) {
      if (task >= shares) {
        return SparseGradients<T>(plan_, grads_, plan_.strips[strips[task - shares]])
            .weight_gradients();
      }
      const std::vector<int64_t> own(sentences.begin() + count * task / shares,
                                     sentences.begin() + count * (task + 1) / shares);
      for (const Strip& strip : plan_.strips) {
        SparseGradients<T>(plan_, grads_, strip).input_gradient(own);
      }
    });
  }

  const ConvPlan<T> plan_;
  const ConvGradients& grads_;
};

}  // namespace hmlgsn::HMLGSN_ISA
