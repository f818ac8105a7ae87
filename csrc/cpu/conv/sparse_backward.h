// Gradients as sums over the windows that have one. After the max over words, that is one window
// for each sentence and filter. Other layers come here when dense products give a result that is
// not finite: those multiply zeros too, which would spread it.
#pragma once

#include <vector>

#include "cpu/conv/dense_backward.h"

namespace hmlgsn::HMLGSN_ISA {

// Adds scaled rows to target rows. The terms are listed first, so that each target's sum stays in
// registers.
template <class T>
class RowSums {
 public:
  RowSums(T* first, int64_t stride, int64_t features, bool few_terms)
      : first_(first),
        stride_(stride),
        features_(features),
        at_once_(few_terms || is_narrow(features)) {}

  // Such rows are added at once, since listing them would take longer.
  static bool is_narrow(int64_t features) { return features <= 4 * kLine<T>; }

  // Adds `count` rows, `stride` apart, to as many targets.
  HMLGSN_INLINE void add(size_t target, int64_t count, T scale, const T* row, int64_t stride) {
    if (at_once_) {
      const int64_t run = stride == features_ && stride_ == features_ ? count : 1;
      for (int64_t i = 0; i < count; i += run)
        add_row(row + i * stride, run * features_, first_ + (target + i) * stride_, scale);
      return;
    }
    if (target + count > terms_.size()) terms_.resize(target + count);
    for (int64_t i = 0; i < count; ++i) terms_[target + i].push_back({scale, row + i * stride});
    if ((count_ += count) > kMostTerms) flush();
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
  const bool at_once_;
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
        row_size_(RowSums<T>::is_narrow(plan.features) ? plan.features
                                                       : whole_lines<T>(plan.features)),
        taps_(strip.left + strip.right + 1),
        width_(strip.lines.size() * kLine<T>),
        filters_(width_ * taps_ * row_size_) {}

  void weight_gradients() {
    const int64_t features = plan_.features;
    std::fill_n(filters_.data(), width_ * taps_ * row_size_, T{});
    std::vector<double> biases(width_);
    RowSums<T> sums(filters_.data(), row_size_, features, plan_.sentences.count() < 4);
    // The words that the listed terms point at stay in L2.
    const int64_t most_words = (512 << 10) / sizeof(T) / std::max<int64_t>(features, 1);
    for (int64_t sentence = 0, words = 0; sentence < plan_.sentences.count(); ++sentence) {
      for_each_window(sentence, [&](int64_t column, int64_t position, T grad) HMLGSN_INLINE_LAMBDA {
        biases[column] += grad;
        const auto [first, count, row] = window(sentence, column, position);
        sums.add(row, count, grad, plan_.word(sentence, first), plan_.x.word_stride);
      });
      if ((words += plan_.sentences.length(sentence)) > most_words) sums.flush(), words = 0;
    }
    sums.flush();
    for_each_part([&](const FilterLine& line, int64_t done, int64_t depth, T* own, T* lines) {
      for (int64_t tap = 0; tap < line.width; ++tap) {
        transpose_matrix(own + tap * row_size_, taps_ * row_size_, kLine<T>, depth,
                         lines + tap * kLine<T>, line.width * kLine<T>, kLine<T>);
      }
      const int64_t size = depth * line.width, filter_size = features * line.width;
      T* to = grads_.weights[line.weight].at<T>() + line.first * filter_size + done * line.width;
      transpose_matrix(lines, kLine<T>, size, line.count, to, filter_size, size);
    });
    for_each_filter([&](const FilterLine& line, int64_t index, int64_t column) {
      grads_.biases[line.weight].at<T>()[line.first + index] = biases[column];
    });
  }

  // Adds this strip's share for each of `sentences`. The first strip sets it.
  void input_gradient(const std::vector<int64_t>& sentences) {
    const int64_t features = plan_.features;
    for_each_part([&](const FilterLine& line, int64_t done, int64_t depth, T* own, T* lines) {
      pack_columns(plan_.filter(line) + done * line.width, features * line.width, line.count,
                   depth * line.width, lines);
      for (int64_t tap = 0; tap < line.width; ++tap) {
        transpose_matrix(lines + tap * kLine<T>, line.width * kLine<T>, depth, kLine<T>,
                         own + tap * row_size_, taps_ * row_size_, depth);
      }
    });
    const Words<T> grad_x(grads_.x);
    RowSums<T> sums(nullptr, features, features, false);
    for (const int64_t sentence : sentences) {
      T* const first = grad_x.at(plan_.sentences.word(sentence, 0));
      if (&strip_ == &plan_.strips[0])
        std::fill_n(first, plan_.sentences.length(sentence) * features, T{});
      sums.move_to(first);
      for_each_window(sentence, [&](int64_t column, int64_t position, T grad) HMLGSN_INLINE_LAMBDA {
        const auto [word, count, row] = window(sentence, column, position);
        sums.add(word, count, grad, &filters_[row * row_size_], row_size_);
      });
      sums.flush();
    }
  }

 private:
  // Filters go between [filter, feature, tap] and [filter, tap, feature] by two transposes, through
  // `lines`, [feature, tap, filter]. Visits a line of features of each line of filters.
  template <class Visit>
  void for_each_part(const Visit& visit) const {
    const Buffer<T> lines(kLine<T> * taps_ * kLine<T>);
    for (size_t i = 0; i < strip_.lines.size(); ++i) {
      for (int64_t done = 0; done < plan_.features; done += kLine<T>) {
        visit(strip_.lines[i], done, std::min<int64_t>(kLine<T>, plan_.features - done),
              &filters_[i * kLine<T> * taps_ * row_size_ + done], lines.data());
      }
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

  // The words of a window that lie inside the sentence, and the row of filters_ for the first.
  struct Window {
    int64_t first, words, row;
  };

  HMLGSN_INLINE Window window(int64_t sentence, int64_t column, int64_t position) const {
    const FilterLine& line = strip_.lines[column / kLine<T>];
    const int64_t start = position - line.left, first = std::max<int64_t>(start, 0);
    const int64_t end = std::min(start + line.width, plan_.sentences.length(sentence));
    return {first, end - first, column * taps_ + first - start};
  }

  const ConvPlan<T>& plan_;
  const ConvGradients& grads_;
  const Strip& strip_;
  const int64_t row_size_, taps_, width_;
  const Buffer<T> filters_;  // [column, tap, feature]: the weights, or their gradients
};

}  // namespace hmlgsn::HMLGSN_ISA
