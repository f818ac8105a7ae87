// The warp-wide instructions, on the fragment layouts that PTX defines. They share no code with the
// kernels: each is written as the definition reads, on whole matrices.
#include <algorithm>
#include <cstring>

#include "device.h"
#include "halves.h"

namespace emulation {
namespace {

// Rows at different addresses must lie in different 16-byte groups of banks, eight at a time.
void count_bank_conflicts(const Parcel (&lanes)[kLanes]) {
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int other = lane / 8 * 8; other < lane; ++other) {
      const uint32_t a = lanes[lane].words[4], b = lanes[other].words[4];
      emulation_counters.bank_conflicts += a != b && a % 128 == b % 128;
    }
  }
}

void distribute_matrices(Parcel (&lanes)[kLanes], bool transposed) {
  count_bank_conflicts(lanes);
  uint16_t matrices[4][8][8];
  for (int lane = 0; lane < kLanes; ++lane) memcpy(matrices[lane / 8][lane % 8], &lanes[lane], 16);
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int m = 0; m < 4; ++m) {
      const auto at = [&](int row, int column) -> uint32_t {
        return transposed ? matrices[m][column][row] : matrices[m][row][column];
      };
      lanes[lane].words[m] = at(lane / 4, lane % 4 * 2) | at(lane / 4, lane % 4 * 2 + 1) << 16;
    }
  }
}

// m16n8k16 with two values in a register, or m16n8k8 with one.
template <int kPacked, typename Decode>
void mma(Parcel (&lanes)[kLanes], Decode decode) {
  constexpr int kDepth = 8 * kPacked;
  float a[16][kDepth], b[kDepth][8], product[16][8] = {};
  for (int lane = 0; lane < kLanes; ++lane) {
    const uint32_t* registers = lanes[lane].words + 4;
    const int row = lane / 4;
    for (int part = 0; part < kPacked; ++part) {
      const int k = lane % 4 * kPacked + part;
      a[row][k] = decode(registers[0] >> 16 * part);
      a[row + 8][k] = decode(registers[1] >> 16 * part);
      a[row][k + kDepth / 2] = decode(registers[2] >> 16 * part);
      a[row + 8][k + kDepth / 2] = decode(registers[3] >> 16 * part);
      b[k][row] = decode(registers[4] >> 16 * part);
      b[k + kDepth / 2][row] = decode(registers[5] >> 16 * part);
    }
  }
  for (int m = 0; m < 16; ++m) {
    for (int k = 0; k < kDepth; ++k) {
      for (int n = 0; n < 8; ++n) product[m][n] += a[m][k] * b[k][n];
    }
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int i = 0; i < 4; ++i) {
      const float term = product[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2];
      lanes[lane].words[i] = bits_as<uint32_t>(bits_as<float>(lanes[lane].words[i]) + term);
    }
  }
  ++emulation_counters.products;
}

}  // namespace

void synchronise(Parcel (&)[kLanes]) {}

void shuffle(Parcel (&lanes)[kLanes]) {
  uint64_t values[kLanes];
  for (int lane = 0; lane < kLanes; ++lane) memcpy(&values[lane], &lanes[lane], 8);
  for (Parcel& lane : lanes) {
    if (lane.words[2] >= kLanes) fail("a shuffle names a lane outside the warp");
    memcpy(&lane, &values[lane.words[2]], 8);
  }
}

void add_up(Parcel (&lanes)[kLanes]) {
  uint32_t sum = 0;
  for (const Parcel& lane : lanes) sum += lane.words[0];
  for (Parcel& lane : lanes) lane.words[0] = sum;
}

void load_matrices(Parcel (&lanes)[kLanes]) { distribute_matrices(lanes, false); }
void load_matrices_transposed(Parcel (&lanes)[kLanes]) { distribute_matrices(lanes, true); }

void mma_f16(Parcel (&lanes)[kLanes]) {
  mma<2>(lanes, [](uint16_t bits) { return float(bits_as<__half>(bits)); });
}

void mma_bf16(Parcel (&lanes)[kLanes]) {
  mma<2>(lanes, [](uint16_t bits) { return float(bits_as<__nv_bfloat16>(bits)); });
}

void mma_tf32(Parcel (&lanes)[kLanes]) {
  mma<1>(lanes, [](uint32_t bits) { return bits_as<float>(bits & ~0x1fffu); });
}

}  // namespace emulation
