// Token ids to sentence vectors: finds or folds each token's row, then runs the network.
#pragma once

#include <pybind11/numpy.h>

#include <stdexcept>
#include <unordered_set>
#include <utility>
#include <vector>

#include "common/parallel.h"
#include "text/table.h"

namespace hmlgsn {

namespace py = pybind11;

using Floats = py::array_t<float, py::array::c_style>;

// Raised as OverflowError.
inline void check_finite(bool finite) {
  if (!finite) throw std::overflow_error("a vector is not finite");
}

// Sentences for one table.
class Batch {
 public:
  explicit Batch(Table& table) : table_(table) {}

  // `rows` is room for a pointer for each token.
  void add(const uint32_t* ids, int64_t length, const std::byte** rows, float* out) {
    sentences_.push_back({rows, length, out});
    tokens_ += length;
    for (int64_t i = 0; i < length; ++i) {
      if ((rows[i] = table_.find(ids[i]))) continue;
      if (wanted_.insert(ids[i]).second) new_ids_.push_back(ids[i]);
      missing_.emplace_back(rows + i, ids[i]);
    }
  }

  bool fills_table() const { return int64_t(new_ids_.size()) > table_.room(); }

  // `vectors` takes an array of ids, and gives their word vectors.
  void encode(const py::function& vectors, int threads) {
    if (sentences_.empty()) return;
    for (size_t first = 0; first < new_ids_.size(); first += kTokensPerFold) {
      fold(vectors, &new_ids_[first], std::min(kTokensPerFold, new_ids_.size() - first), threads);
    }
    for (const auto& [row, id] : missing_) *row = table_.find(id);
    const py::gil_scoped_release released;
    const std::vector<Sentence*> bounds = tasks(threads);
    parallel_for(threads, bounds.size() - 1, [&](int64_t task) {
      std::sort(bounds[task], bounds[task + 1],
                [](const Sentence& a, const Sentence& b) { return a.length > b.length; });
      check_finite(table_.network().encode(bounds[task], bounds[task + 1] - bounds[task]));
    });
  }

 private:
  static constexpr size_t kTokensPerFold = 1024;  // their vectors stay in cache
  static constexpr int64_t kFoldsPerTask = 64, kTokensPerTask = 512;

  // Tasks shrink towards the end, so that threads finish together.
  std::vector<Sentence*> tasks(int threads) {
    std::vector<Sentence*> bounds = {sentences_.data()};
    int64_t left = tokens_, taken = 0;
    for (size_t i = 0; threads > 1 && i + 1 < sentences_.size(); ++i) {
      taken += sentences_[i].length;
      if (taken < std::max(left / (2 * threads), kTokensPerTask)) continue;
      bounds.push_back(&sentences_[i + 1]);
      left -= std::exchange(taken, 0);
    }
    bounds.push_back(sentences_.data() + sentences_.size());
    return bounds;
  }

  void fold(const py::function& vectors, const int64_t* ids, int64_t count, int threads) {
    const Network& network = table_.network();
    const int64_t features = network.shape.features;
    const Floats found(vectors(py::array_t<int64_t>(count, ids)));
    if (found.size() != count * features) throw std::invalid_argument("wrong word vectors' shape");
    const float* values = found.data();
    std::vector<std::byte*> rows(count);
    for (std::byte*& row : rows) row = table_.allocate();
    {
      const py::gil_scoped_release released;
      parallel_for(threads, ceil_div(count, kFoldsPerTask), [&](int64_t task) {
        const int64_t first = task * kFoldsPerTask, some = std::min(kFoldsPerTask, count - first);
        check_finite(network.fold(values + first * features, some, &rows[first]));
      });
    }
    for (int64_t i = 0; i < count; ++i) table_.publish(ids[i], rows[i]);
  }

  Table& table_;
  std::vector<Sentence> sentences_;
  int64_t tokens_ = 0;
  std::unordered_set<uint32_t> wanted_;
  std::vector<int64_t> new_ids_;
  std::vector<std::pair<const std::byte**, uint32_t>> missing_;
};

}  // namespace hmlgsn
