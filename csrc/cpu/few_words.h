// For a few words, packing the weights would cost more than multiplying by them. So the product
// turns round: the words are packed as its columns, and the weights are its rows, read where they
// lie. Each sum keeps its order, and so its bits.
#pragma once

#include <vector>

#include "product.h"
#include "sentences.h"

namespace hmlgsn::HMLGSN_ISA {

// Past three lines of words, the lanes left empty in the last cost as much as the packing saved.
template <class T>
constexpr int64_t kFewWords = 3 * kLine<T>;

// [features, words]
template <class T>
Panels<T> as_columns(const Words<const T>& x, const std::vector<Word>& words) {
  Panels<T> columns(x.features, words.size());
  columns.set_columns([&](int64_t i) { return Strided<T>{x.at(words[i]), x.step}; });
  return columns;
}

// products [count, words.width()] += weights . words, where `row_at(i)` is the start of row i of
// the weights, whose values are `step` apart.
template <class T, class RowAt>
void add_products(int64_t count, const RowAt& row_at, int64_t step, const Panels<T>& words,
                  T* products) {
  const Buffer<Row<T>> rows(count);
  for (int64_t i = 0; i < count; ++i, products += words.width()) {
    rows[i] = {row_at(i), products, products};
  }
  multiply(rows.data(), count, step, words);
}

}  // namespace hmlgsn::HMLGSN_ISA
