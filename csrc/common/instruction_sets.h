// Which builds of the kernels this machine runs.
#pragma once

#ifdef __x86_64__
#include <cpuid.h>
#endif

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
  // Not __builtin_cpu_supports, which needs a part of the compiler's runtime that Zig lacks.
  const auto all = [](unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; };
  unsigned a, b, c, d, saved;  // `saved` has a bit for each kind of register that the system keeps
  __cpuid(1, a, b, c, d);
  if (!all(c, bit_OSXSAVE | bit_FMA) || !__get_cpuid_count(7, 0, &a, &b, &c, &d)) {
    return name == "baseline";
  }
  asm volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
  const bool avx512 =
      all(saved, 0xe6) && all(b, bit_AVX512F | bit_AVX512DQ | bit_AVX512VL | bit_AVX512BW);
  if (name == "avx2") return all(saved, 0x06) && all(b, bit_AVX2);
  if (name == "avx512") return avx512;
  if (name == "avx512vnni") return avx512 && all(c, bit_AVX512VNNI);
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
