// Which builds of the kernels this machine runs.
#pragma once

#include <string>
#include <vector>

// Each keeps its argument if the build has compiled the kernels for that instruction set.
#ifdef HMLGSN_HAS_AVX2
#define HMLGSN_IF_AVX2(...) __VA_ARGS__
#else
#define HMLGSN_IF_AVX2(...)
#endif
#ifdef HMLGSN_HAS_AVX512
#define HMLGSN_IF_AVX512(...) __VA_ARGS__
#else
#define HMLGSN_IF_AVX512(...)
#endif
#ifdef HMLGSN_HAS_AVX512VNNI
#define HMLGSN_IF_AVX512VNNI(...) __VA_ARGS__
#else
#define HMLGSN_IF_AVX512VNNI(...)
#endif

namespace hmlgsn {

inline bool machine_runs([[maybe_unused]] const std::string& name) {
#ifdef __x86_64__
  if (name == "avx2") return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  if (name == "avx512") {
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw");
  }
  if (name == "avx512vnni") return machine_runs("avx512") && __builtin_cpu_supports("avx512vnni");
#endif
  return true;
}

// Of `built`, which starts with the baseline and ends with the best.
template <class InstructionSet>
std::vector<InstructionSet> runnable(const std::vector<InstructionSet>& built) {
  std::vector<InstructionSet> sets;
  for (const InstructionSet& set : built) {
    if (machine_runs(set.name)) sets.push_back(set);
  }
#ifdef __aarch64__
  sets.emplace_back(built[0]).name = "neon";  // NEON is Arm's baseline
#endif
  return sets;
}

}  // namespace hmlgsn
