// Threads that last for one job. A pool, such as OpenMP's, would be gone in a forked child.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <exception>
#include <thread>
#include <vector>

namespace hmlgsn {

// Calls task(0) to task(count - 1), in any order. Each should be worth starting a thread for,
// which takes some 30 microseconds.
template <class Task>
void run_tasks(int threads, int64_t count, const Task& task) {
  std::atomic<int64_t> next = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr failure;
  const auto work = [&] {
    try {
      for (int64_t index; (index = next++) < count;) task(index);
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  };
  std::vector<std::thread> helpers;
  try {
    for (int64_t i = 1; i < std::min<int64_t>(threads, count); ++i) helpers.emplace_back(work);
  } catch (const std::exception&) {  // those that did start do all the work
  }
  work();
  for (std::thread& helper : helpers) helper.join();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace hmlgsn
