// How a convolution is cut up: its filters into lines and strips, and its sentences into segments
// and tiles. A strip's weights stay in L2 while the tiles pass them. The cuts that decide the order
// of a sum depend on the layer and the sentence alone, so a sentence's bits never depend on its
// batch.
#pragma once

#include <vector>

#include "cpu/api.h"
#include "cpu/conv/transforms.h"
#include "cpu/sentences.h"

namespace hmlgsn::HMLGSN_ISA {

// A cache line's worth of filters of one width.
struct FilterLine {
  int64_t weight, first, count;  // which of the weights, and which of its filters
  int64_t width, left;           // the window at position t starts at word t - left
  int64_t column;                // of the first filter, in the output
};

// Some taps of a line of filters, as a polynomial: the last tap is its first coefficient.
struct Piece {
  int64_t line, first_tap, taps;
  int64_t shift;  // coefficient q of its product with the block at word s adds to s + q + shift
};

// Lines that are computed together. A line's sums are at column line * kLine.
struct Strip {
  std::vector<FilterLine> lines;
  int64_t left = 0, right = 0;  // how far any window reaches
  int64_t narrowest = INT64_MAX;
};

// A strip's pieces, and the products that they need. With blocks of one word and pieces of one tap
// there is one point, and this is the direct method.
struct Pieces {
  Pieces(const Strip& strip, bool toom_cook) : block_words(toom_cook ? kBlockWords : 1) {
    for (size_t i = 0; i < strip.lines.size(); ++i) {
      const FilterLine& line = strip.lines[i];
      const int64_t count = toom_cook ? ceil_div(line.width, kMostTaps) : line.width;
      for (int64_t piece = 0; piece < count; ++piece) {
        const int64_t first = line.width * piece / count, end = line.width * (piece + 1) / count;
        all.push_back({int64_t(i), first, end - first, line.left - (end - 1)});
      }
    }
    std::stable_sort(all.begin(), all.end(), [](Piece a, Piece b) { return a.taps > b.taps; });
    for (int point = 0; point < kPoints; ++point) {
      for (int words = 1; words <= block_words; ++words) {
        for (const Piece& piece : all) needing[words][point] += point < words + piece.taps - 1;
      }
      first_panel[point + 1] = first_panel[point] + needing[block_words][point];
    }
  }

  int64_t points(int64_t words) const { return words + all[0].taps - 1; }
  int64_t panels() const { return first_panel[kPoints]; }

  int64_t block_words;
  std::vector<Piece> all;  // longest first, so those that need a point are always a prefix
  int64_t needing[kBlockWords + 1][kPoints] = {};  // how many, by a block's words and the point
  int64_t first_panel[kPoints + 1] = {};           // panels are ordered [point, piece]
};

constexpr int64_t kLongestSegment = 256;

// Positions `first` to `end` of a sentence of `length` words.
struct Segment {
  int64_t sentence, length, first, end;
  int64_t row;  // of its first position, among those of its tile

  int64_t size() const { return end - first; }
};
using Tile = std::vector<Segment>;

inline int64_t positions_of(const Tile& tile) { return tile.back().row + tile.back().size(); }

// To the last tile, or to a new one if that has `size` positions already.
inline void append(std::vector<Tile>& tiles, Segment segment, int64_t size) {
  if (tiles.empty() || positions_of(tiles.back()) >= size) tiles.emplace_back();
  segment.row = tiles.back().empty() ? 0 : positions_of(tiles.back());
  tiles.back().push_back(segment);
}

template <class T>
class ConvPlan {
 public:
  explicit ConvPlan(const Conv& call)
      : call(call), sentences(call.x, call.lengths), x(call.x), features(x.features) {
    int64_t taps = 0, products = 0;
    for (const Array& weight : call.weights) {
      taps += weight.size[0] * weight.size[2];
      products += weight.size[0] * points_of(weight.size[2]);
    }
    // A plain sum is exact where its terms allow, as whoever takes its logarithm or its sign
    // expects.
    const bool is_linear =
        call.activation == Activation::kIdentity && call.pool != Pool::kWords && rivals() == 1;
    // Narrow words cost less to multiply than their products cost to interpolate.
    toom_cook =
        !call.direct && !is_linear && features >= 32 && 5 * products <= 4 * kBlockWords * taps;
    workers = workers_for(call.threads, std::max<int64_t>(sentences.words(), 16) * taps *
                                            std::max<int64_t>(features, 16));
    form_strips();
  }

  // Lines that compete in the max over widths are neighbours.
  int64_t rivals() const { return call.pool == Pool::kWidths ? call.weights.size() : 1; }

  int64_t windows(int64_t width, int64_t length) const {
    return call.valid ? std::max(length - width + 1, std::min<int64_t>(length, 1)) : length;
  }

  // How many of a segment's positions have a window of any of a strip's lines.
  int64_t windows(const Strip& strip, const Segment& segment) const {
    const int64_t all = windows(strip.narrowest, segment.length);
    return std::clamp<int64_t>(all - segment.first, 0, segment.size());
  }

  // [features, width]
  const T* filter(const FilterLine& line, int64_t index = 0) const {
    return call.weights[line.weight].at<T>() + (line.first + index) * features * line.width;
  }

  const T* word(int64_t sentence, int64_t position) const {
    return x.at(sentences.word(sentence, position));
  }

  bool are_zeros(int64_t sentence, int64_t first, int64_t end) const {
    Mask<T> found = {};
    for (; first < end && !any(found); ++first) {
      const T* values = word(sentence, first);
      if (features && values[0] != 0) return false;
      for_each_vector<T>(features,
                         [&](Lanes at) HMLGSN_INLINE_LAMBDA { found |= at.of(values) != 0; });
    }
    return !any(found);
  }

  // Tiles of about `wanted` positions, in `shares` runs of about equal work. With the max over
  // words, a sentence stays in one run.
  std::vector<std::vector<Tile>> tiles(int64_t wanted, int64_t shares) const {
    const int64_t per_share = ceil_div(sentences.words(), shares);
    const int64_t size = ceil_div(per_share, std::max<int64_t>(per_share / wanted, 1));
    std::vector<std::vector<Tile>> runs(shares);
    for (int64_t i = 0, done = 0, share = 0; i < sentences.count(); ++i) {
      const int64_t length = sentences.length(i), count = ceil_div(length, kLongestSegment);
      const int64_t step = count ? ceil_div(length, count * kBlockWords) * kBlockWords : 0;
      for (int64_t first = 0; first < length; first += step) {
        const int64_t end = std::min(first + step, length);
        if (first == 0 || call.pool != Pool::kWords) share = (done + (end - first) / 2) / per_share;
        append(runs[std::min(share, shares - 1)], {i, length, first, end, 0}, size);
        done += end - first;
      }
    }
    return runs;
  }

  // Each task transforms its strip's weights, so words are shared out only if strips will not do.
  int64_t shares() const {
    const int64_t count = strips.size();
    return count % workers == 0 || count >= 6 * workers ? 1 : shares_of_words();
  }
  int64_t shares_of_words() const {
    return std::clamp<int64_t>(sentences.words() / 32, 1, workers);
  }

  const Conv& call;
  const Sentences sentences;
  const Words<const T> x;
  const int64_t features;
  bool toom_cook;
  int workers;
  std::vector<Strip> strips;

 private:
  static int64_t points_of(int64_t width) {
    return width + ceil_div(width, kMostTaps) * (kBlockWords - 1);
  }

  void form_strips() {
    std::vector<FilterLine> lines;
    int64_t panels = 0;
    for (int64_t i = 0, column = 0; i < int64_t(call.weights.size()); ++i) {
      const int64_t filters = call.weights[i].size[0], width = call.weights[i].size[2];
      for (int64_t first = 0; first < filters; first += kLine<T>) {
        lines.push_back({i, first, std::min<int64_t>(kLine<T>, filters - first), width,
                         call.valid ? 0 : (width - 1) / 2, column + first});
        panels += toom_cook ? points_of(width) : width;
      }
      if (call.pool != Pool::kWidths) column += filters;
    }
    std::stable_sort(lines.begin(), lines.end(),
                     [](const FilterLine& a, const FilterLine& b) { return a.column < b.column; });
    // At least three lines, to share the work on the words; at most twelve, for their sums' sake.
    constexpr int64_t kMostBytes = 512 << 10;
    const int64_t total = lines.size(), units = total / rivals();
    const int64_t fitting =
        total * kMostBytes / std::max<int64_t>(panels * features * kLineBytes, 1);
    const int64_t count = ceil_div(units, ceil_div(std::clamp<int64_t>(fitting, 3, 12), rivals()));
    for (int64_t i = 0; i < count; ++i) {
      Strip& strip = strips.emplace_back();
      strip.lines.assign(lines.begin() + units * i / count * rivals(),
                         lines.begin() + units * (i + 1) / count * rivals());
      for (const FilterLine& line : strip.lines) {
        strip.narrowest = std::min(strip.narrowest, line.width);
        strip.left = std::max(strip.left, line.left);
        strip.right = std::max(strip.right, line.width - 1 - line.left);
      }
    }
  }
};

}  // namespace hmlgsn::HMLGSN_ISA
