// A sequence that is too long for shared memory, below one or two levels of samples of it.
// A value's place between two samples says which 32 bytes of the level below are likely to settle its search.
#pragma once

#include "cuda_keys.cuh"

namespace kbench {

template <typename T>
constexpr int kWindow = sizeof(T) > 4 ? 4 : 8;  // keys that are loaded together

template <typename T>
struct alignas(sizeof(T) > 1 ? 16 : 8) Window {
  T keys[kWindow<T>];
};

__device__ int divide_up(int count, int size) { return (count + size - 1) / size; }

// Whole, aligned windows of keys. The level above has the last key of each `fan_out` windows.
template <typename T>
struct Level {
  T* keys;
  int windows, fan_out;

  __device__ int count() const { return windows * kWindow<T>; }
  __device__ int samples() const { return divide_up(windows, fan_out); }
  __device__ int sampled(int index) const { return min((index + 1) * fan_out, windows) * kWindow<T> - 1; }

  // From ranks among the samples to ranks among these keys. `sample(i)` reads one.
  template <bool Right, int Lanes, typename Samples>
  __device__ void refine(Samples sample, int samples, const Key<T> (&values)[Lanes], int (&ranks)[Lanes]) const {
    int low[Lanes], high[Lanes], at[Lanes];  // windows
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane) {
      const Key<T> before = sample(max(ranks[lane] - 1, 0)), after = sample(min(ranks[lane], samples - 1));
      const float share = __fdividef(distance(before, values[lane]), distance(before, after));
      low[lane] = min(ranks[lane] * fan_out, windows), high[lane] = min(low[lane] + fan_out, windows);
      at[lane] = min(low[lane] + int(__saturatef(share) * (high[lane] - low[lane])), high[lane] - 1);
      ranks[lane] = low[lane] * kWindow<T>;
    }
    // After a miss the neighbour is tried, and then the middle of what is left.
    bool is_open = true;
#pragma unroll 1
    for (bool is_first = true; is_open; is_first = false) {
      Window<T> loaded[Lanes];
#pragma unroll
      for (int lane = 0; lane < Lanes; ++lane) {
        if (low[lane] < high[lane]) loaded[lane] = reinterpret_cast<const Window<T>*>(keys)[at[lane]];
      }
      is_open = false;
#pragma unroll
      for (int lane = 0; lane < Lanes; ++lane) {
        if (low[lane] >= high[lane]) continue;
        int passed = 0;
        for (const T key : loaded[lane].keys) passed += goes_past<Key<T>>(key, values[lane], Right);
        ranks[lane] = at[lane] * kWindow<T> + passed;
        if (passed > 0) low[lane] = at[lane] + 1;
        if (passed < kWindow<T>) high[lane] = at[lane];
        at[lane] = !is_first ? low[lane] + high[lane] >> 1 : passed ? low[lane] : high[lane] - 1;
        is_open |= low[lane] < high[lane];
      }
    }
  }
};

// Laid out alike by the kernel that samples and the one that searches. Depth counts the levels below the top.
template <typename T, int Depth>
struct Levels {
  const T* sequence;
  int length, head;  // keys before the first whole window
  Level<T> bottom, middle;
  T* top;
  int top_count;

  __device__ Levels(const T* sequence, int length, T* scratch, int capacity, int keys_per_sample)
      : sequence(sequence), length(length), top(scratch) {
    head = -reinterpret_cast<unsigned long long>(sequence) % 32 / sizeof(T);
    bottom = {const_cast<T*>(sequence) + head, (length - head) / kWindow<T>, keys_per_sample / kWindow<T>};
    if (Depth == 2) middle = {scratch + capacity, divide_up(bottom.samples(), kWindow<T>)};
    Level<T>& upper = Depth == 2 ? middle : bottom;
    upper.fan_out = divide_up(upper.windows, capacity), top_count = upper.samples();
  }

  __device__ void take_sample(int index) const {
    auto of_bottom = [&](int index) { return bottom.keys[bottom.sampled(index)]; };
    if (index < top_count) top[index] = of_bottom(Depth == 2 ? middle.sampled(index) : index);
    if (Depth == 2 && index < middle.count()) middle.keys[index] = of_bottom(index);
  }

  // From ranks among `above`, the top's keys, to ranks in the sequence.
  template <bool Right, int Lanes, typename Top>
  __device__ void refine(const Top& above, const Key<T> (&values)[Lanes], int (&ranks)[Lanes]) const {
    auto of_top = [&](int index) { return above[index]; };
    if constexpr (Depth == 2) {
      middle.template refine<Right>(of_top, top_count, values, ranks);
      bottom.template refine<Right>([&](int index) { return middle.keys[index]; }, middle.count(), values, ranks);
    } else {
      bottom.template refine<Right>(of_top, top_count, values, ranks);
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
