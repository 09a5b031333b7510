// Element types, and torch's casts between them.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <type_traits>

#if defined(__F16C__) || defined(__AVX512F__)
#include <immintrin.h>
#endif

namespace kbench {

// A dtype's kind and size, as `native.dtype_word` packs them.
struct DType {
  enum Kind : uint8_t { kSigned, kUnsigned, kFloat, kBFloat };
  uint8_t bytes;
  Kind kind;
};

enum class Half : uint16_t {};
enum class BFloat16 : uint16_t {};

#if defined(__aarch64__)
using NativeHalf = __fp16;
#elif !defined(__F16C__)
using NativeHalf = _Float16;
#endif

template <typename T>
constexpr bool is_narrow_float = std::is_enum_v<T>;

// The type that arithmetic on T is done in.
template <typename T>
using Wide = std::conditional_t<is_narrow_float<T>, float, T>;

template <typename T>
inline Wide<T> widen(T value) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    return std::bit_cast<float>(static_cast<uint32_t>(value) << 16);
  } else if constexpr (std::is_same_v<T, Half>) {
#ifdef __F16C__
    return _cvtsh_ss(static_cast<uint16_t>(value));
#else
    return static_cast<float>(std::bit_cast<NativeHalf>(value));
#endif
  } else {
    return value;
  }
}

// Rounds to nearest, ties to even.
template <typename T>
inline T narrow(Wide<T> value) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    uint32_t bits = std::bit_cast<uint32_t>(value);
    uint32_t rounded = bits + 0x7FFF + (bits >> 16 & 1);
    return static_cast<T>((value != value ? 0x7FC00000 : rounded) >> 16);
  } else if constexpr (std::is_same_v<T, Half>) {
#ifdef __F16C__
    return static_cast<T>(_cvtss_sh(value, _MM_FROUND_TO_NEAREST_INT));
#else
    return std::bit_cast<T>(static_cast<NativeHalf>(value));
#endif
  } else {
    return value;
  }
}

// A register of fp16 values, widened. On x86, compilers do not vectorise these conversions themselves.
#if defined(__AVX512F__)
#define KBENCH_HALF_LANES
struct HalfLanes {
  using Floats = __m512;
  static constexpr int kCount = 16;
  static Floats load(const Half* from) {
    return _mm512_cvtph_ps(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)));
  }
  static void store(Half* to, Floats lanes) {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), _mm512_cvtps_ph(lanes, _MM_FROUND_TO_NEAREST_INT));
  }
  static Floats repeat(float value) { return _mm512_set1_ps(value); }
  static Floats fma(Floats x, Floats y, Floats addend) { return _mm512_fmadd_ps(x, y, addend); }
};
#elif defined(__F16C__) && defined(__FMA__)
#define KBENCH_HALF_LANES
struct HalfLanes {
  using Floats = __m256;
  static constexpr int kCount = 8;
  static Floats load(const Half* from) {
    return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
  }
  static void store(Half* to, Floats lanes) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm256_cvtps_ph(lanes, _MM_FROUND_TO_NEAREST_INT));
  }
  static Floats repeat(float value) { return _mm256_set1_ps(value); }
  static Floats fma(Floats x, Floats y, Floats addend) { return _mm256_fmadd_ps(x, y, addend); }
};
#endif

// As in torch, anything on its way to fp16 or bf16 goes through fp32. Rounded to odd, that step does no harm.
template <typename To, typename From>
inline To cast(From value) {
  auto wide = static_cast<Wide<To>>(widen(value));
  if constexpr (KBENCH_ROUNDS_FP64_ONCE && std::is_same_v<From, double> && is_narrow_float<To>) {
    const uint32_t truncated = std::bit_cast<uint32_t>(wide) - (__builtin_fabs(wide) > __builtin_fabs(value));
    wide = std::bit_cast<float>(truncated | (wide != value));
  }
  return narrow<To>(wide);
}

template <typename From, typename To>
void convert(const void* source, void* target, int64_t count) {
  auto* from = static_cast<const From*>(source);
  auto* to = static_cast<To*>(target);
  int64_t done = 0;
#ifdef KBENCH_HALF_LANES
  if constexpr (std::is_same_v<From, Half> && std::is_same_v<To, float>) {
    for (; done + HalfLanes::kCount <= count; done += HalfLanes::kCount) {
      const auto lanes = HalfLanes::load(from + done);
      std::memcpy(to + done, &lanes, sizeof(lanes));
    }
  } else if constexpr (std::is_same_v<From, float> && std::is_same_v<To, Half>) {
    for (HalfLanes::Floats lanes; done + HalfLanes::kCount <= count; done += HalfLanes::kCount) {
      std::memcpy(&lanes, from + done, sizeof(lanes));
      HalfLanes::store(to + done, lanes);
    }
  }
#endif
#pragma omp simd
  for (int64_t i = done; i < count; ++i) to[i] = cast<To>(from[i]);
}

// Calls `visit(T{})` with the unsigned integer that is `bytes` wide.
template <typename Visit>
auto with_word(int bytes, Visit visit) {
  switch (bytes) {
    case 1: return visit(uint8_t{});
    case 2: return visit(uint16_t{});
    case 4: return visit(uint32_t{});
    case 8: return visit(uint64_t{});
  }
  throw std::invalid_argument("unsupported element size");
}

// Calls `visit(T{})` with the type that computes `dtype`. Integers are unsigned there, so they wrap.
template <typename Visit>
auto with_arithmetic_type(DType dtype, Visit visit) {
  if (dtype.kind == DType::kBFloat) return visit(BFloat16{});
  if (dtype.kind != DType::kFloat) return with_word(dtype.bytes, visit);
  return dtype.bytes == 2 ? visit(Half{}) : dtype.bytes == 4 ? visit(float{}) : visit(double{});
}

using Converter = void (*)(const void* source, void* target, int64_t count);

// Returns the function that casts between two dtypes, or null if the cast leaves the bits unchanged.
inline Converter find_converter(DType from, DType to) {
  return with_arithmetic_type(from, [&]<typename From>(From) {
    return with_arithmetic_type(to, [&]<typename To>(To) -> Converter {
      if constexpr (std::is_same_v<From, To>) {
        return nullptr;
      } else if constexpr (!std::is_integral_v<From>) {
        if constexpr (std::is_integral_v<To>) throw std::invalid_argument("cannot cast a float to an integer");
        else return convert<From, To>;
      } else if constexpr (std::is_integral_v<To> && sizeof(To) < sizeof(From)) {
        return convert<From, To>;
      } else {
        return from.kind == DType::kSigned ? convert<std::make_signed_t<From>, To> : convert<From, To>;
      }
    });
  });
}

}  // namespace kbench
