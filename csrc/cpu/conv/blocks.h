// Blocks of words and lines of filters, evaluated at Toom-Cook's points: the two sides of every
// product, forward and backward.
#pragma once

#include <vector>

#include "cpu/conv/plan.h"
#include "cpu/gemm/packing.h"

namespace hmlgsn::HMLGSN_ISA {

// Blocks start at multiples of their size. A sentence's last may be short, and needs fewer points.
struct WordBlock {
  const Segment* segment;
  int64_t first, words;
};

// The longest blocks first, so that those of one length are a run.
struct WordBlocks {
  // `words_of(segment)` gives the first of the words to take, and their end. Blocks of zeros, such
  // as padding that no lengths mark, add nothing to a product, and may be left out.
  template <class T, class WordsOf>
  WordBlocks(const ConvPlan<T>& plan, const Tile& tile, int64_t block_words, bool skip_zeros,
             const WordsOf& words_of) {
    for (int64_t words = block_words; words > 0; --words) {
      for (const Segment& segment : tile) {
        for (auto [first, end] = words_of(segment); first < end; first += block_words) {
          if (std::min(block_words, end - first) != words) continue;
          if (skip_zeros && plan.are_zeros(segment.sentence, first, first + words)) continue;
          all.push_back({&segment, first, words});
        }
      }
      with_at_least[words] = all.size();
    }
  }

  // Calls visit(first, end, pieces) for each run of blocks that needs `point` of as many pieces.
  template <class Visit>
  void for_each_run(const Pieces& pieces, int64_t point, const Visit& visit) const {
    for (int64_t words = pieces.block_words, first = 0; words > 0; --words) {
      const int64_t needing = pieces.needing[words][point], end = with_at_least[words];
      if (pieces.needing[words - 1][point] == needing) continue;
      if (first < end) visit(first, end, needing);
      first = end;
    }
  }

  int64_t size() const { return all.size(); }

  std::vector<WordBlock> all;
  int64_t with_at_least[kBlockWords + 1] = {};
};

// `count` features of `words` words, `stride` apart, at the first `points` points.
template <class T>
void evaluate_block(const T* first_word, int64_t stride, int64_t words, int64_t count,
                    int64_t points, T* values, int64_t point_stride) {
  with_constant<kBlockWords>(words, [=](auto kWords) HMLGSN_INLINE_LAMBDA {
    for_each_vector<T>(count, [=](Lanes at) HMLGSN_INLINE_LAMBDA {
      Vector<T> in[kWords.value], out[kPoints];
      HMLGSN_UNROLL
      for (int i = 0; i < kWords.value; ++i) in[i] = at.of(first_word + i * stride);
      evaluate<kWords.value, kPoints, T>(in, out);
      HMLGSN_UNROLL
      for (int point = 0; point < kPoints; ++point) {
        if (point < points) store(values + point * point_stride + at.first, out[point]);
      }
    });
  });
}

// The same for each block, from `first_feature`, at the points that `pieces` need of it.
template <class T>
void evaluate_blocks(const ConvPlan<T>& plan, const WordBlocks& blocks, const Pieces& pieces,
                     int64_t first_feature, int64_t count, T* values, int64_t block_stride,
                     int64_t point_stride) {
  for (const WordBlock& block : blocks.all) {
    evaluate_block(plan.word(block.segment->sentence, block.first) + first_feature,
                   plan.x.word_stride, block.words, count, pieces.points(block.words), values,
                   point_stride);
    values += block_stride;
  }
}

// Calls visit(taps, points) with a piece's numbers of them as constants.
template <class Visit>
HMLGSN_INLINE void with_piece(const Pieces& pieces, const Piece& piece, const Visit& visit) {
  using One = std::integral_constant<int, 1>;
  if (pieces.block_words == 1) return visit(One(), One());
  with_constant<kMostTaps>(piece.taps, [&](auto kTaps) HMLGSN_INLINE_LAMBDA {
    visit(kTaps, std::integral_constant<int, kTaps.value + kBlockWords - 1>());
  });
}

// Interpolation magnifies rounding errors, and sums over fewer features have smaller ones.
constexpr int64_t kMostFeatures = 128;
constexpr int kBlocksTogether = 3;

// Both arrays have room for a multiple of kBlocksTogether.
template <class T>
struct FewBlocks {
  int64_t count;
  const T* values;  // [block, kPoints, kMostFeatures]
  T* products;      // [block, panel]
  int64_t product_stride;
};

// A strip's filters at the points, for some of the features: panels [point, piece] of
// [feature, filter]. Or their gradients.
template <class T>
class FilterValues {
 public:
  FilterValues(const ConvPlan<T>& plan, const Strip& strip, const Pieces& pieces, int64_t depth)
      : panels(depth, pieces.panels() * kLine<T>),
        plan_(plan),
        strip_(strip),
        pieces_(pieces),
        taps_(kLine<T> * (strip.left + strip.right + 1) * kLine<T>) {}

  // Adds the squares of each filter's weights to `squares`, if that is given.
  void evaluate_filters(int64_t first_feature, int64_t count, T* squares = nullptr) {
    for_each_part(first_feature, count, squares, [&](int64_t line, int64_t done, int64_t depth) {
      const int64_t step = strip_.lines[line].width * kLine<T>;
      for_each_piece(
          line, done,
          [&](auto kTaps, auto kUsed, T* last_tap, T* const* values, int64_t) HMLGSN_INLINE_LAMBDA {
            for (int64_t at = 0; at < depth * kLine<T>; at += kLine<T>, last_tap += step) {
              HMLGSN_UNROLL
              for (int v = 0; v < kLine<T>; v += kLanes<T>) {
                Vector<T> out[kUsed.value];
                evaluate_taps<kTaps.value, kUsed.value>(last_tap + v, out);
                HMLGSN_UNROLL
                for (int p = 0; p < kUsed.value; ++p) store(values[p] + at + v, out[p]);
              }
            }
          });
    });
  }

  // For a few blocks, storing the filters' values takes longer than multiplying by them. This sets
  // `products` to what the GEMMs with `panels` would give, to the bit, and stores no values.
  void multiply_filters(int64_t first_feature, int64_t count, T* squares,
                        const FewBlocks<T>& blocks) {
    for_each_part(first_feature, count, squares, [&](int64_t line, int64_t done, int64_t depth) {
      const int64_t step = strip_.lines[line].width * kLine<T>;
      for_each_piece(
          line, 0,
          [&](auto kTaps, auto kUsed, T* last_tap, T* const*, int64_t piece) HMLGSN_INLINE_LAMBDA {
            for (int64_t first = 0; first < blocks.count; first += kBlocksTogether) {
              for (int v = 0; v < kLine<T>; v += kLanes<T>) {
                add_products<kTaps.value, kUsed.value>(last_tap + v, step, blocks, first, done,
                                                       depth, piece * kLine<T> + v);
              }
            }
          });
    });
  }

  // The reverse, for gradients. `grads` has one array for each of the weights. Returns whether all
  // were finite. `mend(line, first_feature, features, taps)` may change them before they are
  // written.
  template <class Mend>
  bool write_filter_gradients(int64_t first_feature, int64_t count, const Arrays& grads,
                              const Mend& mend) {
    bool finite = true;
    for (size_t i = 0; i < strip_.lines.size(); ++i) {
      const FilterLine& line = strip_.lines[i];
      for (int64_t done = 0; done < count; done += kLine<T>) {
        const int64_t depth = std::min<int64_t>(kLine<T>, count - done);
        for_each_piece(i, done,
                       [&](auto kTaps, auto kUsed, T* last_tap, T* const* values,
                           int64_t) HMLGSN_INLINE_LAMBDA {
                         for (int64_t d = 0; d < depth; ++d) {
                           for (int64_t v = 0; v < kLine<T>; v += kLanes<T>) {
                             Vector<T> in[kUsed.value], out[kTaps.value];
                             HMLGSN_UNROLL
                             for (int p = 0; p < kUsed.value; ++p)
                               in[p] = load(values[p] + d * kLine<T> + v);
                             evaluate_backward<kTaps.value, kUsed.value, T>(in, out);
                             HMLGSN_UNROLL
                             for (int tap = 0; tap < kTaps.value; ++tap) {
                               store(last_tap + (d * line.width - tap) * kLine<T> + v, out[tap]);
                             }
                           }
                         }
                       });
        const int64_t size = depth * line.width, filter_size = plan_.features * line.width;
        finite &= all_finite(taps_.data(), size * kLine<T>);
        mend(i, first_feature + done, depth, taps_.data());
        T* to = grads[line.weight].at<T>(line.first) + (first_feature + done) * line.width;
        transpose_matrix(taps_.data(), kLine<T>, size, line.count, to, filter_size, size);
      }
    }
    return finite;
  }

  Panels<T> panels;

 private:
  // Packs the taps of a line of features of each line of filters, and calls visit(line, first,
  // depth).
  template <class Visit>
  HMLGSN_INLINE void for_each_part(int64_t first_feature, int64_t count, T* squares,
                                   const Visit& visit) {
    for (size_t i = 0; i < strip_.lines.size(); ++i) {
      const FilterLine& line = strip_.lines[i];
      for (int64_t done = 0; done < count; done += kLine<T>) {
        const int64_t depth = std::min<int64_t>(kLine<T>, count - done);
        pack_columns(plan_.filter(line) + (first_feature + done) * line.width,
                     plan_.features * line.width, line.count, depth * line.width, taps_.data());
        if (squares) add_squares(depth * line.width, squares + i * kLine<T>);
        visit(i, done, depth);
      }
    }
  }

  template <int Taps, int Used>
  static HMLGSN_INLINE void evaluate_taps(const T* last_tap, Vector<T>* values) {
    Vector<T> taps[Taps];
    HMLGSN_UNROLL
    for (int tap = 0; tap < Taps; ++tap) taps[tap] = load(last_tap - tap * kLine<T>);
    evaluate<Taps, Used, T>(taps, values);
  }

  // For the points from `First`, as many at a time as the registers have room for.
  template <int Taps, int Used, int First = 0>
  void add_products(const T* last_tap, int64_t step, const FewBlocks<T>& blocks, int64_t first,
                    int64_t done, int64_t depth, int64_t column) const {
    constexpr int kCount = std::min(Used - First, kRegisters / 4);
    auto product = [&](int i) HMLGSN_INLINE_LAMBDA {
      return blocks.products + (first + i / kCount) * blocks.product_stride +
             pieces_.first_panel[First + i % kCount] * kLine<T> + column;
    };
    Vector<T> sums[kBlocksTogether * kCount] = {};
    HMLGSN_UNROLL
    for (int i = 0; i < kBlocksTogether * kCount; ++i) {
      if (done) sums[i] = load(product(i));
    }
    const T* words = blocks.values + first * kPoints * kMostFeatures + done;
    for (int64_t d = 0; d < depth; ++d) {
      Vector<T> values[Used];
      evaluate_taps<Taps, Used>(last_tap + d * step, values);
      HMLGSN_UNROLL
      for (int i = 0; i < kBlocksTogether * kCount; ++i) {
        const int point = First + i / kBlocksTogether, block = i % kBlocksTogether;
        sums[block * kCount + point - First] +=
            broadcast(words[(block * kPoints + point) * kMostFeatures + d]) * values[point];
      }
    }
    HMLGSN_UNROLL
    for (int i = 0; i < kBlocksTogether * kCount; ++i) store(product(i), sums[i]);
    if constexpr (First + kCount < Used) {
      add_products<Taps, Used, First + kCount>(last_tap, step, blocks, first, done, depth, column);
    }
  }

  void add_squares(int64_t lines, T* squares) const {
    for (int v = 0; v < kLine<T>; v += kLanes<T>) {
      Vector<T> totals[4] = {};
      for (int64_t first = 0; first < lines; first += 4) {
        HMLGSN_UNROLL
        for (int i = 0; i < 4; ++i) {
          if (first + i >= lines) break;
          const Vector<T> weights = load(&taps_[(first + i) * kLine<T> + v]);
          totals[i] += weights * weights;
        }
      }
      store(squares + v, load(squares + v) + ((totals[0] + totals[1]) + (totals[2] + totals[3])));
    }
  }

  template <class Visit>
  HMLGSN_INLINE void for_each_piece(int64_t line, int64_t row, const Visit& visit) {
    for (size_t index = 0; index < pieces_.all.size(); ++index) {
      const Piece& piece = pieces_.all[index];
      if (piece.line != line) continue;
      with_piece(pieces_, piece, [&](auto kTaps, auto kUsed) HMLGSN_INLINE_LAMBDA {
        T* values[kUsed.value];
        HMLGSN_UNROLL
        for (int p = 0; p < kUsed.value; ++p)
          values[p] = panels.line(pieces_.first_panel[p] + index, row);
        visit(kTaps, kUsed, &taps_[(piece.first_tap + piece.taps - 1) * kLine<T>], values, index);
      });
    }
  }

  const ConvPlan<T>& plan_;
  const Strip& strip_;
  const Pieces& pieces_;
  Buffer<T> taps_;  // one line of features of one line of filters: [feature, tap, filter]
};

}  // namespace hmlgsn::HMLGSN_ISA
