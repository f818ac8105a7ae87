// An emulated GPU: blocks run one after another, and their threads are fibers on the calling
// thread.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

namespace emulation {

constexpr int kLanes = 32;

// Tests set these and read these through ctypes, in this order.
struct Settings {
  int64_t processors;
  int64_t shared_bytes;
  int64_t stream;
  int64_t failing_launch;  // the value of `launches` at which a launch fails; -1 for never
};
struct Counters {
  int64_t launches;  // also picks each launch's thread order
  int64_t products;  // tensor-core instructions
  int64_t bank_conflicts;
  int64_t copied_bytes;  // read by asynchronous copies
};
extern "C" {
extern Settings emulation_settings;
extern Counters emulation_counters;
}

struct Index {
  unsigned x;
};
extern Index thread_index, block_index, block_size, grid_size;
extern char* shared_memory;

// Prints what rule the kernel broke, and aborts.
[[noreturn]] void fail(const char* rule);

void run_grid(unsigned blocks, unsigned threads, size_t shared_bytes,
              const std::function<void()>& kernel);

// `site` names the call in the source: all who meet must come from the same one.
void block_barrier(int site);

// What a lane brings to a warp-wide instruction, and then what it takes away.
struct Parcel {
  uint32_t words[10];
};
using Instruction = void (*)(Parcel (&lanes)[kLanes]);

// Waits for the whole warp, runs `instruction` once, and returns this lane's parcel.
Parcel warp_instruction(int site, Instruction instruction, const Parcel& own);

// The instructions of instructions.cpp, with what a parcel holds before -> after.
void synchronise(Parcel (&)[kLanes]);
void shuffle(Parcel (&)[kLanes]);                   // value (2), source lane -> value (2)
void add_up(Parcel (&)[kLanes]);                    // value -> the sum
void load_matrices(Parcel (&)[kLanes]);             // row (4), its offset -> registers (4)
void load_matrices_transposed(Parcel (&)[kLanes]);  // the same
void mma_f16(Parcel (&)[kLanes]);                   // sums (4), a (4), b (2) -> sums (4)
void mma_bf16(Parcel (&)[kLanes]);
void mma_tf32(Parcel (&)[kLanes]);

// The target reads as NaN from now until this thread calls land_copies.
void start_copy(char* target, const char* bytes, int count);
void land_copies();

}  // namespace emulation
