// CUDA's two 16-bit types, as far as the kernels use them: conversions, rounding to nearest even.
#pragma once

#include <cstdint>

template <typename To, typename From>
To bits_as(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

class __half {
 public:
  __half() = default;
  explicit __half(float value) : value_(value) {}
  explicit operator float() const { return value_; }

 private:
  _Float16 value_;
};

class __nv_bfloat16 {
 public:
  __nv_bfloat16() = default;
  explicit __nv_bfloat16(float value) {
    const uint32_t bits = bits_as<uint32_t>(value);
    bits_ = value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
  explicit operator float() const { return bits_as<float>(uint32_t{bits_} << 16); }

 private:
  uint16_t bits_;
};
