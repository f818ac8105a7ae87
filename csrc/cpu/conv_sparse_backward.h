// Gradients as sums over the windows that have one. After the max over words, that is one window
// for each sentence and filter. Other layers come here when dense products give a result that is
// not finite: those multiply zeros too, which would spread it.
#pragma once

#include <vector>

#include "conv_dense_backward.h"

namespace hmlgsn::HMLGSN_ISA {

// Adds scaled rows to target rows. The terms are listed first, so that each target's sum stays in
// registers.
template <class T>
class RowSums {
 public:
  RowSums(T* first, int64_t stride, int64_t features)
      : first_(first), stride_(stride), features_(features) {}

  HMLGSN_INLINE void add(size_t target, T scale, const T* row) {
    if (target >= terms_.size()) terms_.resize(target + 1);
    terms_[target].push_back({scale, row});
    if (++count_ > kMostTerms) flush();
  }

  void flush() {
    for (size_t target = 0; target < terms_.size(); ++target) {
      for (int64_t done = 0, vectors; done < features_ && !terms_[target].empty();
           done += vectors * kLanes<T>) {
        vectors = next_share(ceil_div(features_ - done, kLanes<T>), kMostVectors);
        with_constant<kMostVectors>(vectors, [&](auto kVectors) HMLGSN_INLINE_LAMBDA {
          add_terms<kVectors.value>(terms_[target], done, first_ + target * stride_);
        });
      }
      terms_[target].clear();
    }
    count_ = 0;
  }

  // Only when flushed.
  void move_to(T* first) { first_ = first; }

 private:
  static constexpr int kMostVectors = 10;
  static constexpr size_t kMostTerms = 1 << 16;

  struct Term {
    T scale;
    const T* row;
  };

  template <int Vectors>
  HMLGSN_INLINE void add_terms(const std::vector<Term>& terms, int64_t first, T* target) const {
    auto at = [=, last = features_ - first - (Vectors - 1) * kLanes<T>](int v)
                  HMLGSN_INLINE_LAMBDA {
                    return Lanes{first + v * kLanes<T>, v < Vectors - 1 ? kLanes<T> : last};
                  };
    Vector<T> sums[Vectors] = {};
    for (const Term& term : terms) {
      HMLGSN_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[v] += at(v).of(term.row) * term.scale;
    }
    HMLGSN_UNROLL
    for (int v = 0; v < Vectors; ++v) at(v).set(target, at(v).of(target) + sums[v]);
  }

  T* first_;
  const int64_t stride_, features_;
  std::vector<std::vector<Term>> terms_;
  size_t count_ = 0;
};

template <class T>
class SparseGradients {
 public:
  SparseGradients(const ConvPlan<T>& plan, const ConvGradients& grads, const Strip& strip)
      : plan_(plan),
        grads_(grads),
        strip_(strip),
        row_size_(whole_lines<T>(plan.features)),
        taps_(strip.left + strip.right + 1),
        width_(strip.lines.size() * kLine<T>),
        filters_(width_ * taps_ * row_size_) {}

  void weight_gradients() {
    const int64_t features = plan_.features;
    std::fill_n(filters_.data(), width_ * taps_ * row_size_, T{});
    std::vector<double> biases(width_);
    RowSums<T> sums(filters_.data(), row_size_, features);
    // The words that the listed terms point at stay in L2.
    const int64_t most_words = (512 << 10) / sizeof(T) / std::max<int64_t>(features, 1);
    for (int64_t sentence = 0, words = 0; sentence < plan_.sentences.count(); ++sentence) {
      for_each_window(sentence, [&](int64_t column, int64_t position, T grad) HMLGSN_INLINE_LAMBDA {
        biases[column] += grad;
        for_each_tap(sentence, column, position, [&](int64_t t, int64_t row) HMLGSN_INLINE_LAMBDA {
          sums.add(row, grad, plan_.word(sentence, t));
        });
      });
      if ((words += plan_.sentences.length(sentence)) > most_words) sums.flush(), words = 0;
    }
    sums.flush();
    for_each_filter([&](const FilterLine& line, int64_t index, int64_t column) {
      T* to = grads_.weights[line.weight].at<T>() + (line.first + index) * features * line.width;
      transpose_taps(&filters_[column * taps_ * row_size_], 1, row_size_, line.width, to,
                     line.width, 1);
      grads_.biases[line.weight].at<T>()[line.first + index] = biases[column];
    });
  }

  // Adds this strip's share for each of `sentences`. The first strip sets it.
  void input_gradient(const std::vector<int64_t>& sentences) {
    const int64_t features = plan_.features;
    for_each_filter([&](const FilterLine& line, int64_t index, int64_t column) {
      transpose_taps(plan_.filter(line, index), line.width, 1, line.width,
                     &filters_[column * taps_ * row_size_], 1, row_size_);
    });
    const Words<T> grad_x(grads_.x);
    RowSums<T> sums(nullptr, features, features);
    for (const int64_t sentence : sentences) {
      T* const first = grad_x.at(plan_.sentences.word(sentence, 0));
      if (&strip_ == &plan_.strips[0])
        std::fill_n(first, plan_.sentences.length(sentence) * features, T{});
      sums.move_to(first);
      for_each_window(sentence, [&](int64_t column, int64_t position, T grad) HMLGSN_INLINE_LAMBDA {
        for_each_tap(sentence, column, position, [&](int64_t t, int64_t row) HMLGSN_INLINE_LAMBDA {
          sums.add(t, grad, &filters_[row * row_size_]);
        });
      });
      sums.flush();
    }
  }

 private:
  // Copies one filter between [feature, tap] and [tap, feature].
  HMLGSN_INLINE void transpose_taps(const T* from, int64_t from_feature, int64_t from_tap,
                                    int64_t width, T* to, int64_t to_feature,
                                    int64_t to_tap) const {
    for (int64_t tap = 0, features = plan_.features; tap < width;
         ++tap, from += from_tap, to += to_tap) {
#pragma GCC unroll 8
      for (int64_t d = 0; d < features; ++d) to[d * to_feature] = from[d * from_feature];
    }
  }

  template <class Visit>
  HMLGSN_INLINE void for_each_filter(const Visit& visit) const {
    for (size_t i = 0; i < strip_.lines.size(); ++i) {
      for (int64_t index = 0; index < strip_.lines[i].count; ++index) {
        visit(strip_.lines[i], index, i * kLine<T> + index);
      }
    }
  }

  // Calls visit(column, position, gradient) for each of a sentence's sums that has a gradient.
  template <class Visit>
  void for_each_window(int64_t sentence, const Visit& visit) const {
    const Conv& call = plan_.call;
    const int64_t length = plan_.sentences.length(sentence);
    if (call.pool == Pool::kWords) {
      if (length == 0) return;
      return for_each_filter([&](const FilterLine& line, int64_t index, int64_t column) {
        const int64_t at = line.column + index;
        const T grad = activation_gradient(call.activation, grads_.out.at<T>(sentence)[at],
                                           call.out.at<T>(sentence)[at]);
        if (grad != 0) visit(column, call.winner.at<int64_t>(sentence)[at], grad);
      });
    }
    const SumGradients<T> gradients(plan_, grads_.out);
    const Buffer<T> row(width_);
    for (int64_t t = 0; t < length; ++t) {
      gradients.of_word(strip_, plan_.sentences.word(sentence, t), length, row.data());
      for (int64_t column = 0; column < width_; ++column) {
        if (row[column] != 0) visit(column, t, row[column]);
      }
    }
  }

  // Calls visit(position, row of filters_) for each word in a window.
  template <class Visit>
  HMLGSN_INLINE void for_each_tap(int64_t sentence, int64_t column, int64_t position,
                                  const Visit& visit) const {
    const FilterLine& line = strip_.lines[column / kLine<T>];
    const int64_t first = position - line.left;
    const int64_t end = std::min(first + line.width, plan_.sentences.length(sentence));
    for (int64_t t = std::max<int64_t>(first, 0); t < end; ++t)
      visit(t, column * taps_ + t - first);
  }

  const ConvPlan<T>& plan_;
  const ConvGradients& grads_;
  const Strip& strip_;
  const int64_t row_size_, taps_, width_;
  const Buffer<T> filters_;  // [column, tap, feature]: the weights, or their gradients
};

}  // namespace hmlgsn::HMLGSN_ISA
