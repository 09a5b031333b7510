// Moving elements without looking at them: strided copies, transposes, fresh pages.
#pragma once

#include <sys/mman.h>

#include <cstdint>
#include <cstring>
#include <utility>

#include "elements.h"

namespace kbench {

// Strides are in elements.
inline void copy_strided(int bytes, const void* source, int64_t source_stride, void* target, int64_t target_stride,
                         int64_t count) {
  with_word(bytes, [&]<typename Word>(Word) {
    auto* __restrict from = static_cast<const Word*>(source);
    auto* __restrict to = static_cast<Word*>(target);
    if (source_stride == 2 && target_stride == 1) {  // a constant stride vectorises
      for (int64_t i = 0; i < count; ++i) to[i] = from[2 * i];
    } else {
#pragma GCC unroll 4
      for (int64_t i = 0; i < count; ++i) to[i * target_stride] = from[i * source_stride];
    }
  });
}

// Transposes a square of 16-byte rows in registers, by repeated interleaving.
template <typename Word>
struct Square {
  static constexpr int kSide = 16 / sizeof(Word);
  typedef Word Row __attribute__((vector_size(16)));

  template <int First, int... Lane>
  static Row interleave(Row a, Row b, std::integer_sequence<int, Lane...>) {
#ifdef __clang__
    return __builtin_shufflevector(a, b, (First + Lane / 2 + Lane % 2 * kSide)...);
#else
    return __builtin_shuffle(a, b, Row{(First + Lane / 2 + Lane % 2 * kSide)...});
#endif
  }

  static void transpose(const Word* from, int64_t from_pitch, Word* to, int64_t to_pitch) {
    constexpr auto lanes = std::make_integer_sequence<int, kSide>{};
    Row rows[kSide], next[kSide];
    for (int i = 0; i < kSide; ++i) std::memcpy(&rows[i], from + i * from_pitch, sizeof(Row));
#pragma GCC unroll 4
    for (int width = 1; width < kSide; width *= 2) {
      for (int i = 0; i < kSide / 2; ++i) {
        next[2 * i] = interleave<0>(rows[i], rows[i + kSide / 2], lanes);
        next[2 * i + 1] = interleave<kSide / 2>(rows[i], rows[i + kSide / 2], lanes);
      }
      for (int i = 0; i < kSide; ++i) rows[i] = next[i];
    }
    for (int i = 0; i < kSide; ++i) std::memcpy(to + i * to_pitch, &rows[i], sizeof(Row));
  }
};

// target[row * target_pitch + column] = source[column * source_pitch + row]
inline void transpose(int bytes, const void* source, int64_t source_pitch, void* target, int64_t target_pitch,
                      int64_t rows, int64_t columns) {
  with_word(bytes, [&]<typename Word>(Word) {
    constexpr int side = Square<Word>::kSide;
    auto* from = static_cast<const Word*>(source);
    auto* to = static_cast<Word*>(target);
    const int64_t whole_rows = rows / side * side, whole_columns = columns / side * side;
    for (int64_t column = 0; column < whole_columns; column += side) {
      for (int64_t row = 0; row < whole_rows; row += side) {
        Square<Word>::transpose(from + column * source_pitch + row, source_pitch, to + row * target_pitch + column,
                                target_pitch);
      }
    }
    for (int64_t column = 0; column < columns; ++column) {
      for (int64_t row = column < whole_columns ? whole_rows : 0; row < rows; ++row) {
        to[row * target_pitch + column] = from[column * source_pitch + row];
      }
    }
  });
}

// Faulting in a large new output 4 KiB at a time costs more than computing it. malloc recycles a smaller one.
inline void request_huge_pages([[maybe_unused]] void* memory, [[maybe_unused]] int64_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHugePage = 2 << 20, kLeast = 16 << 20;
  const auto start = reinterpret_cast<uintptr_t>(memory);
  const uintptr_t first = (start + kHugePage - 1) / kHugePage * kHugePage;
  const uintptr_t last = (start + bytes) / kHugePage * kHugePage;
  if (last >= first + kLeast) madvise(reinterpret_cast<void*>(first), last - first, MADV_HUGEPAGE);
#endif
}

}  // namespace kbench
