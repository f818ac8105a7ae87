// Words as they were typed, and a cache of their token ids.
//
// The cache only grows, so any threads may read it while one adds to it. It has no lock that a
// fork could leave held: writers hold the GIL, as does whoever forks.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <memory>
#include <new>
#include <string_view>
#include <vector>

namespace hmlgsn {

// Calls visit(word) for each word that `str.split` gives, where all spaces are ASCII.
template <class Visit>
void split_words(std::string_view text, const Visit& visit) {
  const auto is_space = [](unsigned char c) { return c <= ' ' && (0x1f0003e00ull >> c & 1); };
  for (size_t end = 0; end < text.size(); ++end) {
    const size_t start = end;
    while (end < text.size() && !is_space(text[end])) ++end;
    if (end > start) visit(std::string_view(text.data() + start, end - start));
  }
}

// Its ids follow it in memory, and then its spelling.
struct Word {
  uint32_t count, bytes;

  const uint32_t* ids() const { return reinterpret_cast<const uint32_t*>(this + 1); }
  std::string_view spelling() const {
    return {reinterpret_cast<const char*>(ids() + count), bytes};
  }
};

class WordCache {
 public:
  const Word* find(std::string_view spelling) const {
    for (uint64_t slot = hash(spelling), end = slot + kMostProbes; slot != end; ++slot) {
      const Word* word = slots_[slot % kSlots].load(std::memory_order_acquire);
      if (!word || word->spelling() == spelling) return word;
    }
    return nullptr;
  }

  // The result lasts as long as the cache, even where `find` has no room for it.
  const Word* add(std::string_view spelling, const uint32_t* ids, uint32_t count) {
    const size_t size = 2 + count + (spelling.size() + 3) / 4;
    if (size > room_) {
      room_ = std::max(size, kSlab);
      free_ = slabs_.emplace_back(new uint32_t[room_]).get();
    }
    const Word* word = new (free_) Word{count, uint32_t(spelling.size())};
    std::memcpy(std::copy_n(ids, count, free_ + 2), spelling.data(), spelling.size());
    free_ += size;
    room_ -= size;
    bytes_ += std::max(4 * size, kLeastBytes);
    for (uint64_t slot = hash(spelling), end = slot + kMostProbes; slot != end; ++slot) {
      if (slots_[slot % kSlots].load(std::memory_order_relaxed)) continue;
      slots_[slot % kSlots].store(word, std::memory_order_release);
      break;
    }
    return word;
  }

  // A word counts for at least so much that 16 MiB of them leave half of the slots free.
  size_t bytes() const { return bytes_; }

 private:
  static constexpr size_t kSlots = 1 << 18, kSlab = 1 << 14, kLeastBytes = 128;
  static constexpr int kMostProbes = 64;  // so that words made to collide cost little

  static uint64_t hash(std::string_view spelling) {
    uint64_t mixed = 0;
    for (const unsigned char c : spelling) mixed = (mixed ^ c) * 0x9e3779b97f4a7c15;
    return mixed >> 46;
  }

  std::vector<std::atomic<const Word*>> slots_{kSlots};
  std::vector<std::unique_ptr<uint32_t[]>> slabs_;
  uint32_t* free_ = nullptr;
  size_t room_ = 0, bytes_ = 0;
};

}  // namespace hmlgsn
