// Finding real words in padded or packed arrays, and dividing them into work.
#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

#include "api.h"
#include "buffer.h"
#include "parallel.h"
#include "simd.h"

namespace hmlgsn::HMLGSN_ISA {

struct Word {
  int64_t sentence, position;
  int64_t index;  // among all real words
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

  int64_t count() const { return starts_.size() - 1; }
  int64_t words() const { return starts_.back(); }
  int64_t length(int64_t sentence) const { return starts_[sentence + 1] - starts_[sentence]; }
  Word word(int64_t sentence, int64_t position) const {
    return {sentence, position, starts_[sentence] + position};
  }
  bool has_neighbour(const Word& word, int64_t offset) const {
    return word.position + offset >= 0 && word.position + offset < length(word.sentence);
  }

  // Tile `tile` of `tiles` equal runs of real words. A run crosses sentence borders.
  std::vector<Word> tile(int64_t tile, int64_t tiles) const {
    const int64_t begin = words() * tile / tiles, end = words() * (tile + 1) / tiles;
    int64_t sentence =
        std::upper_bound(starts_.begin(), starts_.end(), begin) - starts_.begin() - 1;
    std::vector<Word> run(end - begin);
    for (int64_t index = begin; index < end; ++index) {
      while (index >= starts_[sentence + 1]) ++sentence;
      run[index - begin] = {sentence, index - starts_[sentence], index};
    }
    return run;
  }

  // How many tiles of at most `tile_words` share evenly among `workers`.
  int64_t tiles(int64_t tile_words, int workers) const {
    return ceil_div(words(), tile_words * workers) * workers;
  }

 private:
  std::vector<int64_t> starts_;
};

template <class T>
struct Words {
  explicit Words(const Array& array)
      : data(static_cast<T*>(array.data)),
        padded(array.dims == 3),
        positions(padded ? array.size[1] : 0),
        features(array.size[1 + padded]),
        sentence_stride(array.stride[0]),
        word_stride(array.stride[padded]),
        step(array.stride[1 + padded]) {}

  T* at(const Word& word) const {
    return data + (padded ? word.sentence * sentence_stride + word.position * word_stride
                          : word.index * word_stride);
  }

  // Readies a contiguous output, all but its real words.
  void zero_padding(const Sentences& sentences, int workers) const {
    const int64_t rows = padded ? sentences.count() * positions : sentences.words();
    prefer_huge_pages(data, rows * features * sizeof(T));
    if (!padded || sentences.words() == sentences.count() * positions) return;
    parallel_for(workers, workers, [&](int64_t share) {
      const int64_t end = sentences.count() * (share + 1) / workers;
      for (int64_t i = sentences.count() * share / workers; i < end; ++i) {
        const int64_t length = sentences.length(i);
        std::fill_n(at(sentences.word(i, length)), (positions - length) * features, T{});
      }
    });
  }

  T* data;
  bool padded;
  int64_t positions, features;
  int64_t sentence_stride, word_stride, step;  // `step` is from one feature to the next
};

}  // namespace hmlgsn::HMLGSN_ISA
