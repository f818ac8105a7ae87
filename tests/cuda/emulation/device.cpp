// The scheduler, which is as unkind as a GPU may be. A warp runs alone until it meets a block
// barrier, and a lane alone until it meets a warp-wide instruction, so a missing barrier changes
// the result. Launches take turns to order blocks, warps and lanes forwards, backwards and at
// random.
//
// This file is built without sanitizers, which would intercept the jumps between stacks.
#include "device.h"

#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <numeric>
#include <random>
#include <vector>

namespace emulation {

Settings emulation_settings;
Counters emulation_counters;
Index thread_index, block_index, block_size, grid_size;
char* shared_memory;

namespace {

constexpr int kMaxThreads = 1024;
constexpr size_t kStackBytes = 256 * 1024;
constexpr int kNanByte = 0xff;  // NaN in every floating-point type

// Unlike swapcontext, these jumps make no system call. `noipa` keeps the compiler from assuming
// that registers and globals outlast them.
using Resume = void* [5];

[[gnu::noipa]] void jump(Resume& to) { __builtin_longjmp(to, 1); }

[[gnu::noipa]] void switch_stacks(Resume& from, Resume& to) {
  if (__builtin_setjmp(from) == 0) jump(to);
}

enum class Stop { kAtWarpInstruction, kAtBarrier, kFinished };

struct Copy {
  char* target;
  int count;
  char bytes[16];
};

struct Thread {
  Resume resume;
  void* stack = nullptr;
  Stop stop;
  int site;
  Instruction instruction;
  std::vector<Copy> copies;

  bool waits_with(const Thread& other) const {
    return stop == other.stop && site == other.site && instruction == other.instruction;
  }
};

Resume scheduler;
Thread threads[kMaxThreads];
Parcel parcels[kMaxThreads / kLanes][kLanes];
const std::function<void()>* current_kernel;

Thread& current() { return threads[thread_index.x]; }

void pause(Stop stop, int site, Instruction instruction) {
  current().stop = stop;
  current().site = site;
  current().instruction = instruction;
  switch_stacks(current().resume, scheduler);
}

// A fiber lives for ever, and runs the kernel once for each block.
void fiber_main() {
  while (true) {
    pause(Stop::kFinished, 0, nullptr);
    (*current_kernel)();
    if (!current().copies.empty()) fail("a thread ended with copies in flight");
  }
}

[[gnu::noipa]] void create_fiber(unsigned index) {
  thread_index.x = index;
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {current().stack = malloc(kStackBytes), 0, kStackBytes};
  makecontext(&context, fiber_main, 0);
  if (__builtin_setjmp(scheduler) == 0) setcontext(&context);
}

class Order {
 public:
  explicit Order(int64_t launch) : kind_(launch % 3), random_(launch) {}

  std::vector<unsigned> of(unsigned count) {
    std::vector<unsigned> order(count);
    std::iota(order.begin(), order.end(), 0);
    if (kind_ == 1) std::reverse(order.begin(), order.end());
    if (kind_ == 2) std::shuffle(order.begin(), order.end(), random_);
    return order;
  }

 private:
  int kind_;
  std::mt19937 random_;
};

void run_warp_to_barrier(unsigned warp, const std::vector<unsigned>& lane_order) {
  const Thread* lanes = threads + warp * kLanes;
  while (true) {
    for (unsigned lane : lane_order) {
      thread_index.x = warp * kLanes + lane;
      switch_stacks(scheduler, current().resume);
    }
    for (int lane = 1; lane < kLanes; ++lane) {
      if (!lanes[lane].waits_with(lanes[0])) fail("the lanes of a warp wait at different places");
    }
    if (lanes[0].stop != Stop::kAtWarpInstruction) return;
    lanes[0].instruction(parcels[warp]);
  }
}

void run_block(Order& order) {
  const unsigned warps = block_size.x / kLanes;
  do {
    for (unsigned warp : order.of(warps)) run_warp_to_barrier(warp, order.of(kLanes));
    for (unsigned warp = 1; warp < warps; ++warp) {
      if (!threads[warp * kLanes].waits_with(threads[0])) fail("warps wait at different barriers");
    }
  } while (threads[0].stop != Stop::kFinished);
}

}  // namespace

void fail(const char* rule) {
  fprintf(stderr, "emulated GPU, block %u: %s\n", block_index.x, rule);
  abort();
}

void run_grid(unsigned blocks, unsigned thread_count, size_t shared_bytes,
              const std::function<void()>& kernel) {
  static std::mutex one_grid_at_a_time;
  const std::lock_guard lock(one_grid_at_a_time);
  if (thread_count % kLanes != 0 || thread_count > kMaxThreads) fail("a block is not whole warps");
  for (unsigned index = 0; index < thread_count; ++index) {
    if (threads[index].stack == nullptr) create_fiber(index);
  }
  // Exactly as large as asked for, so that AddressSanitizer guards its end.
  void* memory = nullptr;
  if (posix_memalign(&memory, 128, shared_bytes) != 0) fail("out of memory");
  shared_memory = static_cast<char*>(memory);
  current_kernel = &kernel;
  block_size.x = thread_count;
  grid_size.x = blocks;
  Order order(emulation_counters.launches++);
  for (unsigned block : order.of(blocks)) {
    block_index.x = block;
    memset(shared_memory, kNanByte, shared_bytes);
    run_block(order);
  }
  free(memory);
}

void block_barrier(int site) { pause(Stop::kAtBarrier, site, nullptr); }

Parcel warp_instruction(int site, Instruction instruction, const Parcel& own) {
  Parcel& parcel = parcels[thread_index.x / kLanes][thread_index.x % kLanes];
  parcel = own;
  pause(Stop::kAtWarpInstruction, site, instruction);
  return parcel;
}

void start_copy(char* target, const char* bytes, int count) {
  Copy copy{target, count, {}};
  memcpy(copy.bytes, bytes, count);
  current().copies.push_back(copy);
  memset(target, kNanByte, count);
}

void land_copies() {
  for (const Copy& copy : current().copies) memcpy(copy.target, copy.bytes, copy.count);
  current().copies.clear();
}

}  // namespace emulation
