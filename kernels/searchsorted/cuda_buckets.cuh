// Sorted keys in shared memory, behind a table of buckets. A search is left with the few keys of its value's bucket.
// That needs sorted keys, which are checked as they are copied.
#pragma once

#include "cuda_keys.cuh"

namespace kbench {

// Maps a value to its bucket. The map is monotonic, so it affects only the speed of a search and never its result.
template <typename K>
class Buckets {
 public:
  // Spaces the buckets evenly over the keys without outliers, or logarithmically if positive keys have a long tail.
  template <typename T>
  __device__ Buckets(const T* keys, int count, int buckets) : last_(buckets - 1) {
    const K lowest = keys[0], low = keys[count / 64], median = keys[count / 2];
    const K high = keys[count - 1 - count / 64], highest = keys[count - 1];
    is_logarithmic_ = low > 0 && 5 * distance(low, median) < distance(low, high);
    origin_ = is_logarithmic_ || !isfinite(double(median)) ? 0 : median;
    const float margin = 0.3f * (place(high) - place(low));
    const float from = fmaxf(place(lowest), place(low) - margin), to = fminf(place(highest), place(high) + margin);
    scale_ = buckets / (to - from), offset_ = -from * scale_;
    if (!(scale_ > 0 && isfinite(scale_) && isfinite(offset_))) scale_ = 1, offset_ = 0.5f * buckets;
  }

  // Returns a value's bucket. A NaN gets the last.
  __device__ int of(K value) const { return fmaxf(fminf(fmaf(place(value), scale_, offset_), last_), 0); }

 private:
  __device__ float place(K value) const {
    const float linear = distance(origin_, value);
    return is_logarithmic_ && linear > 0 ? __float_as_int(linear) : linear;
  }

  K origin_;
  float scale_, offset_, last_;
  bool is_logarithmic_;
};

template <typename K, bool Right>
class SharedKeys {
 public:
  // Each thread has an odd number of the table's words, so that neighbours do not share a bank.
  template <typename T>
  __device__ SharedKeys(void* shared, Buckets<K> buckets, const T* sorted, int count, int words_per_thread)
      : buckets_(buckets) {
    auto* of_warps = static_cast<unsigned*>(shared);
    unsigned *table = of_warps + 32, *own = table + threadIdx.x * words_per_thread;
    starts_ = reinterpret_cast<unsigned short*>(table);
    keys_ = reinterpret_cast<K*>(table + blockDim.x * words_per_thread);

    __syncthreads();  // until now, the memory held another sequence
    for (int word = 0; word < words_per_thread; ++word) own[word] = 0;
    __syncthreads();
    is_sorted_ = __syncthreads_and(copy_and_mark_ends(sorted, count));

    // An empty bucket ends where the one before it does.
    unsigned end = 0;
    for (int word = 0; word < words_per_thread; ++word) end = max(end, max(own[word] & 0xFFFF, own[word] >> 16));
    end = most_before(end, of_warps);
    for (int word = 0; word < words_per_thread; ++word) {
      const unsigned first = max(end, own[word] & 0xFFFF);
      end = max(first, own[word] >> 16);
      own[word] = end << 16 | first;
    }
    __syncthreads();
  }

  __device__ bool is_sorted() const { return is_sorted_; }
  __device__ const K* keys() const { return keys_; }

  // Counts the keys before each value. No branch depends on the lane, or the lanes' loads would not overlap.
  template <int Lanes>
  __device__ void rank(const K (&values)[Lanes], int (&ranks)[Lanes]) const {
    constexpr int kSize = sizeof(K);
    const int first = __cvta_generic_to_shared(keys_);
    int low[Lanes], high[Lanes], most = 0;  // addresses, which saves a fifth of the instructions
    auto passes = [&](int lane, int address, bool is_asked) {
      const K key = is_asked ? *static_cast<const K*>(__cvta_shared_to_generic(address)) : K{};
      return is_asked & goes_past(key, values[lane], Right);
    };
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane) {
      const unsigned short* bounds = starts_ + buckets_.of(values[lane]);
      low[lane] = first + bounds[0] * kSize, high[lane] = first + bounds[1] * kSize;
      most = max(most, high[lane] - low[lane]);
    }
    if (__any_sync(~0u, most >= kCrowded * kSize)) {  // probably one key that is repeated many times
      most = 0;
#pragma unroll
      for (int lane = 0; lane < Lanes; ++lane) {
        const bool has_keys = low[lane] < high[lane];
        const bool some = passes(lane, low[lane], has_keys), all = passes(lane, high[lane] - kSize, has_keys);
        high[lane] = some ? high[lane] : low[lane], low[lane] = all ? high[lane] : low[lane];
        most = max(most, high[lane] - low[lane]);
      }
    }
#pragma unroll 1
    for (most /= kSize; most > 0; most >>= 1) {
#pragma unroll
      for (int lane = 0; lane < Lanes; ++lane) {
        const int next = low[lane] + (most + 1 >> 1) * kSize;
        low[lane] = passes(lane, next - kSize, next <= high[lane]) ? next : low[lane];
      }
    }
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane) ranks[lane] = unsigned(low[lane] - first) / kSize;
  }

 private:
  static constexpr int kCrowded = 32, kInFlight = 9;

  // A bucket's last key marks its end. A warp's last thread only tells its neighbour the next key and its bucket.
  // Returns whether this thread's keys are in order, which a NaN never is.
  template <typename T>
  __device__ bool copy_and_mark_ends(const T* sorted, int count) {
    const int lane = threadIdx.x % 32;
    bool is_in_order = true;
    for (int first = threadIdx.x / 32 * 31 * kInFlight; first < count; first += blockDim.x / 32 * 31 * kInFlight) {
      K loaded[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) loaded[i] = sorted[min(first + 31 * i + lane, count - 1)];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const int rank = first + 31 * i + lane, own = buckets_.of(loaded[i]), next = __shfl_down_sync(~0u, own, 1);
        const bool is_own = (lane < 31) & (rank < count);
        is_in_order &= loaded[i] <= __shfl_down_sync(~0u, loaded[i], 1);
        if (is_own) keys_[rank] = loaded[i];
        if (is_own & ((own != next) | (rank == count - 1))) starts_[own + 1] = rank + 1;
      }
    }
    return is_in_order;
  }

  // An exclusive prefix maximum: returns the greatest value among the threads before this one.
  __device__ static unsigned most_before(unsigned value, unsigned* of_warps) {
    auto most_so_far = [](unsigned most) {
      for (int back = 1; back < 32; back *= 2) most = max(most, __shfl_up_sync(~0u, most, back));
      return most;
    };
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const unsigned within = most_so_far(value), before = __shfl_up_sync(~0u, within, 1);
    if (lane == 31) of_warps[warp] = within;
    __syncthreads();
    return max(lane ? before : 0, __shfl_sync(~0u, most_so_far(lane < warp ? of_warps[lane] : 0), 31));
  }

  Buckets<K> buckets_;
  bool is_sorted_;
  unsigned short* starts_;  // of each bucket, and then the number of keys
  K* keys_;
};

}  // namespace kbench
