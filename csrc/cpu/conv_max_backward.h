// Gradients of the fused convolution. Only the winning width has one, so a third of the dense work
// is needed, and both gradients are sparse sums of scaled lines:
//
//   grad_weight[group, taps] = sum over the words that this width won of grad * window of x
//   grad_x[word]             = sum over the winners whose window holds it of grad * that tap
//
// The terms of a tile are listed once, then replayed for each line of features, which keeps what
// they point at in L1. Each worker sums weights apart, and the sums are added in a fixed order.
#pragma once

#include <vector>

#include "activations.h"
#include "api.h"
#include "panels.h"
#include "sentences.h"

namespace hmlgsn::HMLGSN_ISA {

template <class T>
struct Term {
  T scale;
  uint32_t line;
};

// out[Lines lines] += the sum of term.scale * the lines of `base` from term.line.
template <int Lines, class T>
HMLGSN_INLINE void add_terms(const Term<T>* terms, int64_t count, const T* base, T* out) {
  constexpr int kVectors = Lines * kVectorsPerLine;
  // Two pipes of latency four need eight independent sums.
  constexpr int kWays =
      std::max<int>(1, std::min<int>(ceil_div(8, kVectors), (kRegisters - 2) / kVectors));
  Vector<T> sums[kWays][kVectors] = {};
  auto add = [&](const Term<T>& term, Vector<T>* sum) __attribute__((always_inline)) {
    const T* lines = base + int64_t{term.line} * kLine<T>;
    const Vector<T> scale = broadcast(term.scale);
    HMLGSN_UNROLL
    for (int v = 0; v < kVectors; ++v) sum[v] += scale * load(lines + v * kLanes<T>);
  };
  int64_t done = 0;
  for (; done + kWays <= count; done += kWays) {
    HMLGSN_UNROLL
    for (int way = 0; way < kWays; ++way) add(terms[done + way], sums[way]);
  }
  for (; done < count; ++done) add(terms[done], sums[0]);
  HMLGSN_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    HMLGSN_UNROLL
    for (int way = 1; way < kWays; ++way) sums[0][v] += sums[way][v];
    store(out + v * kLanes<T>, load(out + v * kLanes<T>) + sums[0][v]);
  }
}

// The same for a window of any width, as many lines at a time as the registers hold.
template <class T, int Lines = std::min(7, (kRegisters - 2) / kVectorsPerLine)>
void add_windows(const Term<T>* terms, int64_t count, const T* base, int64_t width, T* out) {
  for (; width >= Lines; width -= Lines, base += Lines * kLine<T>, out += Lines * kLine<T>) {
    add_terms<Lines>(terms, count, base, out);
  }
  if constexpr (Lines > 1) {
    if (width > 0) add_windows<T, Lines - 1>(terms, count, base, width, out);
  }
}

template <class T>
class ConvMaxBackward {
 public:
  ConvMaxBackward(const ConvMax& call, const ConvMaxGradients& grads)
      : call_(call),
        grads_(grads),
        sentences_(call.x, call.lengths),
        x_(call.x),
        groups_(call.weights[0].size[0]),
        widths_(call.weights.size()),
        grad_max_(sentences_.words() * groups_),
        winners_(sentences_.words() * groups_) {
    for (int64_t i = 0; i < widths_; ++i) {
      first_taps_.push_back(taps_);
      taps_ += width(i);
      reach_ = std::max(reach_, width(i) / 2);
      least_reach_ = std::min(least_reach_, width(i) / 2);
    }
    const int64_t word_cost = groups_ * taps_ * x_.features / widths_;
    workers_ = workers_for(call.threads, sentences_.words() * word_cost);
  }

  void run() {
    activation_backward();
    if (!grads_.weights.empty()) weight_gradients();
    if (grads_.x.dims) input_gradient();
  }

 private:
  struct Winner {
    uint32_t middle_row;  // of its filter's middle tap
    uint32_t reach : 29, index : 3;
  };

  int64_t width(int64_t i) const { return call_.weights[i].size[2]; }
  // Filters and their gradients are packed as [group, tap of any width] rows of features.
  int64_t tap_row(int64_t group, int64_t i) const { return group * taps_ + first_taps_[i]; }

  void activation_backward() {
    const Words<const T> out(call_.out), grad_out(grads_.out);
    const Words<const uint8_t> winner(call_.winner);
    std::vector<Winner> of_filter;
    for (int64_t group = 0; group < groups_; ++group) {
      for (uint32_t i = 0; i < widths_; ++i) {
        const uint32_t reach = width(i) / 2;
        of_filter.push_back({uint32_t(tap_row(group, i) + reach), reach, i});
      }
    }
    const int64_t tiles = sentences_.tiles(1024, workers_);
    parallel_for(workers_, tiles, [&](int64_t tile) {
      for (const Word& word : sentences_.tile(tile, tiles)) {
        const T *grad = grad_out.at(word), *value = out.at(word);
        const uint8_t* won = winner.at(word);
        for (int64_t g = 0; g < groups_; ++g) {
          grad_max_[word.index * groups_ + g] =
              activation_gradient(call_.activation, grad[g * grad_out.step], value[g * out.step]);
          winners_[word.index * groups_ + g] =
              of_filter[g * widths_ + std::min<int64_t>(won[g * winner.step], widths_ - 1)];
        }
      }
    });
  }

  struct WeightSums {
    Panels<T> weights;
    Buffer<double> biases;  // [group, width]
  };

  void weight_gradients() {
    // With the gaps between sentences, one line of each word fills two thirds of a 32 KB L1.
    constexpr int64_t kWordsPerTile = 256;
    const int64_t tiles = sentences_.tiles(kWordsPerTile, workers_);
    std::vector<WeightSums> sums;
    for (int worker = 0; worker < workers_; ++worker) {
      sums.push_back({{groups_ * taps_, x_.features}, Buffer<double>::zeros(groups_ * widths_)});
    }
    const int64_t values = groups_ * taps_ * whole_lines<T>(x_.features);
    parallel_for(workers_, workers_, [&](int64_t worker) {
      std::fill_n(sums[worker].weights.line(0, 0), values, T{});
      for (int64_t tile = worker; tile < tiles; tile += workers_) {
        add_tile(sentences_.tile(tile, tiles), sums[worker]);
      }
    });
    for (int worker = 1; worker < workers_; ++worker) {
      add_strided(sums[worker].weights.line(0, 0), 1, values, sums[0].weights.line(0, 0));
      add_strided(sums[worker].biases.data(), 1, groups_ * widths_, sums[0].biases.data());
    }
    parallel_for(workers_, groups_, [&](int64_t group) { write_group(sums[0], group); });
  }

  void write_group(const WeightSums& sums, int64_t group) const {
    for (int64_t i = 0; i < widths_; ++i) {
      T* filter = static_cast<T*>(grads_.weights[i].data) + group * x_.features * width(i);
      for (int64_t feature = 0; feature < x_.features; ++feature) {
        copy_strided(&sums.weights.at(tap_row(group, i), feature), kLine<T>, width(i),
                     filter + feature * width(i));
      }
      static_cast<T*>(grads_.biases[i].data)[group] = sums.biases[group * widths_ + i];
    }
  }

  void add_tile(const std::vector<Word>& words, WeightSums& sums) const {
    const int64_t count = words.size();
    std::vector<uint32_t> rows(count);
    const Panels<T> windows = pack_windows(words, rows);

    // Words by (group, winner), so that a filter's gradient stays in registers.
    const Buffer<Term<T>> terms(groups_ * widths_ * count);
    std::vector<int64_t> counts(groups_ * widths_);
    for (int64_t w = 0; w < count; ++w) {
      for (int64_t group = 0, at = words[w].index * groups_; group < groups_; ++group, ++at) {
        const int64_t filter = group * widths_ + winners_[at].index;
        terms[filter * count + counts[filter]++] = {grad_max_[at], rows[w]};
        sums.biases[filter] += grad_max_[at];
      }
    }
    for (int64_t panel = 0; panel < windows.count(); ++panel) {
      for (int64_t group = 0, filter = 0; group < groups_; ++group) {
        for (int64_t i = 0; i < widths_; ++i, ++filter) {
          if (counts[filter] == 0) continue;
          add_windows(&terms[filter * count], counts[filter],
                      windows.line(panel, reach_ - width(i) / 2), width(i),
                      sums.weights.line(panel, tap_row(group, i)));
        }
      }
    }
  }

  // The tile's words with their neighbours, and zeros between sentences, so that every window is
  // contiguous. rows[w] receives where the widest window of word w starts.
  Panels<T> pack_windows(const std::vector<Word>& words, std::vector<uint32_t>& rows) const {
    std::vector<const T*> sources;
    sources.reserve(2 * words.size());
    auto add = [&](const Word& word, int64_t first, int64_t last) {
      for (int64_t offset = first; offset <= last; ++offset) {
        const bool inside = sentences_.has_neighbour(word, offset);
        sources.push_back(inside ? x_.at(word) + offset * x_.word_stride : nullptr);
      }
    };
    for (size_t w = 0; w < words.size(); ++w) {
      if (w == 0) add(words[w], -reach_, -1);
      rows[w] = sources.size() - reach_;
      const bool last = w + 1 == words.size() || words[w + 1].position == 0;
      add(words[w], 0, last ? reach_ : 0);
    }
    Panels<T> windows(sources.size(), x_.features);
    for (size_t row = 0; row < sources.size(); ++row) windows.set_row(row, sources[row], x_.step);
    return windows;
  }

  void input_gradient() const {
    // The terms of 32 words, 20 KB, and one line of every tap, 15 KB, about fill L1.
    constexpr int64_t kWordsPerTile = 32;
    const Words<T> grad_x(grads_.x);
    grad_x.zero_padding(sentences_, workers_);
    Panels<T> filters(groups_ * taps_, x_.features);
    parallel_for(workers_, groups_, [&](int64_t group) {
      for (int64_t i = 0; i < widths_; ++i) {
        const auto [filter, step] = row_of<T>(call_.weights[i], group);
        for (int64_t tap = 0; tap < width(i); ++tap) {
          filters.set_row(tap_row(group, i) + tap, filter + tap * call_.weights[i].stride[2], step);
        }
      }
    });

    const int64_t tiles = sentences_.tiles(kWordsPerTile, workers_);
    parallel_for(workers_, tiles, [&](int64_t tile) {
      const std::vector<Word> words = sentences_.tile(tile, tiles);
      const int64_t count = words.size();
      const Buffer<Term<T>> terms(count * groups_ * (2 * reach_ + 1));
      std::vector<int64_t> starts(count + 1);
      for (int64_t w = 0; w < count; ++w) {
        starts[w + 1] = starts[w] + list_readers(words[w], &terms[starts[w]]);
      }
      const auto sums = Buffer<T>::zeros(count * filters.width());
      for (int64_t panel = 0; panel < filters.count(); ++panel) {
        for (int64_t w = 0; w < count; ++w) {
          add_terms<1>(&terms[starts[w]], starts[w + 1] - starts[w], filters.line(panel, 0),
                       &sums[w * filters.width() + panel * kLine<T>]);
        }
      }
      for (int64_t w = 0; w < count; ++w) {
        std::copy_n(&sums[w * filters.width()], x_.features, grad_x.at(words[w]));
      }
    });
  }

  // A term for each winner whose window holds `word`. Returns how many.
  int64_t list_readers(const Word& word, Term<T>* terms) const {
    Term<T>* next = terms;
    for (int64_t offset = -reach_; offset <= reach_; ++offset) {
      if (!sentences_.has_neighbour(word, offset)) continue;
      const int64_t first = (word.index + offset) * groups_;
      const T* grads = &grad_max_[first];
      const Winner* winners = &winners_[first];
      auto add = [&](int64_t g) { *next++ = {grads[g], uint32_t(winners[g].middle_row - offset)}; };
      const uint32_t distance = std::abs(offset);
      if (distance <= least_reach_) {
        for (int64_t group = 0, groups = groups_; group < groups; ++group) add(group);
        continue;
      }
      // Winners are random: a branch on each would be mispredicted, and a store whose place
      // depends on each would hold up the loads behind it. So they go through a mask.
      for (int64_t base = 0; base < groups_; base += 32) {
        uint32_t readers = 0;
        for (int bit = 0, bits = std::min<int64_t>(32, groups_ - base); bit < bits; ++bit) {
          readers |= uint32_t{winners[base + bit].reach >= distance} << bit;
        }
        for (; readers; readers &= readers - 1) add(base + __builtin_ctz(readers));
      }
    }
    return next - terms;
  }

  const ConvMax& call_;
  const ConvMaxGradients& grads_;
  const Sentences sentences_;
  const Words<const T> x_;
  const int64_t groups_, widths_;
  int64_t taps_ = 0, reach_ = 0, least_reach_ = INT64_MAX;
  std::vector<int64_t> first_taps_;
  int workers_;
  Buffer<T> grad_max_;  // [real word, group]: the gradient before the activation
  Buffer<Winner> winners_;
};

template <class T>
void conv_max_backward(const ConvMax& call, const ConvMaxGradients& grads) {
  ConvMaxBackward<T>(call, grads).run();
}

}  // namespace hmlgsn::HMLGSN_ISA
