// Finds the texts that int16 must leave to float32.
//
// On ordinary text a GRU forgets its rounding errors. A word or phrase that comes again and again
// can set it oscillating, or creeping towards a fixed point, and there they grow without bound.
#pragma once

#include <algorithm>
#include <cstdint>

namespace hmlgsn {

// Whether, in some stretch, pairs of tokens that came shortly before outnumber new ones by a dozen.
inline bool repeats_itself(const uint32_t* ids, int64_t length) {
  constexpr int kLead = 12;
  if (length <= kLead + 1) return false;
  uint16_t recent[2][256] = {};  // hashes of pairs, twice, since those of one phrase may collide
  int lead = 0;
  for (int64_t i = 1; i < length && lead < kLead; ++i) {
    const uint64_t hash = (uint64_t{ids[i - 1]} << 32 | ids[i]) * 0x9e3779b97f4a7c15;
    const uint16_t mark = uint16_t(hash >> 32) | 1;
    uint16_t &one = recent[0][hash >> 56], &other = recent[1][hash >> 48 & 0xff];
    lead = std::max(lead + (one == mark || other == mark ? 1 : -1), 0);
    one = other = mark;
  }
  return lead == kLead;
}

}  // namespace hmlgsn
