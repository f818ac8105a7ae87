// Threads. They are torch's own where it has the compiler's OpenMP runtime, as with GCC on Linux.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <exception>

namespace hmlgsn::HMLGSN_ISA {

// How many of `threads` a job can keep busy for longer than it takes to wake them.
inline int workers_for(int threads, int64_t multiply_adds) {
  constexpr int64_t kWorthAThread = 1 << 20;  // about 25 microseconds
  return static_cast<int>(std::clamp<int64_t>(multiply_adds / kWorthAThread, 1, threads));
}

// Calls task(worker) once for each worker, on the same thread each time.
template <class Task>
void on_each_worker(int workers, const Task& task) {
#ifdef _OPENMP
  if (workers > 1) {  // never otherwise: the pool is unusable in a forked process
    std::exception_ptr failure;
#pragma omp parallel for schedule(static) num_threads(workers)
    for (int worker = 0; worker < workers; ++worker) {
      try {
        task(worker);
      } catch (...) {
#pragma omp critical(hmlgsn_failure)
        failure = std::current_exception();
      }
    }
    if (failure) std::rethrow_exception(failure);
    return;
  }
#endif
  for (int worker = 0; worker < workers; ++worker) task(worker);
}

// Calls task(0) to task(count - 1) in any order. A task that sums into memory of its own index
// gives the same bits whichever thread runs it.
template <class Task>
void parallel_for(int workers, int64_t count, const Task& task) {
  std::atomic<int64_t> next = 0;
  on_each_worker(count > 1 ? workers : 1, [&](int) {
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

}  // namespace hmlgsn::HMLGSN_ISA
