// Whether a loop of bytes holds no zero. Every thread stops soon after any has found one.
#include <atomic>

#include "loop.h"
#include "parallel.h"

namespace kbench {
namespace {

constexpr int64_t kTilesInTurn = 8, kMaxSingleThreadBytes = 1 << 18;

bool has_zero(const uint8_t* bytes, int64_t count, int64_t step) {
  uint8_t least = 1;
  if (step == 1) {
    for (int64_t i = 0; i < count; ++i) least = std::min(least, bytes[i]);
  } else if (step == 2) {  // a constant stride vectorises
    for (int64_t i = 0; i < count; ++i) least = std::min(least, bytes[2 * i]);
  } else {
    for (int64_t i = 0; i < count; ++i) least = std::min(least, bytes[i * step]);
  }
  return least == 0;
}

void all_nonzero(Words words, int most_threads) {
  auto* answer = words.pointer<bool>();
  const auto* mask = words.pointer<const uint8_t>();
  const bool is_first = words.integer();  // whether this is the first piece of the loop
  const Loop<1> loop(words);
  const int64_t* strides = loop.strides[0];
  const int64_t tiles = loop.tiles(), threads = loop.worth(most_threads, kMaxSingleThreadBytes);

  // Threads take turns of a few tiles, so that together they move through memory from its start.
  std::atomic<bool> found = !is_first && !*answer;
  parallel_for(threads, threads, [&](int64_t thread) {
    for (int64_t done = 0; !found.load(std::memory_order_relaxed); ++done) {
      const int64_t index = (done / kTilesInTurn * threads + thread) * kTilesInTurn + done % kTilesInTurn;
      if (index >= tiles) break;
      const Tile tile = loop.tile(index);
      const auto* start = mask + loop.offset(tile, strides);
      for (int64_t row = 0; row < tile.rows; ++row) {
        if (has_zero(start + row * strides[1], tile.columns, strides[0])) found = true;
      }
    }
  });
  *answer = !found;
}

}  // namespace
}  // namespace kbench

KBENCH_EXPORT(kbench::all_nonzero)
