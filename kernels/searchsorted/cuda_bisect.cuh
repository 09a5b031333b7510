// Binary searches that probe exactly where torch does, which decides the answer among NaNs and unsorted keys.
#pragma once

#include "cuda_keys.cuh"

namespace kbench {

// What is left of a search: its answer lies from `low` to `low + left`.
template <typename Index>
struct Range {
  Index low, left;

  __device__ Index middle() const { return low + (left >> 1); }
  __device__ void halve(bool is_past) { low = is_past ? middle() + 1 : low, left = left - is_past >> 1; }
};

// Searches `length` keys from each lane's entry in `ranks`, and leaves the answer there. `key_at(lane, index)` reads
// a key. No branch depends on a lane, so the lanes' loads overlap.
template <bool Right, int Lanes, typename Index, typename K, typename Keys>
__device__ void bisect(Keys key_at, Index length, const K (&values)[Lanes], Index (&ranks)[Lanes]) {
  Range<Index> ranges[Lanes];
#pragma unroll
  for (int lane = 0; lane < Lanes; ++lane) ranges[lane] = {ranks[lane], length};
#pragma unroll 1
  for (; length > 1; length >>= 1) {  // a range can be empty only at the last probe
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane) {
      ranges[lane].halve(goes_past<K>(key_at(lane, ranges[lane].middle()), values[lane], Right));
    }
  }
#pragma unroll
  for (int lane = 0; lane < Lanes; ++lane) {
    const auto [low, left] = ranges[lane];
    ranks[lane] = low + (left & goes_past<K>(key_at(lane, low + left - 1), values[lane], Right));
  }
}

// One search by a whole warp, which probes all 31 keys that the next five steps could. That saves memory latency.
template <bool Right, typename Index, typename K, typename Keys>
__device__ Index bisect_as_warp(Keys key_at, Range<Index> range, K value) {
  constexpr int kSteps = 5;
  const int own = threadIdx.x % 32;  // a node of the tree of probes, in which node n has the children 2n and 2n + 1
#pragma unroll 1
  while (range.left > 0) {
    Range<Index> probed = range;
#pragma unroll
    for (int step = kSteps - 2; step >= 0; --step) {
      if (own >> step > 1) probed.halve(own >> step & 1);
    }
    const unsigned passed = __ballot_sync(~0u, probed.left > 0 && goes_past<K>(key_at(probed.middle()), value, Right));
#pragma unroll
    for (int step = 0, node = 1; step < kSteps; ++step) {
      const bool is_past = passed >> node & 1;
      range.halve(is_past), node = 2 * node + is_past;
    }
  }
  return range.low;
}

}  // namespace kbench
