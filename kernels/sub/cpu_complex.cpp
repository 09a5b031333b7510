// out = a + factor * b for complex tensors. As in torch the product is a whole one, even for a factor of -1.
#include "elements.h"
#include "loop.h"
#include "movement.h"
#include "parallel.h"

namespace kbench {
namespace {

template <typename T>
struct Complex {
  T real, imaginary;
};

// Steps are in elements. Those of a contiguous row are constants, so that the compiler vectorises it.
template <typename T, typename OutStep, typename AStep, typename BStep>
void add_scaled_row(Complex<T>* out, const Complex<T>* a, const Complex<T>* b, Complex<T> factor, int64_t count,
                    OutStep out_step, AStep a_step, BStep b_step) {
  const Wide<T> p = widen(factor.real), q = widen(factor.imaginary);
  auto add = [](T x, Wide<T> product) { return narrow<T>(widen(x) + widen(narrow<T>(product))); };
#pragma GCC ivdep
  for (int64_t i = 0; i < count; ++i) {
    const Wide<T> r = widen(b[i * b_step].real), s = widen(b[i * b_step].imaginary);
    // A sum with a negated product, since GCC fuses an alternating difference and sum whatever its flags say.
    const T real = add(a[i * a_step].real, p * r + -q * s), imaginary = add(a[i * a_step].imaginary, p * s + q * r);
    out[i * out_step].real = real, out[i * out_step].imaginary = imaginary;
  }
}

template <typename T>
void run(int threads, const Loop& loop, const Tensor& out, const Tensor& a, const Tensor& b, const Tensor& factor) {
  const int64_t *to = loop.strides(0, out.last), *x = loop.strides(1, a.last), *y = loop.strides(2, b.last);
  const auto scale = *reinterpret_cast<const Complex<T>*>(factor.data);
  parallel_for(loop.tiles(), threads, [&](int64_t index) {
    const Tile tile = loop.tile(index);
    auto each_row = [&](auto... steps) {
      auto start = [&](const Tensor& tensor, const int64_t* strides) {
        return reinterpret_cast<Complex<T>*>(tensor.data) + loop.offset(tile, strides);
      };
      Complex<T>*written = start(out, to), *first = start(a, x), *second = start(b, y);
      for (int64_t row = 0; row < tile.rows; ++row) {
        add_scaled_row(written + row * to[1], first + row * x[1], second + row * y[1], scale, tile.columns, steps...);
      }
    };
    constexpr std::integral_constant<int64_t, 0> zero;
    constexpr std::integral_constant<int64_t, 1> one;
    if (to[0] == 1 && x[0] == 1 && y[0] <= 1) return y[0] ? each_row(one, one, one) : each_row(one, one, zero);
    each_row(to[0], x[0], y[0]);
  });
}

void add_scaled(Argument threads, Argument packed_loop, Argument fresh, Argument written, Argument first,
                Argument second, Argument scale) {
  const Loop loop(packed_loop.integers(), 3);
  const Tensor out = written.tensor(), a = first.tensor(), b = second.tensor(), factor = scale.tensor();
  for (const Tensor& each : {a, b, factor}) require(same_dtype(each.dtype, out.dtype), "the dtypes differ");
  if (fresh.integer()) request_huge_pages(out);
  auto is = [&](uint8_t bits) { return same_dtype(out.dtype, {kDLComplex, bits, 1}); };
  require(is(32) || is(64) || is(128), "unsupported dtype");
  (is(32) ? run<Half> : is(64) ? run<float> : run<double>)(threads.integer(), loop, out, a, b, factor);
}

}  // namespace
}  // namespace kbench

KBENCH_EXPORT(kbench::add_scaled)
