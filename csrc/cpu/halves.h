// bfloat16 and float16 in memory. They are widened as they are read, and rounded to the nearest
// even as they are written. All arithmetic is in float32.
#pragma once

#include "common/simd.h"
#include "cpu/api.h"

namespace hmlgsn::HMLGSN_ISA {

using Unsigned = Vector<uint32_t>;
using Halves = VectorOf<uint16_t, kVectorBytes / 2>::Type;

// The result is the upper half of each lane.
HMLGSN_INLINE Unsigned round_to_bfloat16(Vector<float> values) {
  const Unsigned bits = (Unsigned)values;
  return values != values ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1);
}

HMLGSN_INLINE Unsigned round_to_float16(Vector<float> values) {
  const Unsigned sign = (Unsigned)values >> 16 & 0x8000, size = (Unsigned)values & 0x7fffffff;
  // Adding a half leaves a subnormal result in the low bits, rounded by the processor.
  const Unsigned subnormal = (Unsigned)((Vector<float>)size + 0.5f) - 0x3f000000;
  const Unsigned normal = (size - (112 << 23) + 0xfff + (size >> 13 & 1)) >> 13;
  const Unsigned beyond = values != values ? Unsigned{} + 0x7e00 : Unsigned{} + 0x7c00;
  return sign | (size >= 143 << 23 ? beyond : size < 113 << 23 ? subnormal : normal);
}

HMLGSN_INLINE Vector<float> widen_float16(Unsigned halves) {
  const Unsigned size = (halves & 0x7fff) << 13;
  const Unsigned subnormal = (Unsigned)((Vector<float>)(size + (113 << 23)) - 0x1p-14f);
  const Unsigned others = size >= 31 << 23 ? size | 0x7f800000 : size + (112 << 23);
  return (Vector<float>)((halves & 0x8000) << 16 | (size < 1 << 23 ? subnormal : others));
}

// A pointer to values that are computed as `T`. Only floats may be stored as halves.
template <class T>
struct Stored {
  Stored(const T* values = nullptr) : data(const_cast<T*>(values)) {}
  Stored(const void* values, Storage how) : data(const_cast<void*>(values)), storage(how) {}
  explicit Stored(const Array& array) : data(array.data), storage(array.storage) {}

  explicit operator bool() const { return data; }
  bool is_half() const { return sizeof(T) == sizeof(float) && storage != Storage::kComputed; }
  int64_t bytes(int64_t count) const { return count * (is_half() ? sizeof(uint16_t) : sizeof(T)); }
  Stored operator+(int64_t count) const {
    return {static_cast<char*>(data) + bytes(count), storage};
  }
  T* computed() const { return static_cast<T*>(data); }

  HMLGSN_INLINE Vector<T> get(Lanes at) const {
    if constexpr (std::is_same_v<T, float>) {
      if (is_half()) {
        const Halves halves = load_up_to<sizeof(Halves)>(as_halves() + at.first, at.count);
        const Unsigned bits = __builtin_convertvector(halves, Unsigned);
        return storage == Storage::kBfloat16 ? (Vector<T>)(bits << 16) : widen_float16(bits);
      }
    }
    return at.of(computed());
  }

  HMLGSN_INLINE void set(Lanes at, Vector<T> values) const {
    if constexpr (std::is_same_v<T, float>) {
      if (is_half()) {
        const Unsigned bits = storage == Storage::kBfloat16 ? round_to_bfloat16(values) >> 16
                                                            : round_to_float16(values);
        return store_up_to(as_halves() + at.first, __builtin_convertvector(bits, Halves), at.count);
      }
    }
    at.set(computed(), values);
  }

  void* data;
  Storage storage = Storage::kComputed;

 private:
  uint16_t* as_halves() const { return static_cast<uint16_t*>(data); }
};

// Calls body(values), in a copy of it for each storage, so that its loops do not test that.
template <class T, class Body>
HMLGSN_INLINE void with_storage(Stored<T> values, const Body& body) {
  if (!values.is_half()) return body(Stored<T>(values.computed()));
  if (values.storage == Storage::kBfloat16) return body(Stored<T>(values.data, Storage::kBfloat16));
  body(Stored<T>(values.data, Storage::kFloat16));
}

template <class T>
__attribute__((noinline)) void convert_halves(Stored<T> from, int64_t count, Stored<T> to) {
  if (from.storage == to.storage) return void(std::memcpy(to.data, from.data, to.bytes(count)));
  with_storage(from, [=](Stored<T> in) HMLGSN_INLINE_LAMBDA {
    with_storage(to, [=](Stored<T> out) HMLGSN_INLINE_LAMBDA {
      for_each_vector<T>(count, [=](Lanes at) HMLGSN_INLINE_LAMBDA { out.set(at, in.get(at)); });
    });
  });
}

template <class T>
HMLGSN_INLINE void convert_row(Stored<T> from, int64_t count, Stored<T> to) {
  if (!from.is_half() && !to.is_half()) return copy_row(from.computed(), count, to.computed());
  if (count > 0) convert_halves(from, count, to);
}

template <class T>
bool all_stored_finite(Stored<T> values, int64_t count) {
  Mask<T> found = {};
  with_storage(values, [&](Stored<T> in) HMLGSN_INLINE_LAMBDA {
    for_each_vector<T>(count,
                       [&](Lanes at) HMLGSN_INLINE_LAMBDA { found |= in.get(at) * T{0} != 0; });
  });
  return !any(found);
}

}  // namespace hmlgsn::HMLGSN_ISA
