// Which builds of the kernels this machine runs.
#pragma once

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include <string>
#include <vector>

namespace hmlgsn {

// A module's api.h says what these are, and its kernels.cpp defines one each time it is compiled.
struct Kernels;
namespace baseline {
extern const Kernels kKernels;
}
namespace avx2 {
extern const Kernels kKernels;
}
namespace avx512 {
extern const Kernels kKernels;
}
namespace avx512vnni {
extern const Kernels kKernels;
}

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
  if (name == "avx512bf16")
    return avx512 && __get_cpuid_count(7, 1, &a, &b, &c, &d) && all(a, 1 << 5);
#endif
  return true;
}

struct InstructionSet {
  std::string name;
  const Kernels* kernels;
  bool direct = false;    // the layers' convolutions never take Toom-Cook
  bool bfloat16 = false;  // the recurrent layers multiply in bfloat16, when a call allows it
};

// Each that was built and runs here, from the baseline to the best.
inline std::vector<InstructionSet> runnable() {
  std::vector<InstructionSet> sets = {{"baseline", &baseline::kKernels}};
#ifdef HMLGSN_HAS_AVX2
  if (machine_runs("avx2")) sets.push_back({"avx2", &avx2::kKernels});
#endif
#ifdef HMLGSN_HAS_AVX512
  if (machine_runs("avx512")) sets.push_back({"avx512", &avx512::kKernels});
#endif
#ifdef HMLGSN_HAS_AVX512VNNI
  if (machine_runs("avx512vnni")) sets.push_back({"avx512vnni", &avx512vnni::kKernels});
#endif
#ifdef __aarch64__
  sets.push_back({"neon", &baseline::kKernels});  // NEON is Arm's baseline
#endif
  return sets;
}

}  // namespace hmlgsn
