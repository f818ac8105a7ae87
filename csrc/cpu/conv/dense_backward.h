// Gradients of a convolution that has an output for each word: the forward steps, transposed.
// The gradient of the sums is carried back through the interpolation, to each point. There,
//
//   the filters' gradient  = the blocks' values, transposed, . that gradient
//   the blocks' gradient   = that gradient . the filters' values, transposed
//
// and each is carried back through its evaluation. A width that lost the max has zeros, which are
// multiplied too: dense products at full rate beat sums over the winners alone.
#pragma once

#include <vector>

#include "cpu/conv/blocks.h"
#include "cpu/conv/unreached.h"
#include "cpu/gemm/gemm.h"

namespace hmlgsn::HMLGSN_ISA {

// A tile's blocks, and the gradient of each one's product with each panel.
template <class T>
class ProductGradients {
 public:
  // Laid out [block, panel] for the input's gradient, or [panel, block] for the weights'. Adds the
  // tile's share to `bias_sums`, and the size of the gradients that reach each of its words to
  // `word_sums`, if those are given.
  ProductGradients(const ConvPlan<T>& plan, const Array& grad_out, const Strip& strip,
                   const Pieces& pieces, const Tile& tile, bool by_block, double* bias_sums,
                   T* word_sums)
      : blocks(plan, tile, pieces.block_words, !by_block,
               [](const Segment& own) { return std::pair(own.first, own.end); }),
        block_stride(by_block ? odd_lines<T>(pieces.panels() * kLine<T>) : kLine<T>),
        panel_stride(by_block ? kLine<T> : odd_lines<T>(blocks.size() * kLine<T>)),
        values(by_block ? blocks.size() * block_stride : pieces.panels() * panel_stride) {
    // Each segment's rows, with those of every position that its words reach.
    const int64_t width = strip.lines.size() * kLine<T>, reach = strip.left + strip.right;
    const Buffer<T> sums((positions_of(tile) + tile.size() * reach) * width);
    auto row = [&](const Segment& segment, int64_t position) {
      const int64_t index = segment.row + position - segment.first;
      return &sums[(index + (&segment - tile.data()) * reach + strip.right) * width];
    };
    const SumGradients<T> gradients(plan, grad_out);
    const auto totals = Buffer<T>::zeros(width);
    for (const Segment& segment : tile) {
      for (int64_t t = segment.first - strip.right; t < segment.end + strip.left; ++t) {
        T* const own = row(segment, t);
        if (t < 0 || t >= segment.length) {
          for (int64_t v = 0; v < width; v += kLanes<T>) store(own + v, Vector<T>{});
          continue;
        }
        gradients.of_word(strip, plan.sentences.word(segment.sentence, t), segment.length, own);
        if (bias_sums && t >= segment.first && t < segment.end) add_row(own, width, totals.data());
      }
      for (int64_t t = 0; word_sums && t < segment.size(); ++t) {
        word_sums[segment.row + t] += size_at_word(strip, row(segment, segment.first + t), width);
      }
    }
    for (int64_t i = 0; bias_sums && i < width; ++i) bias_sums[i] += totals[i];
    for (int64_t b = 0; b < blocks.size(); ++b) {
      const WordBlock& block = blocks.all[b];
      to_points(pieces, block.words, row(*block.segment, block.first), width,
                &values[b * block_stride]);
    }
  }

  const WordBlocks blocks;
  const int64_t block_stride, panel_stride;
  const Buffer<T> values;

 private:
  // The sum of magnitudes, over the windows that hold the word whose row is `sums`.
  static T size_at_word(const Strip& strip, const T* sums, int64_t width) {
    Vector<T> total = {};
    for (const FilterLine& line : strip.lines) {
      Vector<T> own = {};
      for (int64_t t = line.left; t > line.left - line.width; --t) {
        for (int v = 0; v < kLine<T>; v += kLanes<T>) own += magnitude(load(sums + t * width + v));
      }
      total += own;
      sums += kLine<T>;
    }
    return sum_of_lanes(total);
  }

  // A short block gets zeros at the points that it does not use.
  void to_points(const Pieces& pieces, int64_t words, const T* sums, int64_t width, T* to) const {
    if (pieces.block_words == 1) {
      for (const Piece& tap : pieces.all) {
        copy_row(sums + tap.shift * width + tap.line * kLine<T>, kLine<T>, to);
        to += panel_stride;
      }
      return;
    }
    for (size_t i = 0; i < pieces.all.size(); ++i) {
      const Piece& piece = pieces.all[i];
      const T* first = sums + piece.shift * width + piece.line * kLine<T>;
      const int64_t points = pieces.block_words + piece.taps - 1;
      with_constant<kPoints>(words + piece.taps - 1, [&](auto kUsed) HMLGSN_INLINE_LAMBDA {
        for (int64_t v = 0; v < kLine<T>; v += kLanes<T>) {
          Vector<T> in[kUsed.value], out[kPoints] = {};
          HMLGSN_UNROLL
          for (int q = 0; q < kUsed.value; ++q) in[q] = load(first + q * width + v);
          interpolate_backward<kUsed.value, T>(in, out);
          HMLGSN_UNROLL
          for (int p = 0; p < kPoints; ++p) {
            if (p >= kUsed.value && p >= points) break;
            store(to + (pieces.first_panel[p] + i) * panel_stride + v, out[p]);
          }
        }
      });
    }
  }
};

// One strip's gradients, over some tiles. Returns whether they are finite.
template <class T>
bool dense_weight_gradients(const ConvPlan<T>& plan, const ConvGradients& layer, const Strip& strip,
                            const std::vector<Tile>& tiles, bool toom_cook) {
  // Three lines of each of a hundred blocks stay in L1, while their gradients stream past.
  constexpr int64_t kFeatures = 3 * kLine<T>;
  const Pieces pieces(strip, toom_cook);
  const int64_t features = plan.features;
  const bool one_tile = tiles.size() == 1;  // then the sums need not outlive their features' turn
  FilterValues<T> sums(plan, strip, pieces, one_tile ? kFeatures : features);
  const int64_t sum_stride = matrix_of(sums.panels).stride;
  std::vector<double> bias_sums(strip.lines.size() * kLine<T>);
  bool finite = true;
  UnreachedWeights<T> unreached(plan, layer.out, strip, tiles);
  auto write = [&](int64_t first_feature, int64_t count) {
    finite &= sums.write_filter_gradients(first_feature, count, layer.weights,
                                          [&](int64_t line, int64_t first, int64_t depth, T* taps) {
                                            if (toom_cook)
                                              unreached.clear(line, first, depth, taps);
                                          });
  };

  for (const Tile& tile : tiles) {
    const ProductGradients<T> grads(plan, layer.out, strip, pieces, tile, false, bias_sums.data(),
                                    nullptr);
    const WordBlocks& blocks = grads.blocks;
    const int64_t point_stride = odd_lines<T>(blocks.size() * kFeatures);
    const Buffer<T> values(pieces.points(pieces.block_words) * point_stride);
    for (int64_t done = 0; done < features; done += kFeatures) {
      const int64_t count = std::min(kFeatures, features - done);
      evaluate_blocks(plan, blocks, pieces, done, count, values.data(), kFeatures, point_stride);
      for (int64_t point = 0; point < pieces.points(pieces.block_words); ++point) {
        const int64_t panel = pieces.first_panel[point];
        const int64_t depth =
            blocks.with_at_least[std::max<int64_t>(point + 1 - pieces.points(0), 1)];
        Matrix<T> matrix{&grads.values[panel * grads.panel_stride], grads.panel_stride, 0,
                         pieces.needing[pieces.block_words][point] * kLine<T>, sum_stride};
        Row<T> rows[kFeatures];
        for (int64_t d = 0; d < count; ++d) {
          T* out = sums.panels.line(panel, one_tile ? d : done + d);
          rows[d] = {&values[point * point_stride + d], &tile == &tiles[0] ? nullptr : out, out};
        }
        gemm(rows, count, kFeatures, depth, matrix);
      }
      if (one_tile) write(done, count);
    }
  }
  if (!one_tile) write(0, features);
  for (size_t i = 0; i < strip.lines.size(); ++i) {
    const FilterLine& line = strip.lines[i];
    std::copy_n(&bias_sums[i * kLine<T>], line.count,
                layer.biases[line.weight].at<T>() + line.first);
  }
  return finite;
}

// One strip's share of the input's gradient, over some tiles. The first strip sets it.
template <class T>
class DenseInputGradient {
 public:
  DenseInputGradient(const ConvPlan<T>& plan, const ConvGradients& grads, const Strip& strip,
                     bool reused, bool toom_cook)
      : plan_(plan),
        grads_(grads),
        strip_(strip),
        pieces_(strip, toom_cook),
        reused_(reused),
        values_(plan, strip, pieces_, kLine<T>),
        filters_(pieces_.panels() * kLine<T>, reused ? plan.features : kFeatures) {
    if (reused) transpose_filters(0, plan.features);
  }

  void add(const Tile& tile, T* word_sums) {
    const ProductGradients<T> grads(plan_, grads_.out, strip_, pieces_, tile, true, nullptr,
                                    word_sums);
    const WordBlocks& blocks = grads.blocks;
    const int64_t stride = odd_lines<T>(kPoints * kFeatures);
    const Buffer<T> products(blocks.size() * stride);  // [block, point, feature]
    const Buffer<Row<T>> rows(blocks.size());
    const Words<T> grad_x(grads_.x);
    for (int64_t done = 0; done < plan_.features; done += kFeatures) {
      const int64_t count = std::min(kFeatures, plan_.features - done);
      if (!reused_) transpose_filters(done, count);
      for (int64_t point = 0; point < kPoints; ++point) {
        const int64_t first_row = pieces_.first_panel[point] * kLine<T>;
        const Matrix<T> matrix{filters_.line(reused_ ? done / kLine<T> : 0, first_row),
                               matrix_of(filters_).stride, point * kFeatures,
                               whole_lines<T>(count)};
        blocks.for_each_run(pieces_, point, [&](int64_t first, int64_t end, int64_t needing) {
          for (int64_t b = first; b < end; ++b) {
            rows[b] = {&grads.values[b * grads.block_stride + first_row], nullptr,
                       &products[b * stride]};
          }
          gemm(&rows[first], end - first, 1, needing * kLine<T>, matrix);
        });
      }
      for (int64_t b = 0; b < blocks.size(); ++b) {
        const WordBlock& block = blocks.all[b];
        T* to = grad_x.at(plan_.sentences.word(block.segment->sentence, block.first)) + done;
        to_words(&products[b * stride], block.words, count, to, grad_x.word_stride);
      }
    }
  }

 private:
  static constexpr int64_t kFeatures = 3 * kLine<T>;  // one register tile wide

  void transpose_filters(int64_t first_feature, int64_t count) {
    for (int64_t done = 0; done < count; done += kLine<T>) {
      const int64_t depth = std::min<int64_t>(kLine<T>, count - done);
      values_.evaluate_filters(first_feature + done, depth);
      for (int64_t panel = 0; panel < pieces_.panels(); ++panel) {
        pack_columns(values_.panels.line(panel, 0), kLine<T>, depth, kLine<T>,
                     filters_.line(done / kLine<T>, panel * kLine<T>));
      }
    }
  }

  void to_words(const T* products, int64_t words, int64_t count, T* to, int64_t stride) const {
    const int64_t points = pieces_.points(words);
    const bool add = &strip_ != &plan_.strips[0];
    with_constant<kBlockWords>(words, [=](auto kWords) HMLGSN_INLINE_LAMBDA {
      for_each_vector<T>(count, [=](Lanes at) HMLGSN_INLINE_LAMBDA {
        Vector<T> in[kPoints], out[kWords.value];
        HMLGSN_UNROLL
        for (int p = 0; p < kPoints; ++p) {
          in[p] = p < points ? load(products + p * kFeatures + at.first) : Vector<T>{};
        }
        evaluate_backward<kWords.value, kPoints, T>(in, out);
        HMLGSN_UNROLL
        for (int i = 0; i < kWords.value; ++i) {
          at.set(to + i * stride, add ? at.of(to + i * stride) + out[i] : out[i]);
        }
      });
    });
  }

  const ConvPlan<T>& plan_;
  const ConvGradients& grads_;
  const Strip& strip_;
  const Pieces pieces_;
  const bool reused_;
  FilterValues<T> values_;
  Panels<T> filters_;  // [panel and filter, feature]
};

}  // namespace hmlgsn::HMLGSN_ISA
