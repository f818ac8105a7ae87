// The convolution's forward pass. A task takes one strip of filters through some tiles of words. A
// tile's sums, [position, line, filter], never leave the cache: the max and the activation read
// them there. The activations are monotonic, so the max comes first, and only the winner is
// activated.
#pragma once

#include <optional>
#include <vector>

#include "cpu/conv/activation.h"
#include "cpu/conv/direct.h"
#include "cpu/conv/ties.h"

namespace hmlgsn::HMLGSN_ISA {

template <class T>
HMLGSN_INLINE void store_winners(uint8_t* to, Mask<T> winners, int64_t count) {
  store_up_to(to, __builtin_convertvector(winners, typename VectorOf<uint8_t, kLanes<T>>::Type),
              count);
}

// Keeps the max so far, and the index of what gave it.
template <class T>
struct Best {
  Vector<T> value;
  Mask<T> index;

  HMLGSN_INLINE void meet(Vector<T> candidate, int candidate_index) {
    const Mask<T> wins = beats(candidate, value);
    value = wins ? candidate : value;
    index = wins ? Mask<T>{} + candidate_index : index;
  }

  // As if it met the rows from `first` to `end`, but no comparison waits for the one before.
  static Best among(const T* rows, int64_t stride, int first, int end, bool need_index) {
    Vector<T> most = load(rows), nan = {};
    for (int t = first; t < end; ++t, rows += stride) {
      most = larger(load(rows), most), nan = load(rows) != load(rows) ? load(rows) : nan;
    }
    Best best{nan != nan ? nan : most, {}};
    while (need_index && end-- > first) {
      const Vector<T> row = load(rows -= stride);
      best.index = (row == best.value) | (row != row) ? Mask<T>{} + end : best.index;
    }
    return best;
  }
};

// A strip's filters, as each method multiplies by them.
template <class T>
struct PackedStrip {
  std::optional<ToomCookSums<T>> toom_cook;
  std::optional<DirectSums<T>> direct;
};

template <class T>
struct PackedConv : Packed {
  explicit PackedConv(const Conv& layer) : call(layer), plan(call), strips(plan.strips.size()) {
    for (size_t i = 0; i < strips.size(); ++i) {
      if (plan.toom_cook) strips[i].toom_cook.emplace(plan, plan.strips[i], true);
      strips[i].direct.emplace(plan, plan.strips[i]);
    }
  }

  const Conv call;  // with no words
  const ConvPlan<T> plan;
  std::vector<PackedStrip<T>> strips;
};

inline std::unique_ptr<Packed> pack_conv(const Conv& layer) {
  return std::make_unique<PackedConv<float>>(layer);
}

template <class T>
class StripForward {
 public:
  StripForward(const ConvPlan<T>& plan, int64_t index, const Arrays& biases, bool reused)
      : plan_(plan),
        call_(plan.call),
        strip_(plan.strips[index]),
        packed_(call_.packed ? static_cast<PackedConv<T>&>(*call_.packed).strips[index] : own_),
        width_(strip_.lines.size() * kLine<T>),
        bias_(Buffer<T>::zeros(width_)),
        leaders_(call_.pool == Pool::kWords ? width_ / kLanes<T> : 0) {
    for (size_t i = 0; i < strip_.lines.size() && !biases.empty(); ++i) {
      const FilterLine& line = strip_.lines[i];
      copy_row(biases[line.weight].at<T>() + line.first, line.count, &bias_[i * kLine<T>]);
    }
    if (!plan.toom_cook) return;
    if (!packed_.toom_cook) packed_.toom_cook.emplace(plan, strip_, reused);
    ties_.emplace(plan, strip_, bias_.data(), packed_.toom_cook->filter_norms());
  }

  void run(const Tile& tile) {
    const Buffer<T> sums(positions_of(tile) * width_);
    const Tile rest = packed_.toom_cook ? try_toom_cook(tile, sums.data()) : tile;
    if (!rest.empty()) {
      if (!packed_.direct) packed_.direct.emplace(plan_, strip_);
      packed_.direct->compute(plan_, rest, bias_.data(), sums.data());
    }
    for (const Segment& segment : tile) {
      const T* own = &sums[segment.row * width_];
      call_.pool == Pool::kWords ? max_over_words(segment, own) : write_words(segment, own);
    }
  }

 private:
  // Returns the segments that it left.
  Tile try_toom_cook(const Tile& tile, T* sums) {
    if (!packed_.toom_cook->filters_are_safe()) return tile;
    Tile safe, rest;
    std::vector<int64_t> blanks;
    if (norms_.size() < tile.size()) norms_.resize(tile.size());
    for (const Segment& segment : tile) {
      (suits_toom_cook(segment, norms_[safe.size()], blanks) ? safe : rest).push_back(segment);
    }
    if (safe.empty()) return rest;
    packed_.toom_cook->compute(plan_, safe, bias_.data(), sums);
    if (!packed_.toom_cook->filters_are_safe()) return tile;
    for (const int64_t at : blanks) copy_row(&bias_[at % width_], kLine<T>, sums + at);
    for (size_t i = 0; i < safe.size(); ++i) {
      if (!ties_->settle(safe[i], norms_[i], sums + safe[i].row * width_)) rest.push_back(safe[i]);
    }
    return rest;
  }

  // No window may be mixed with far larger words than its own. One of zeros may, since its sums are
  // the biases: `blanks` receives their place in the tile.
  bool suits_toom_cook(const Segment& segment, WordNorms<T>& norms,
                       std::vector<int64_t>& blanks) const {
    constexpr T kMostRatio = 16;
    // Toom-Cook halves the work, but computes every window, even those that "valid" leaves out.
    if (5 * plan_.windows(strip_, segment) <= 2 * segment.size()) return false;
    if (!norms.measure(plan_, strip_, segment) || mostly_zero(norms.nonzero, norms.values))
      return false;
    for (int64_t t = segment.first, row = segment.row; t < segment.end; ++t, ++row) {
      const T allowed = norms.at(t) * kMostRatio;  // each window at t holds word t
      if (allowed >= norms.most) continue;
      if (allowed >= norms.largest_mixed(t - strip_.left, t + 1 + strip_.right)) continue;
      for (size_t i = 0; i < strip_.lines.size(); ++i) {
        const FilterLine& line = strip_.lines[i];
        if (t >= plan_.windows(line.width, segment.length)) continue;
        const int64_t first = t - line.left, end = first + line.width;
        const T own = norms.largest(first, end);
        if (own == 0) blanks.push_back(row * width_ + i * kLine<T>);
        if (own > 0 && own * kMostRatio < norms.largest_mixed(first, end)) return false;
      }
    }
    return true;
  }

  void write_words(const Segment& segment, const T* sums) const {
    const Words<T> out(call_.out);
    const Words<uint8_t> winner(call_.winner);
    const int64_t rivals = plan_.rivals();
    const Activation activation = call_.activation;
    for (int64_t t = segment.first; t < segment.end; ++t, sums += width_) {
      const Word word = plan_.sentences.word(segment.sentence, t);
      T* const values = out.at(word);
      for (size_t i = 0; i < strip_.lines.size(); i += rivals) {
        const FilterLine& line = strip_.lines[i];
        const bool has_window = t < plan_.windows(line.width, segment.length);
        for (int64_t v = 0; v < line.count; v += kLanes<T>) {
          const T* own = sums + i * kLine<T> + v;
          Best<T> best{load(own), {}};
          for (int rival = 1; rival < rivals; ++rival)
            best.meet(load(own + rival * kLine<T>), rival);
          const Vector<T> value = has_window ? activate(activation, best.value) : Vector<T>{};
          store_up_to(values + line.column + v, value, line.count - v);
          if (!winner.data) continue;
          store_winners<T>(winner.at(word) + line.column + v, best.index, line.count - v);
        }
      }
    }
  }

  // A sentence's segments come in order, and `leaders_` carries the max from one to the next.
  void max_over_words(const Segment& segment, const T* sums) {
    const bool may_tie = ties_ && segment.size() < segment.length;
    const bool need_index = may_tie || call_.winner.data;
    if (may_tie) {
      norms_[0].measure(plan_, strip_, segment);
      norm_ = std::max(segment.first == 0 ? 0 : norm_, norms_[0].most);
    }
    for (int64_t column = 0; column < width_; column += kLanes<T>) {
      const FilterLine& line = strip_.lines[column / kLine<T>];
      const int64_t end = std::min(segment.end, plan_.windows(line.width, segment.length));
      Best<T>& leader = leaders_[column / kLanes<T>];
      if (segment.first < end) {
        const Best<T> best = Best<T>::among(sums + column, width_, segment.first, end, need_index);
        segment.first == 0 ? void(leader = best) : challenge(leader, best, segment, column);
      }
      if (segment.end < segment.length) continue;
      const int64_t lane = column % kLine<T>, at = line.column + lane, count = line.count - lane;
      store_up_to(call_.out.at<T>(segment.sentence) + at, activate(call_.activation, leader.value),
                  count);
      for (int i = 0; call_.winner.data && i < std::min<int64_t>(count, kLanes<T>); ++i) {
        call_.winner.at<int64_t>(segment.sentence)[at + i] = leader.index[i];
      }
    }
  }

  void challenge(Best<T>& leader, Best<T> best, const Segment& segment, int64_t column) const {
    if (ties_ && packed_.toom_cook->filters_are_safe()) {
      const Mask<T> close =
          magnitude(best.value - leader.value) < ties_->margin(column, norm_, best.value);
      for (int lane = 0; lane < kLanes<T>; ++lane) {
        if (!close[lane]) continue;
        leader.value[lane] = ties_->exact_sum(segment, leader.index[lane], column + lane);
        best.value[lane] = ties_->exact_sum(segment, best.index[lane], column + lane);
      }
    }
    const Mask<T> wins = beats(best.value, leader.value);
    leader = {wins ? best.value : leader.value, wins ? best.index : leader.index};
  }

  const ConvPlan<T>& plan_;
  const Conv& call_;
  const Strip& strip_;
  PackedStrip<T> own_, &packed_;  // a frozen layer's lacks nothing, and so is only read
  const int64_t width_;
  const Buffer<T> bias_;
  std::optional<NearTies<T>> ties_;
  std::vector<WordNorms<T>> norms_;  // of the words of each segment in a tile
  const Buffer<Best<T>> leaders_;
  T norm_ = 0;  // the largest in the sentence so far
};

template <class T>
void forward_by_strips(const Conv& call, const Arrays& biases) {
  const ConvPlan<T> plan(call);
  if (call.pool == Pool::kWords) {  // for the sake of empty sentences
    const int64_t count = call.out.size[0] * call.out.size[1];
    std::fill_n(call.out.at<T>(), count, T{});
    if (call.winner.data) std::fill_n(call.winner.at<int64_t>(), count, 0);
  } else {
    Words<T>(call.out).zero_padding(plan.sentences, plan.workers);
    Words<uint8_t>(call.winner).zero_padding(plan.sentences, plan.workers);
  }
  // Four tiles of rows at each point. Their values and a strip's filters share L2.
  const auto runs = plan.tiles(128, plan.shares());
  parallel_for(plan.workers, plan.strips.size() * runs.size(), [&](int64_t task) {
    const std::vector<Tile>& tiles = runs[task % runs.size()];
    if (tiles.empty()) return;
    const bool reused = tiles.size() > 1 || positions_of(tiles[0]) > kLongestSegment;
    StripForward<T> strip(plan, task / runs.size(), biases, reused);
    for (const Tile& tile : tiles) strip.run(tile);
  });
}

}  // namespace hmlgsn::HMLGSN_ISA
