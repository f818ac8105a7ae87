// The rows of the tokens met so far. Rows never move or change, so they are read without the GIL;
// all else here needs it.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "common/memory.h"
#include "text/api.h"

namespace hmlgsn {

class Table {
 public:
  Table(std::shared_ptr<const Network> network, int64_t bytes)
      : network_(std::move(network)), room_(bytes / network_->row_bytes()) {}

  const Network& network() const { return *network_; }

  // How many more rows it should take.
  int64_t room() const { return room_; }

  const std::byte* find(uint32_t id) const { return id < rows_.size() ? rows_[id] : nullptr; }

  // Memory for a row, to fill and then `publish`.
  std::byte* allocate() {
    const size_t bytes = network_->row_bytes();
    if (left_ < bytes) {
      left_ = std::max(bytes, kHugePage);  // rows are read at random, and would each miss the TLB
      free_ = static_cast<std::byte*>(slabs_.emplace_back(left_).data());
    }
    --room_;
    left_ -= bytes;
    return (free_ += bytes) - bytes;
  }

  void publish(uint32_t id, const std::byte* row) {
    if (id >= rows_.size()) rows_.resize(size_t{id} + 1);
    rows_[id] = row;
  }

 private:
  const std::shared_ptr<const Network> network_;
  int64_t room_;
  std::vector<const std::byte*> rows_;  // by id
  std::vector<Block> slabs_;
  std::byte* free_ = nullptr;
  size_t left_ = 0;
};

}  // namespace hmlgsn
