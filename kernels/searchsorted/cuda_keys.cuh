// The elements of a sequence, and how they are compared.
#pragma once

namespace kbench {

using int64_t = long long;

struct Half {
  unsigned short bits;

  __device__ operator float() const {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(bits));
    return wide;
  }
};

struct BFloat16 {
  unsigned short bits;

  __device__ operator float() const { return __uint_as_float(unsigned{bits} << 16); }
};

// The type that a T is compared as: an int or a float, unless it is wider.
template <typename T>
using Key = decltype(+T{});

__device__ unsigned as_unsigned(int number) { return number; }
__device__ unsigned long long as_unsigned(int64_t number) { return number; }

// Maps a key to an unsigned integer of the same order, in which neighbouring floats differ by 1 and -0 equals 0.
template <typename T>
__device__ auto ordered(T key) {
  const auto bits = as_unsigned(+key);
  return bits ^ ~(~decltype(bits){} >> 1);
}
template <typename Bits>
__device__ Bits from_sign_and_magnitude(Bits bits, Bits sign) {
  return bits & sign ? sign - (bits ^ sign) : sign + bits;
}
__device__ unsigned ordered(Half key) { return from_sign_and_magnitude<unsigned>(key.bits, 0x8000); }
__device__ unsigned ordered(BFloat16 key) { return from_sign_and_magnitude<unsigned>(key.bits, 0x8000); }
__device__ unsigned ordered(float key) { return from_sign_and_magnitude(__float_as_uint(key), 1u << 31); }
__device__ auto ordered(double key) {
  return from_sign_and_magnitude(as_unsigned(__double_as_longlong(key)), 1ull << 63);
}

template <typename T>
__device__ T load_once(const T* from) {
  return __ldcs(from);
}
__device__ Half load_once(const Half* from) { return {__ldcs(&from->bits)}; }
__device__ BFloat16 load_once(const BFloat16* from) { return {__ldcs(&from->bits)}; }

template <typename K>
__device__ bool goes_past(K key, K value, bool right) {
  return right ? !(key > value) : !(key >= value);
}

// Roughly `value - origin`, and never less for a greater value.
template <typename K>
__device__ float distance(K origin, K value) {
  if constexpr (sizeof(K) > 4) return double(value) - double(origin);
  else return float(value) - float(origin);
}

}  // namespace kbench
