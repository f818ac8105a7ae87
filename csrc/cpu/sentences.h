// Finding real words in padded or unpadded arrays.
#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

#include "common/parallel.h"
#include "common/simd.h"
#include "cpu/api.h"
#include "cpu/halves.h"

namespace hmlgsn::HMLGSN_ISA {

struct Word {
  int64_t sentence, position;
  int64_t index;  // among all real words, in the order of an unpadded array
};

class Sentences {
 public:
  // Lengths are clamped to what `words` holds, so no value can lead outside it.
  Sentences(const Array& words, const Array& lengths)
      : starts_((lengths.dims ? lengths : words).size[0] + 1) {
    const auto* given = static_cast<const int64_t*>(lengths.data);
    for (int64_t i = 0; i < count(); ++i) {
      const int64_t room = words.dims == 3 ? words.size[1] : words.size[0] - starts_[i];
      starts_[i + 1] = starts_[i] + (given ? std::clamp<int64_t>(given[i], 0, room) : room);
    }
  }

  // A PackedSequence holds every sentence's first word, then every second word, and so on.
  static Sentences by_step(const Array& batch_sizes) {
    const int64_t *sizes = batch_sizes.at<int64_t>(), steps = batch_sizes.size[0];
    Sentences sentences;
    sentences.steps_.resize(steps + 1);
    std::partial_sum(sizes, sizes + steps, sentences.steps_.begin() + 1);
    for (int64_t i = 0, length = steps; i < sizes[0]; ++i) {
      while (sizes[length - 1] <= i) --length;
      sentences.starts_.push_back(sentences.words() + length);
    }
    return sentences;
  }

  int64_t count() const { return starts_.size() - 1; }
  int64_t words() const { return starts_.back(); }
  int64_t length(int64_t sentence) const { return starts_[sentence + 1] - starts_[sentence]; }
  Word word(int64_t sentence, int64_t position) const {
    return {sentence, position,
            steps_.empty() ? starts_[sentence] + position : steps_[position] + sentence};
  }

 private:
  Sentences() : starts_(1) {}

  std::vector<int64_t> starts_, steps_;
};

template <class T>
struct Words {
  using Value = std::remove_const_t<T>;

  explicit Words(const Array& array)
      : data(static_cast<T*>(array.data)),
        padded(array.dims == 3),
        positions(padded ? array.size[1] : 0),
        features(array.size[1 + padded]),
        sentence_stride(array.stride[0]),
        word_stride(array.stride[padded]),
        storage(array.storage) {}

  // The first is not for halves.
  T* at(const Word& word) const { return data + offset_of(word); }
  Stored<Value> stored(const Word& word) const {
    return Stored<Value>(data, storage) + offset_of(word);
  }

  // Readies an output, all but its real words. One that has padding is contiguous.
  void zero_padding(const Sentences& sentences, int workers) const {
    if (!data) return;
    const int64_t rows = padded ? sentences.count() * positions : sentences.words();
    prefer_huge_pages(data, Stored<Value>(data, storage).bytes(rows * features));
    if (rows == sentences.words()) return;
    parallel_parts(workers, sentences.count(), [&](int64_t first, int64_t end) {
      for (int64_t i = first; i < end; ++i) {
        const int64_t length = sentences.length(i);
        const Stored<Value> first = stored(sentences.word(i, length));
        std::memset(first.data, 0, first.bytes((positions - length) * features));
      }
    });
  }

  T* data;
  bool padded;
  int64_t positions, features;
  int64_t sentence_stride, word_stride;
  Storage storage;

 private:
  int64_t offset_of(const Word& word) const {
    return padded ? word.sentence * sentence_stride + word.position * word_stride
                  : word.index * word_stride;
  }
};

template <class T>
T* entry_of(const Array& values, const Array& rows, int64_t word_index) {
  return values.at<T>(*rows.at<int64_t>(word_index));
}

}  // namespace hmlgsn::HMLGSN_ISA
