// out = a + factor * b for complex tensors. As in torch the product is a full one, even for a factor of -1.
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
  const Complex<T> first_b = *b;  // read once if it repeats, as the compiler cannot know that `out` is not its memory
#pragma GCC ivdep
  for (int64_t i = 0; i < count; ++i) {
    const Wide<T> r = widen(b_step ? b[i * b_step].real : first_b.real);
    const Wide<T> s = widen(b_step ? b[i * b_step].imaginary : first_b.imaginary);
    // A sum with a negated product, since GCC fuses an alternating difference and sum whatever its flags say.
    const T real = add(a[i * a_step].real, p * r + -q * s), imaginary = add(a[i * a_step].imaginary, p * s + q * r);
    out[i * out_step].real = real, out[i * out_step].imaginary = imaginary;
  }
}

// A tensor's memory, or else `number` once that is filled in.
template <typename T>
Complex<T>* read_operand(Words& words, Complex<T>& number) {
  if (words.integer()) return words.pointer<Complex<T>>();
  number = {narrow<T>(words.number<Wide<T>>()), narrow<T>(words.number<Wide<T>>())};
  return &number;
}

template <typename T>
void add_scaled_as(Words words, int threads) {
  const bool is_new = words.integer();
  const Loop<3> loop(words);
  Complex<T> numbers[4];
  Complex<T>* const operands[] = {read_operand(words, numbers[0]), read_operand(words, numbers[1]),
                                  read_operand(words, numbers[2]), read_operand(words, numbers[3])};
  if (is_new) request_huge_pages(operands[0], loop.numel * sizeof(Complex<T>));
  const int64_t *to = loop.strides[0], *x = loop.strides[1], *y = loop.strides[2];
  parallel_for(loop.tiles(), loop.worth(threads), [&, scale = numbers[3]](int64_t index) {
    const Tile tile = loop.tile(index);
    auto each_row = [&](auto... steps) {
      auto start = [&](int operand) { return operands[operand] + loop.offset(tile, loop.strides[operand]); };
      Complex<T>*written = start(0), *first = start(1), *second = start(2);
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

void add_scaled(Words words, int threads) {
  const int bytes = words.number<DType>().bytes;  // of a part
  (bytes == 2 ? add_scaled_as<Half> : bytes == 4 ? add_scaled_as<float> : add_scaled_as<double>)(words, threads);
}

}  // namespace
}  // namespace kbench

KBENCH_EXPORT(kbench::add_scaled)
