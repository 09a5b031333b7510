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
  auto over = [=](auto read_a, auto read_b) {
#pragma omp simd
    for (int64_t i = done; i < count; ++i) out[i] = narrow<T>(multiply_add(read_a(i), read_b(i), factor));
  };
  auto each = [](const T* data) { return [=](int64_t i) { return widen(data[i]); }; };
  auto same = [](const T* data) { return [value = widen(*data)](int64_t) { return value; }; };
  if (a.repeated && b.repeated) {
    over(same(a.data), same(b.data));
  } else if (a.repeated) {
    over(same(a.data), each(b.data));
  } else if (b.repeated) {
    over(each(a.data), same(b.data));
  } else {
    over(each(a.data), each(b.data));
  }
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
