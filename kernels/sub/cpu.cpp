// out = fma(b, factor, a), the form in which torch subtracts.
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

// bf16 two to a word. Each half is widened and rounded where it lies, which spares all shuffling.
inline uint32_t multiply_add_pair(uint32_t a, uint32_t b, float factor) {
  auto upper = [factor](uint32_t a, uint32_t b) {
    const float result = std::fma(std::bit_cast<float>(b), factor, std::bit_cast<float>(a));
    const auto bits = std::bit_cast<uint32_t>(result);
    return bits + 0x7FFF + (bits >> 16 & 1);  // a NaN made of bf16 values has no low bits that could carry
  };
  return upper(a << 16, b << 16) >> 16 | (upper(a & 0xFFFF0000, b & 0xFFFF0000) & 0xFFFF0000);
}

using Pair [[gnu::aligned(2)]] = uint32_t;

// Calls `loop(read_a, read_b)` with, for each run, what `each` or `same` makes of it.
template <typename T>
inline void with_readers(Run<T> a, Run<T> b, auto each, auto same, auto loop) {
  if (a.repeated && b.repeated) {
    loop(same(a.data), same(b.data));
  } else if (a.repeated) {
    loop(same(a.data), each(b.data));
  } else if (b.repeated) {
    loop(each(a.data), same(b.data));
  } else {
    loop(each(a.data), each(b.data));
  }
}

template <typename T>
void add_scaled_run(T* out, Run<T> a, Run<T> b, Wide<T> factor, int64_t count) {
  int64_t done = 0;
#ifdef KBENCH_HALF_LANES
  if constexpr (std::is_same_v<T, Half>) {
    using Lanes = HalfLanes;
    const auto first_a = Lanes::repeat(widen(*a.data)), first_b = Lanes::repeat(widen(*b.data));
    for (; done + Lanes::kCount <= count; done += Lanes::kCount) {
      const auto x = a.repeated ? first_a : Lanes::load(a.data + done);
      const auto y = b.repeated ? first_b : Lanes::load(b.data + done);
      Lanes::store(out + done, Lanes::fma(y, Lanes::repeat(factor), x));
    }
  }
#endif
  if constexpr (std::is_same_v<T, BFloat16>) {
    if (factor == factor) {
      auto each = [](const T* data) { return [=](int64_t i) -> uint32_t { return reinterpret_cast<const Pair*>(data)[i]; }; };
      auto same = [](const T* data) { return [pair = uint32_t(*data) * 0x10001](int64_t) { return pair; }; };
      with_readers(a, b, each, same, [=](auto read_a, auto read_b) {
#pragma omp simd
        for (int64_t i = 0; i < count / 2; ++i) {
          reinterpret_cast<Pair*>(out)[i] = multiply_add_pair(read_a(i), read_b(i), factor);
        }
      });
      done = count / 2 * 2;
    }
  }
  auto each = [](const T* data) { return [=](int64_t i) { return widen(data[i]); }; };
  auto same = [](const T* data) { return [value = widen(*data)](int64_t) { return value; }; };
  with_readers(a, b, each, same, [=](auto read_a, auto read_b) {
#pragma omp simd
    for (int64_t i = done; i < count; ++i) out[i] = narrow<T>(multiply_add(read_a(i), read_b(i), factor));
  });
}

void add_scaled(Argument out, Argument a, Argument b, Argument factor, Argument arithmetic, Argument packed_loop,
                Argument threads, Argument fresh) {
  const DLDataType dtype = arithmetic.dtype();
  const Loop loop(packed_loop.integers(), 3);
  const std::array<Operand, 3> operands{{{out, loop, 0, dtype}, {a, loop, 1, dtype}, {b, loop, 2, dtype}}};
  if (const Tensor result = out.tensor(); fresh.integer()) request_huge_pages(result);

  with_arithmetic_type(dtype, [&]<typename T>(T) {
    const Wide<T> scale = std::is_integral_v<T> ? Wide<T>(factor.integer()) : Wide<T>(factor.real());
    run_binary<T>(loop, operands, threads.integer(),
                  [scale](T* out, Run<T> a, Run<T> b, int64_t count) { add_scaled_run<T>(out, a, b, scale, count); });
  });
}

}  // namespace
}  // namespace kbench

KBENCH_EXPORT(kbench::add_scaled)
