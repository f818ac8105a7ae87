// Scratch memory, aligned to a line. Each thread keeps a few released blocks, because fresh pages
// from the system would cost a small call more than its arithmetic.
#pragma once

#if __has_include(<sys/mman.h>)
#include <sys/mman.h>
#endif

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <memory>
#include <new>

namespace hmlgsn {

constexpr int kLineBytes = 64;
constexpr size_t kHugePage = 2 << 20;

constexpr int64_t ceil_div(int64_t count, int64_t step) { return (count + step - 1) / step; }

// Memory this large is often fresh from the system, and faulting it in by small pages would take
// longer than filling it.
inline void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  const uintptr_t skipped = -reinterpret_cast<uintptr_t>(data) % kHugePage;
  if (bytes < (skipped ? 2 : 1) * kHugePage) return;
  madvise(static_cast<char*>(data) + skipped, (bytes - skipped) / kHugePage * kHugePage,
          MADV_HUGEPAGE);
#endif
}

// Memory that outlasts a call is no larger than it needs to be.
enum class Lifetime { kCall, kLasting };

class Block {
 public:
  explicit Block(size_t bytes, Lifetime lifetime = Lifetime::kCall) {
    if (bytes == 0) return;
    if (lifetime == Lifetime::kLasting) {
      memory_ = allocate(bytes, lifetime);
      return;
    }
    Memory* best = nullptr;
    for (Memory& spare : spares()) {
      if (spare.bytes >= bytes && (!best || spare.bytes < best->bytes)) best = &spare;
      if (spare.bytes == bytes) break;
    }
    if (best) {
      std::swap(memory_, *best);
    } else {
      memory_ = allocate(bytes, lifetime);
    }
    if (kChecked) std::memset(data(), 0xff, bytes);  // NaN, so that a stale read shows
  }

  Block(Block&& other) noexcept { std::swap(memory_, other.memory_); }

  ~Block() {
    if (kChecked || memory_.bytes == 0 || memory_.bytes >= kHugePage) return;
    Spares& kept = spares();
    Memory* smallest = kept.data();
    for (Memory* spare = smallest; spare != kept.data() + kSpares && smallest->bytes; ++spare) {
      if (spare->bytes < smallest->bytes) smallest = spare;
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
  static constexpr int kSpares = 16;

  struct Release {
    std::align_val_t alignment;
    void operator()(void* pointer) const { operator delete(pointer, alignment); }
  };
  using Pointer = std::unique_ptr<void, Release>;
  struct Memory {
    Pointer pointer;
    size_t bytes = 0;
  };

  using Spares = std::array<Memory, kSpares>;

  // A block too large to keep is whole huge pages.
  static Memory allocate(size_t bytes, Lifetime lifetime) {
    const bool huge = !kChecked && bytes >= kHugePage;
    const std::align_val_t alignment{huge ? kHugePage : kLineBytes};
    if (huge && lifetime == Lifetime::kCall) bytes = ceil_div(bytes, kHugePage) * kHugePage;
    Pointer pointer(operator new(bytes, alignment), {alignment});
    prefer_huge_pages(pointer.get(), bytes);
    return {std::move(pointer), bytes};
  }

  // Not inlined, or the compiler looks up the thread's storage again for each spare.
  __attribute__((noinline)) static Spares& spares() {
    thread_local Spares kept;
    return kept;
  }

  Memory memory_;
};

// Uninitialised values of a trivial type. With none, its address is null.
template <class T>
class Buffer {
 public:
  explicit Buffer(int64_t count, Lifetime lifetime = Lifetime::kCall)
      : block_(std::max<int64_t>(count, 0) * sizeof(T), lifetime) {}

  static Buffer zeros(int64_t count, Lifetime lifetime = Lifetime::kCall) {
    Buffer buffer(count, lifetime);
    std::fill_n(buffer.data(), count, T{});
    return buffer;
  }

  T* data() const { return static_cast<T*>(block_.data()); }
  T& operator[](int64_t index) const { return data()[index]; }

 private:
  Block block_;
};

}  // namespace hmlgsn
