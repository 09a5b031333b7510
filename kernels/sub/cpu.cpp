// out = fma(b, factor, a), the form in which torch subtracts.
// Non-temporal stores would gain about 15% at 1M elements, but would leave the result out of the cache for its reader.
#include <cmath>

#include "binary.h"

namespace kbench {
namespace {

template <typename T>
inline T multiply_add(T a, T b, T factor) {
  if constexpr (std::is_integral_v<T>) {
    return a + 1u * b * factor;  // 1u: uint16 would be promoted to int, and overflow it
  } else {
    return std::fma(b, factor, a);
  }
}

// Computes two bf16 values that share a word. Each half is widened and rounded in place, which needs no shuffles.
inline uint32_t multiply_add_pair(uint32_t a, uint32_t b, float factor) {
  auto upper = [factor](uint32_t a, uint32_t b) {
    const float result = std::fma(std::bit_cast<float>(b), factor, std::bit_cast<float>(a));
    const auto bits = std::bit_cast<uint32_t>(result);
    return bits + 0x7FFF + (bits >> 16 & 1);  // a NaN made of bf16 values has no low bits that could carry
  };
  return upper(a << 16, b << 16) >> 16 | (upper(a & 0xFFFF0000, b & 0xFFFF0000) & 0xFFFF0000);
}

using Pair [[gnu::aligned(2)]] = uint32_t;

template <int Value>
using Constant = std::integral_constant<int, Value>;

// Computes one row. A repeated operand is read once, as the compiler cannot know that `out` is not its memory.
template <bool RepeatsA, bool RepeatsB, typename T>
void add_scaled_row(T* out, const T* a, const T* b, Wide<T> factor, int64_t count) {
  const T first_a = *a, first_b = *b;
  auto advance = [&](int64_t by) { out += by, a += RepeatsA ? 0 : by, b += RepeatsB ? 0 : by, count -= by; };
#ifdef KBENCH_HALF_LANES
  if constexpr (std::is_same_v<T, Half>) {
    using Lanes = HalfLanes;
    for (; count >= Lanes::kCount; advance(Lanes::kCount)) {
      const auto x = RepeatsA ? Lanes::repeat(widen(first_a)) : Lanes::load(a);
      const auto y = RepeatsB ? Lanes::repeat(widen(first_b)) : Lanes::load(b);
      Lanes::store(out, Lanes::fma(y, Lanes::repeat(factor), x));
    }
  }
#endif
  if constexpr (std::is_same_v<T, BFloat16>) {
    const int64_t pairs = factor == factor ? count / 2 : 0;
#pragma omp simd
    for (int64_t i = 0; i < pairs; ++i) {
      const uint32_t x = RepeatsA ? uint32_t(first_a) * 0x10001 : reinterpret_cast<const Pair*>(a)[i];
      const uint32_t y = RepeatsB ? uint32_t(first_b) * 0x10001 : reinterpret_cast<const Pair*>(b)[i];
      reinterpret_cast<Pair*>(out)[i] = multiply_add_pair(x, y, factor);
    }
    advance(2 * pairs);
  }
  // Where memory is the bound, vectors of 32 bytes are faster than those of 64. Bytes are slow to multiply.
  constexpr int kLine = 64 / sizeof(T), kLanes = sizeof(T) == 1 ? kLine : kLine / 2;
  auto run = [&]<int Elements>(Constant<Elements>) {
#pragma omp simd simdlen(Elements < kLanes ? Elements : kLanes)
    for (int i = 0; i < Elements; ++i) {
      out[i] = narrow<T>(multiply_add(widen(RepeatsA ? first_a : a[i]), widen(RepeatsB ? first_b : b[i]), factor));
    }
    advance(Elements);
  };
  // Prefetch the output, since stores wait longest for their cache lines. In place, prefetch `b` instead.
  for (const T* slowest = out == a && !RepeatsB ? b : out; count >= kLine; slowest += kLine) {
    __builtin_prefetch(slowest + 6 * kLine);
    run(Constant<kLine>());
  }
  // The end goes in ever shorter vectors, since it may be most of a short row.
  auto finish = [&](auto... steps) { ((steps < kLine && count & steps ? run(steps) : void()), ...); };
  if (count) finish(Constant<32>(), Constant<16>(), Constant<8>(), Constant<4>(), Constant<2>(), Constant<1>());
}

template <bool RepeatsA, bool RepeatsB, typename T>
[[gnu::flatten]] void add_scaled_dense(Rows<T> out, Rows<const T> a, Rows<const T> b, Wide<T> factor, int64_t rows,
                                       int64_t columns) {
  for (; rows; --rows, out.data += out.pitch, a.data += a.pitch, b.data += b.pitch) {
    add_scaled_row<RepeatsA, RepeatsB>(out.data, a.data, b.data, factor, columns);
  }
}

template <typename T>
void add_scaled_rows(Rows<T> out, Rows<const T> a, Rows<const T> b, Wide<T> factor, int64_t rows, int64_t columns) {
  auto strided = [=](auto out_step, auto a_step) {
    for (int64_t row = 0; row < rows; ++row) {
      T* to = out.row(row);
      const T *x = a.row(row), *y = b.row(row);
#pragma omp simd
      for (int64_t i = 0; i < columns; ++i) {
        to[i * out_step] = narrow<T>(multiply_add(widen(x[i * a_step]), widen(y[i * b.step]), factor));
      }
    }
  };
  if (kWalksStrides<T> && std::max({out.step, a.step, b.step}) > 1) {
    constexpr Constant<1> one;  // a step that is known lets the compiler move vectors
    out.step > 1 ? strided(out.step, a.step) : a.step == 1 ? strided(one, one) : strided(one, a.step);
  } else if (a.step) {
    (b.step ? add_scaled_dense<false, false, T> : add_scaled_dense<false, true, T>)(out, a, b, factor, rows, columns);
  } else {
    (b.step ? add_scaled_dense<true, false, T> : add_scaled_dense<true, true, T>)(out, a, b, factor, rows, columns);
  }
}

void add_scaled(Words words, int threads) {
  const auto dtype = words.number<DType>();
  const bool is_new = words.integer();
  Loop<3> loop(words);
  const std::array<Operand, 3> operands{{{words, loop, 0, dtype}, {words, loop, 1, dtype}, {words, loop, 2, dtype}}};
  words.integer();  // the factor has no dtype
  if (is_new) request_huge_pages(operands[0].data, loop.numel * operands[0].bytes);

  with_arithmetic_type(dtype, [&]<typename T>(T) {
    const auto scale = words.number<Wide<T>>();
    run_binary<T>(loop, operands, threads, [scale](auto out, auto a, auto b, int64_t rows, int64_t columns) {
      add_scaled_rows(out, a, b, scale, rows, columns);
    });
  });
}

}  // namespace
}  // namespace kbench

KBENCH_EXPORT(kbench::add_scaled)
