// A piecewise-linear estimate of the keys' CDF, which spreads keys of any distribution evenly over a number of cells.
// It is monotonic for any keys, so a poor estimate makes a search slow, but never wrong.
#pragma once

#include "cuda_keys.cuh"

namespace kbench {

constexpr int kSegmentBits = 10, kSegments = 1 << kSegmentBits;  // of a level; also a fit's samples and threads
constexpr int kMaxLevels = 3;  // each level refines the one before, where that has left keys crowded

// The ends of each level's segments, which are equally wide, as fractions of 2^32.
using Knots = unsigned[kMaxLevels][kSegments + 2];  // one more than it needs, for alignment

template <typename T>
struct Cdf {
  using Bits = decltype(ordered(T{}));
  static constexpr int kWidth = 8 * sizeof(Bits);

  Bits lowest, span;  // of the keys without far outliers
  int shift, levels;
  unsigned cells;
  int has_runs;  // under half of the samples are distinct

  // Gives each key its code, 256 * cell + fingerprint. A fingerprint is a place within the cell, from 1 to 254.
  template <int Lanes, typename Keys>
  __device__ void encode(const Knots& knots, Keys key_of, int (&codes)[Lanes]) const {
    unsigned places[Lanes];
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane) places[lane] = through(knots[0], spread(key_of(lane)));
#pragma unroll
    for (int level = 1; level < kMaxLevels; ++level) {
      if (level == levels) break;
#pragma unroll
      for (int lane = 0; lane < Lanes; ++lane) places[lane] = through(knots[level], places[lane]);
    }
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane) {
      codes[lane] = __umulhi(places[lane], cells) * 256 + ((places[lane] * cells >> 16) * 254 >> 16) + 1;
    }
  }

  __device__ static void copy(const Knots& from, Knots& to) {
#pragma unroll
    for (int level = 0; level < kMaxLevels; ++level) to[level][threadIdx.x] = from[level][threadIdx.x];
    if (threadIdx.x < kMaxLevels) to[threadIdx.x][kSegments] = ~0u;
  }

  // Fits the estimate to samples of the keys. A block of kSegments threads calls this, and lends 17 KiB of `shared`.
  __device__ static Cdf fit(const T* keys, int length, unsigned most_cells, Knots& knots, void* shared) {
    auto* samples = static_cast<Bits*>(shared);
    unsigned *places = reinterpret_cast<unsigned*>(samples + kSegments), *steps = places + kSegments;
    const int own = threadIdx.x, before = max(own - 1, 0);
    const Bits sample = samples[own] = ordered(keys[int64_t{own} * (length - 1) / (kSegments - 1)]);
    __syncthreads();
    Cdf cdf = spanning(samples);
    // Equal samples get one step of the CDF, and few cells, since a run of equal keys needs only one.
    const bool is_new = sample != samples[before];
    steps[own] = count_so_far(is_new, steps + kSegments);
    const Bits spread = cdf.spread(sample);
    places[own] = spread >> kWidth - 32;
    __syncthreads();
    const unsigned all_steps = max(steps[kSegments - 1], 1u), unit = ~255u / all_steps;
    const unsigned singles = __syncthreads_count(is_new && sample != samples[min(own + 1, kSegments - 1)]);
    // A run's step gets a sixteenth of the cells of a single sample's.
    const unsigned share = int64_t{most_cells} * (15 * singles + all_steps) / (16 * kSegments);
    const unsigned wanted = max(share, 8 * all_steps);
    cdf.has_runs = all_steps < kSegments / 2;
    // Runs lie an odd number of cells apart, which avoids bank conflicts in the L1 cache.
    cdf.cells = min(cdf.has_runs ? (wanted / all_steps | 1) * all_steps : wanted, most_cells);
#pragma unroll 1
    for (bool is_uneven = true; is_uneven;) {
      unsigned* level = knots[cdf.levels++];
      level[own] = interpolate(places, steps, unit, unsigned(own) << 32 - kSegmentBits);
      if (own == 0) level[kSegments] = ~0u;
      __syncthreads();
      if (cdf.levels == kMaxLevels) break;
      places[own] = cdf.levels > 1 ? through(level, places[own]) : through(level, spread);
      __syncthreads();
      // Samples should now lie `unit` apart. At 5/8 of that cells overflow, and a wide gap is one warp's to fill.
      const unsigned gap = places[own] - places[before];
      is_uneven = __syncthreads_count(is_new && gap < unit / 8 * 5) > kSegments / 64;
      is_uneven |= __syncthreads_or(gap / 4 > unit);
    }
    return cdf;
  }

 private:
  __device__ Bits spread(Bits key) const { return min(max(key, lowest) - lowest, span) << shift; }

  template <typename Place>
  __device__ static unsigned through(const unsigned* level, Place place) {
    constexpr int kBits = 8 * sizeof(Place);
    const unsigned* ends = level + (place >> kBits - kSegmentBits);
    return ends[0] + __umulhi(unsigned(place << kSegmentBits >> kBits - 32), ends[1] - ends[0]);
  }

  // Leaves out what lies far beyond the middle 97% of the samples, such as a sentinel.
  __device__ static Cdf spanning(const Bits* samples) {
    const Bits low = samples[kSegments / 64], high = max(samples[kSegments - 1 - kSegments / 64], low);
    const Bits margin = min(high - low, ~Bits{} / 16) * 16;
    const Bits lowest = max(samples[0], low - min(low, margin));
    const Bits span = max(min(samples[kSegments - 1], high + min(~high, margin)), lowest) - lowest;
    return {lowest, span, kWidth > 32 ? __clzll(span | 1) : __clz(span | 1)};
  }

  // An inclusive prefix sum over the block's 32 warps.
  __device__ static unsigned count_so_far(bool counts, unsigned* of_warps) {
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const unsigned votes = __ballot_sync(~0u, counts);
    if (lane == 0) of_warps[warp] = __popc(votes);
    __syncthreads();
    unsigned earlier = lane < warp ? of_warps[lane] : 0;
    for (int apart = 16; apart; apart /= 2) earlier += __shfl_xor_sync(~0u, earlier, apart);
    return earlier + __popc(votes << 31 - lane);
  }

  // Returns the CDF at `place`, between the samples beside it. A binary search is monotonic even on unsorted samples.
  __device__ static unsigned interpolate(const unsigned* places, const unsigned* steps, unsigned unit, unsigned place) {
    int at = 0;
#pragma unroll
    for (int step = kSegments / 2; step; step /= 2) at += places[at + step] < place ? step : 0;
    const unsigned below = places[at], above = places[min(at + 1, kSegments - 1)];
    if (below >= place || at == kSegments - 1) return steps[at] * unit;
    return steps[at] * unit + min(unsigned(float(place - below) / float(above - below) * unit), unit);
  }
};

}  // namespace kbench
