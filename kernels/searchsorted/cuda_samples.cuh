// A sequence that is too long for shared memory, below one or two levels of samples of it.
// A value's place between two samples says which 32 bytes of the level below are likely to settle its search.
#pragma once

#include "cuda_keys.cuh"

namespace kbench {

template <typename T>
constexpr int kWindow = sizeof(T) > 4 ? 4 : 8;  // keys that are loaded together

template <typename T>
struct alignas(kWindow<T> / 2 * sizeof(T)) HalfWindow {
  T keys[kWindow<T> / 2];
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

  // From ranks among the samples to ranks among these keys, for the lanes that are not settled. `sample(i)` reads one.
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
      ranks[lane] = is_settled[lane] ? ranks[lane] : low[lane] * kWindow<T>, is_open |= !is_settled[lane];
    }
    // After a miss the neighbour is tried, and then the middle of what is left.
    // Every other thread loads its second half first, so that a load is spread over all the cache's banks.
    const auto *one = reinterpret_cast<const HalfWindow<T>*>(keys) + threadIdx.x % 2,
               *other = one + 1 - threadIdx.x % 2 * 2;
    HalfWindow<T> loaded[Lanes][2] = {};
#pragma unroll 1
    for (bool is_first = true; is_open; is_first = false) {
#pragma unroll
      for (int lane = 0; lane < Lanes; ++lane) {
        if (low[lane] < high[lane]) loaded[lane][0] = one[2 * at[lane]];
        if (low[lane] < high[lane]) loaded[lane][1] = other[2 * at[lane]];
      }
      is_open = false;
#pragma unroll
      for (int lane = 0; lane < Lanes; ++lane) {
        float sum = 0;  // which takes a third fewer instructions than an int
        for (const HalfWindow<T>& half : loaded[lane]) {
          for (const T key : half.keys) sum += goes_past<Key<T>>(key, values[lane], Right) ? 1.0f : 0.0f;
        }
        const int passed = sum;
        const bool was_open = low[lane] < high[lane];
        ranks[lane] = was_open ? at[lane] * kWindow<T> + passed : ranks[lane];
        low[lane] = was_open & (passed > 0) ? at[lane] + 1 : low[lane];
        high[lane] = was_open & (passed < kWindow<T>) ? at[lane] : high[lane];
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
  int* exact;  // the rank of each of the top's keys, which spares the search for a key that is there many times
  int top_count;

  __device__ Levels(const T* sequence, int length, T* scratch, int capacity, int keys_per_sample)
      : sequence(sequence), length(length), top(scratch + 4 * capacity), exact(reinterpret_cast<int*>(scratch)) {
    head = -reinterpret_cast<unsigned long long>(sequence) % 32 / sizeof(T);
    bottom = {const_cast<T*>(sequence) + head, (length - head) / kWindow<T>, keys_per_sample / kWindow<T>};
    if (Depth == 2) middle = {top + capacity, divide_up(bottom.samples(), kWindow<T>)};
    Level<T>& upper = Depth == 2 ? middle : bottom;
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

  // From ranks among `above`, the top's keys, to ranks in the sequence.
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
