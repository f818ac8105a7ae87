// The max over widths, where each word's products with every tap are in a table already. A window's
// sum is then one entry of each of its words, and its gradient is added to those entries.
#pragma once

#include <vector>

#include "cpu/conv/forward.h"

namespace hmlgsn::HMLGSN_ISA {

// Calls visit(entry) with where each word in a window has its tap's products.
template <class T, class Visit>
HMLGSN_INLINE void for_each_tap(const WordTable& table, const Word& word, int64_t length,
                                int64_t first_tap, int64_t width, int64_t groups,
                                const Visit& visit) {
  const int64_t reach = width / 2, last = std::min(reach, length - 1 - word.position);
  for (int64_t offset = -std::min(reach, word.position); offset <= last; ++offset) {
    visit(entry_of<T>(table.values, table.rows, word.index + offset) +
          (first_tap + reach + offset) * groups);
  }
}

template <class Visit>
void for_each_word(const ConvByWord& call, const Visit& visit) {
  const Sentences sentences(call.taps.rows, call.lengths);
  for (int64_t i = 0; i < sentences.count(); ++i) {
    const int64_t length = sentences.length(i);
    for (int64_t t = 0; t < length; ++t) visit(sentences.word(i, t), length);
  }
}

template <class T>
void conv_by_word_forward(const ConvByWord& call) {
  const int64_t groups = call.groups();
  for_each_word(call, [&](const Word& word, int64_t length) {
    for_each_vector<T>(groups, [&](Lanes at) HMLGSN_INLINE_LAMBDA {
      Best<T> best = {};
      int64_t first_tap = 0;
      for (size_t i = 0; i < call.widths.size(); first_tap += call.widths[i++]) {
        Vector<T> sum = at.of(call.biases[i].at<T>());
        for_each_tap<T>(call.taps, word, length, first_tap, call.widths[i], groups,
                        [&](const T* entry) HMLGSN_INLINE_LAMBDA { sum += at.of(entry); });
        i == 0 ? void(best.value = sum) : best.meet(sum, i);
      }
      at.set(call.out.at<T>(word.index), activate(call.activation, best.value));
      store_winners<T>(call.winner.at<uint8_t>(word.index) + at.first, best.index, at.count);
    });
  });
}

// Adds to the table's gradients. A bias's is the sum of its middle tap's.
template <class T>
void conv_by_word_backward(const ConvByWord& call, const Array& grad_out) {
  const int64_t groups = call.out.size[1];
  for_each_word(call, [&](const Word& word, int64_t length) {
    for_each_vector<T>(groups, [&](Lanes at) HMLGSN_INLINE_LAMBDA {
      const Vector<T> grad = activation_gradient(call.activation, at.of(grad_out.at<T>(word.index)),
                                                 at.of(call.out.at<T>(word.index)));
      const Mask<T> won = __builtin_convertvector(
          load_up_to<kLanes<T>>(call.winner.at<uint8_t>(word.index) + at.first, at.count), Mask<T>);
      int64_t first_tap = 0;
      for (int i = 0; i < int(call.widths.size()); first_tap += call.widths[i++]) {
        const Vector<T> share = won == i ? grad : Vector<T>{};
        for_each_tap<T>(call.taps, word, length, first_tap, call.widths[i], groups,
                        [&](T* entry)
                            HMLGSN_INLINE_LAMBDA { at.set(entry, at.of(entry) + share); });
      }
    });
  });
}

}  // namespace hmlgsn::HMLGSN_ISA
