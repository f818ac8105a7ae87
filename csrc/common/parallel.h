// Sharing work among threads.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <exception>

namespace hmlgsn {

// Has threads call `workers` on parts of 0..count. Each module's bindings define it.
using Workers = void (*)(int64_t first, int64_t end, void* context);
void run_on_threads(int count, Workers workers, void* context);

// How many of `threads` a job can keep busy for longer than it takes to wake them.
inline int workers_for(int threads, int64_t multiply_adds) {
  constexpr int64_t kWorthAThread = 1 << 20;  // about 25 microseconds
  return static_cast<int>(std::clamp<int64_t>(multiply_adds / kWorthAThread, 1, threads));
}

// Calls task(worker) once for each worker, as a rule on the same thread each time.
template <class Task>
void on_each_worker(int workers, const Task& task) {
  if (workers == 1) return task(0);
  std::atomic<bool> failed = false;
  std::exception_ptr failure;
  auto run = [&](int64_t first, int64_t end) {
    try {
      while (first < end) task(first++);
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  };
  const Workers call = [](int64_t first, int64_t end, void* own) {
    (*static_cast<decltype(run)*>(own))(first, end);
  };
  run_on_threads(workers, call, &run);
  if (failure) std::rethrow_exception(failure);
}

// Calls task(0) to task(count - 1) in any order. A task that sums into memory of its own index
// gives the same bits whichever thread runs it.
template <class Task>
void parallel_for(int workers, int64_t count, const Task& task) {
  std::atomic<int64_t> next = 0;
  on_each_worker(std::clamp<int64_t>(count, 1, workers), [&](int) {
    for (int64_t index; (index = next++) < count;) task(index);
  });
}

// Calls task(first, end) on equal parts of 0..count. A thread gets the same part each time, so it
// may still have that part's data in its cache.
template <class Task>
void parallel_parts(int workers, int64_t count, const Task& task) {
  const int parts = count > 1 ? workers : 1;
  on_each_worker(parts, [&](int part) { task(count * part / parts, count * (part + 1) / parts); });
}

}  // namespace hmlgsn
