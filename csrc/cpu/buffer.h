// Scratch memory, aligned to a line. Each thread keeps a few released blocks, because fresh pages
// from the system would cost a small call more than its arithmetic.
#pragma once

#include <algorithm>
#include <cstring>
#include <memory>
#include <new>
#include <vector>

#include "simd.h"

namespace hmlgsn::HMLGSN_ISA {

class Block {
 public:
  explicit Block(size_t bytes) {
    Memory* best = nullptr;
    for (Memory& spare : spares()) {
      if (spare.bytes >= bytes && (!best || spare.bytes < best->bytes)) best = &spare;
    }
    if (best) {
      std::swap(memory_, *best);
    } else {
      memory_ = {Pointer(operator new(bytes, kAlignment)), bytes};
    }
    if (kChecked) std::memset(data(), 0xff, bytes);  // NaN, so that a stale read shows
  }

  Block(Block&& other) noexcept { std::swap(memory_, other.memory_); }

  ~Block() {
    if (kChecked || memory_.bytes > kLargestKept) return;
    Memory* smallest = spares();
    for (Memory& spare : spares()) {
      if (spare.bytes < smallest->bytes) smallest = &spare;
    }
    if (smallest->bytes < memory_.bytes) std::swap(memory_, *smallest);
  }

  void* data() const { return memory_.pointer.get(); }

 private:
#ifdef HMLGSN_CHECKED  // exact blocks, so that AddressSanitizer sees their ends
  static constexpr bool kChecked = true;
#else
  static constexpr bool kChecked = false;
#endif
  static constexpr std::align_val_t kAlignment{kLineBytes};
  static constexpr size_t kLargestKept = 2 << 20;
  static constexpr int kSpares = 16;

  struct Release {
    void operator()(void* pointer) const { operator delete(pointer, kAlignment); }
  };
  using Pointer = std::unique_ptr<void, Release>;
  struct Memory {
    Pointer pointer;
    size_t bytes = 0;
  };

  static Memory (&spares()) [kSpares] {
    thread_local Memory kept[kSpares];
    return kept;
  }

  Memory memory_;
};

// Uninitialised values of a trivial type.
template <class T>
class Buffer {
 public:
  explicit Buffer(int64_t count) : block_(std::max<int64_t>(count, 1) * sizeof(T)) {}

  static Buffer zeros(int64_t count) {
    Buffer buffer(count);
    std::fill_n(buffer.data(), count, T{});
    return buffer;
  }

  T* data() const { return static_cast<T*>(block_.data()); }
  T& operator[](int64_t index) const { return data()[index]; }

 private:
  Block block_;
};

}  // namespace hmlgsn::HMLGSN_ISA
