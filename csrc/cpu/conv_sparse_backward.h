// Gradients as sums over the windows that have one. After the max over words, that is one window
// for each sentence and filter. Other layers come here when dense products give a result that is
// not finite: those multiply zeros too, which would spread it.
#pragma once

#include <vector>

#include "conv_dense_backward.h"

namespace hmlgsn::HMLGSN_ISA {

template <class T>
class SparseGradients {
 public:
  SparseGradients(const ConvPlan<T>& plan, const ConvGradients& grads, const Strip& strip)
      : plan_(plan),
        grads_(grads),
        strip_(strip),
        row_size_(whole_lines<T>(plan.features)),
        filter_size_((strip.left + strip.right + 1) * row_size_),
        width_(strip.lines.size() * kLine<T>),
        filters_(width_ * filter_size_) {}

  void weight_gradients() {
    const int64_t features = plan_.features;
    std::fill_n(filters_.data(), width_ * filter_size_, T{});
    std::vector<double> biases(width_);
    // A few sentences stay in L2, while each filter's sums stay in L1 for all of them.
    const int64_t most_words = (256 << 10) / sizeof(T) / std::max<int64_t>(features, 1);
    for (int64_t next = 0; next < plan_.sentences.count();) {
      for (auto& terms : terms_) terms.clear();
      for (int64_t words = 0; words <= most_words && next < plan_.sentences.count(); ++next) {
        list_terms(next);
        words += plan_.sentences.length(next) + 1;
      }
      for (int64_t column = 0; column < width_; ++column) {
        for (const Term& term : terms_[column]) {
          biases[column] += term.grad;
          for_each_tap(term, column, [&](const Word& word, T* tap) HMLGSN_INLINE_LAMBDA {
            const T* values = plan_.x.at(word);
            for_each_vector<T>(features, [=, grad = term.grad](Lanes at) HMLGSN_INLINE_LAMBDA {
              store(tap + at.first, load(tap + at.first) + at.of(values) * grad);
            });
          });
        }
      }
    }
    for_each_filter([&](const FilterLine& line, int64_t index, int64_t column) {
      T* to = grads_.weights[line.weight].at<T>() + (line.first + index) * features * line.width;
      for (int64_t tap = 0; tap < line.width; ++tap) {
        const T* from = &filters_[column * filter_size_ + tap * row_size_];
        for (int64_t d = 0, width = line.width; d < features; ++d) to[d * width + tap] = from[d];
      }
      grads_.biases[line.weight].at<T>()[line.first + index] = biases[column];
    });
  }

  // Adds this strip's share for each of `sentences`. The first strip sets it.
  void input_gradient(const std::vector<int64_t>& sentences) {
    const int64_t features = plan_.features;
    for_each_filter([&](const FilterLine& line, int64_t index, int64_t column) {
      const T* from = plan_.filter(line, index);
      for (int64_t tap = 0; tap < line.width; ++tap) {
        T* to = &filters_[column * filter_size_ + tap * row_size_];
        for (int64_t d = 0, width = line.width; d < features; ++d) to[d] = from[d * width + tap];
      }
    });
    const Words<T> grad_x(grads_.x);
    for (const int64_t sentence : sentences) {
      if (&strip_ == &plan_.strips[0]) {
        std::fill_n(grad_x.at(plan_.sentences.word(sentence, 0)),
                    plan_.sentences.length(sentence) * features, T{});
      }
      for (auto& terms : terms_) terms.clear();
      list_terms(sentence);
      for (int64_t column = 0; column < width_; ++column) {
        for (const Term& term : terms_[column]) {
          for_each_tap(term, column, [&](const Word& word, const T* tap) HMLGSN_INLINE_LAMBDA {
            add_row(tap, features, grad_x.at(word), term.grad);
          });
        }
      }
    }
  }

 private:
  struct Term {
    int64_t sentence, position;
    T grad;
  };

  template <class Visit>
  void for_each_filter(const Visit& visit) const {
    for (size_t i = 0; i < strip_.lines.size(); ++i) {
      for (int64_t index = 0; index < strip_.lines[i].count; ++index) {
        visit(strip_.lines[i], index, i * kLine<T> + index);
      }
    }
  }

  void list_terms(int64_t sentence) {
    const Conv& call = plan_.call;
    const int64_t length = plan_.sentences.length(sentence);
    auto add = [&](int64_t column, int64_t position, T grad) {
      if (grad != 0) terms_[column].push_back({sentence, position, grad});
    };
    if (call.pool == Pool::kWords) {
      if (length == 0) return;
      return for_each_filter([&](const FilterLine& line, int64_t index, int64_t column) {
        const int64_t at = line.column + index;
        add(column, call.winner.at<int64_t>(sentence)[at],
            activation_gradient(call.activation, grads_.out.at<T>(sentence)[at],
                                call.out.at<T>(sentence)[at]));
      });
    }
    const SumGradients<T> gradients(plan_, grads_.out);
    const Buffer<T> row(width_);
    for (int64_t t = 0; t < length; ++t) {
      gradients.of_word(strip_, plan_.sentences.word(sentence, t), length, row.data());
      for (int64_t column = 0; column < width_; ++column) add(column, t, row[column]);
    }
  }

  template <class Visit>
  HMLGSN_INLINE void for_each_tap(const Term& term, int64_t column, const Visit& visit) const {
    const FilterLine& line = strip_.lines[column / kLine<T>];
    const int64_t first = term.position - line.left;
    const int64_t end = std::min(first + line.width, plan_.sentences.length(term.sentence));
    for (int64_t t = std::max<int64_t>(first, 0); t < end; ++t) {
      visit(plan_.sentences.word(term.sentence, t),
            &filters_[column * filter_size_ + (t - first) * row_size_]);
    }
  }

  const ConvPlan<T>& plan_;
  const ConvGradients& grads_;
  const Strip& strip_;
  const int64_t row_size_, filter_size_, width_;
  const Buffer<T> filters_;  // [column, tap, feature]: the weights, or their gradients
  std::vector<std::vector<Term>> terms_{size_t(width_)};  // for each column
};

}  // namespace hmlgsn::HMLGSN_ISA
