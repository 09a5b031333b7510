// A sequence that is too long for shared memory, below one or two levels of samples of it.
// A value's place between two samples says which few keys of the level below are likely to settle its search.
#pragma once

#include "cuda_keys.cuh"

namespace kbench {

__device__ int divide_up(int count, int size) { return (count + size - 1) / size; }

// One level, as whole, aligned windows of keys. The level above has the last key of each `fan_out` windows.
template <typename T, int Window>
struct Level {
  static constexpr int kLoads = Window * sizeof(T) > 16 ? 2 : 1;
  struct alignas(Window / kLoads * sizeof(T)) Load {
    T keys[Window / kLoads];
  };

  T* keys;
  int windows, fan_out;

  __device__ int count() const { return windows * Window; }
  __device__ int samples() const { return divide_up(windows, fan_out); }
  __device__ int sampled(int index) const { return min((index + 1) * fan_out, windows) * Window - 1; }

  // Counts the leading keys of a window that `value` goes past, stopping at the first that it does not. That is a
  // crossing even where the keys dip. An odd thread has the window's halves in reverse.
  template <bool Right>
  __device__ static int passed_in(const Load (&parts)[kLoads], Key<T> value) {
    float counts[kLoads] = {};  // which take a third fewer instructions than ints
#pragma unroll
    for (int part = 0; part < kLoads; ++part) {
      bool passes = true;
      for (const T key : parts[part].keys) {
        passes &= goes_past<Key<T>>(key, value, Right);
        counts[part] += passes ? 1.0f : 0.0f;
      }
    }
    if constexpr (kLoads == 1) return counts[0];
    const float first = threadIdx.x % 2 ? counts[kLoads - 1] : counts[0];
    return first == Window / kLoads ? counts[0] + counts[kLoads - 1] : first;
  }

  // Turns ranks among the samples into ranks among these keys, for the unsettled lanes. `sample(i)` reads a sample.
  template <bool Right, int Lanes, typename Samples>
  __device__ void refine(Samples sample, int samples, const Key<T> (&values)[Lanes], const bool (&is_settled)[Lanes],
                         int (&ranks)[Lanes]) const {
    int low[Lanes], high[Lanes], at[Lanes];  // windows
    bool is_open = false;
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane) {
      const int rank = is_settled[lane] ? 0 : ranks[lane];
      const Key<T> before = sample(max(rank - 1, 0)), after = sample(min(rank, samples - 1));
      const float share = __fdividef(distance(before, values[lane]), distance(before, after));
      low[lane] = min(rank * fan_out, windows), high[lane] = is_settled[lane] ? 0 : min(low[lane] + fan_out, windows);
      at[lane] = min(low[lane] + int(__saturatef(share) * (high[lane] - low[lane])), high[lane] - 1);
      ranks[lane] = is_settled[lane] ? ranks[lane] : low[lane] * Window, is_open |= !is_settled[lane];
    }
    // After a miss the next two windows are tried, and then the middle of what is left.
    // Of two halves, every other thread loads the second first, so that a load is spread over all the cache's banks.
    const Load* parts[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) parts[i] = reinterpret_cast<const Load*>(keys) + (threadIdx.x + i) % kLoads;
    Load loaded[Lanes][kLoads] = {};
#pragma unroll 1
    for (int tries = 0; is_open; ++tries) {
#pragma unroll
      for (int i = 0; i < Lanes * kLoads; ++i) {
        const int lane = i / kLoads, part = i % kLoads;
        if (low[lane] < high[lane]) loaded[lane][part] = parts[part][kLoads * at[lane]];
      }
      is_open = false;
#pragma unroll
      for (int lane = 0; lane < Lanes; ++lane) {
        const int passed = passed_in<Right>(loaded[lane], values[lane]);
        const bool was_open = low[lane] < high[lane];
        ranks[lane] = was_open ? at[lane] * Window + passed : ranks[lane];
        low[lane] = was_open & (passed > 0) ? at[lane] + 1 : low[lane];
        high[lane] = was_open & (passed < Window) ? at[lane] : high[lane];
        at[lane] = tries >= 2 ? low[lane] + high[lane] >> 1 : passed ? low[lane] : high[lane] - 1;
        is_open |= low[lane] < high[lane];
      }
    }
  }
};

// The layout of the samples, shared by the sampling and the searching kernel. Depth counts the levels below the top.
template <typename T, int Depth>
struct Levels {
  // Keys that are loaded together. Under one level a guess is so close that a single load of 16 bytes does best.
  static constexpr int kWindow = sizeof(T) > 4 || (sizeof(T) == 4 && Depth == 1) ? 4 : 8;

  const T* sequence;
  int length, head;  // keys before the first whole window
  Level<T, kWindow> bottom, middle;
  T* top;
  int* exact;  // the rank of each of the top's keys, which spares the search for a key that is there many times
  int top_count;

  __device__ Levels(const T* sequence, int length, T* scratch, int capacity, int keys_per_sample)
      : sequence(sequence), length(length), top(scratch + 4 * capacity), exact(reinterpret_cast<int*>(scratch)) {
    head = -reinterpret_cast<unsigned long long>(sequence) % 32 / sizeof(T);
    bottom = {const_cast<T*>(sequence) + head, (length - head) / kWindow, keys_per_sample / kWindow};
    if (Depth == 2) middle = {top + capacity, divide_up(bottom.samples(), kWindow)};
    Level<T, kWindow>& upper = Depth == 2 ? middle : bottom;
    upper.fan_out = divide_up(upper.windows, capacity), top_count = upper.samples();
  }

  __device__ void take_sample(int index, bool right) const {
    if (Depth == 2 && index < middle.count()) middle.keys[index] = bottom.keys[bottom.sampled(index)];
    if (index >= top_count) return;
    auto place = [&](int index) { return index < 0 ? -1 : bottom.sampled(Depth == 2 ? middle.sampled(index) : index); };
    const Key<T> value = top[index] = bottom.keys[place(index)];
    // Only the first of equal samples is looked up, or on the right side the last. So its rank lies beside it.
    int low = place(index - !right) + 1, high = max(place(index + right), low);
    for (int at = right ? low : high - 1; low < high; at = low + high >> 1) {
      if (goes_past<Key<T>>(bottom.keys[at], value, right)) low = at + 1;
      else high = at;
    }
    exact[index] = low;
  }

  // Turns ranks among `above`, the top level's keys, into ranks in the sequence.
  template <bool Right, int Lanes, typename Top>
  __device__ void refine(const Top& above, const Key<T> (&values)[Lanes], int (&ranks)[Lanes]) const {
    bool is_sample[Lanes];
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane) {
      const int nearest = Right ? max(ranks[lane] - 1, 0) : min(ranks[lane], top_count - 1);
      if ((is_sample[lane] = above[nearest] == values[lane])) ranks[lane] = exact[nearest];
    }
    auto of_top = [&](int index) { return above[index]; };
    auto of_middle = [&](int index) { return middle.keys[index]; };
    if constexpr (Depth == 2) {
      middle.template refine<Right>(of_top, top_count, values, is_sample, ranks);
      bottom.template refine<Right>(of_middle, middle.count(), values, is_sample, ranks);
    } else {
      bottom.template refine<Right>(of_top, top_count, values, is_sample, ranks);
    }
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane) {
      int& rank = ranks[lane];
      if (rank == 0 || rank == bottom.count()) {  // it may lie among the keys of no window
        const int end = rank ? length : head;
#pragma unroll 1
        for (rank += rank ? head : 0; rank < end && goes_past<Key<T>>(sequence[rank], values[lane], Right);) ++rank;
      } else {
        rank += head;
      }
    }
  }
};

}  // namespace kbench
