// Threads. They are torch's own where it has the compiler's OpenMP runtime, as with GCC on Linux.
#pragma once

#include <algorithm>
#include <cstdint>
#include <exception>

namespace hmlgsn::HMLGSN_ISA {

// How many of `threads` a job can keep busy for longer than it takes to wake them.
inline int workers_for(int threads, int64_t multiply_adds) {
  constexpr int64_t kWorthAThread = 1 << 20;  // about 25 microseconds
  return static_cast<int>(std::clamp<int64_t>(multiply_adds / kWorthAThread, 1, threads));
}

// Calls task(0) to task(count - 1) in any order. A task that sums into memory of its own index
// gives the same bits whichever thread runs it.
template <class Task>
void parallel_for(int workers, int64_t count, const Task& task) {
#ifdef _OPENMP
  if (workers > 1 && count > 1) {  // never otherwise: the pool is unusable in a forked worker
    std::exception_ptr failure;
#pragma omp parallel for schedule(dynamic) num_threads(workers)
    for (int64_t index = 0; index < count; ++index) {
      try {
        task(index);
      } catch (...) {
#pragma omp critical(hmlgsn_failure)
        failure = std::current_exception();
      }
    }
    if (failure) std::rethrow_exception(failure);
    return;
  }
#endif
  for (int64_t index = 0; index < count; ++index) task(index);
}

}  // namespace hmlgsn::HMLGSN_ISA
