// searchsorted on a GPU. A search costs what its scattered loads cost, so with many values each block first builds
// an index in shared memory: of the whole sequence, or of samples of a long one.
//
// NVRTC compiles this, with no standard headers. cuda.py fills in the structs.
#include "cuda_buckets.cuh"
#include "cuda_samples.cuh"

namespace kbench {

constexpr int kMostThreads = 1024;

template <typename T>
struct Job {
  void* out;
  const T *sequence, *values;
  const int64_t* sorter;
  int64_t length, per_row, count;
  alignas(8) bool right;
  alignas(8) bool narrow_out;

  __device__ void store(int64_t index, int64_t position) const {
    if (narrow_out) {
      __stcs(static_cast<int*>(out) + index, position);
    } else {
      __stcs(static_cast<long long*>(out) + index, position);
    }
  }
};

template <typename T>
struct IndexedJob {
  Job<T> job;
  alignas(8) int words_per_thread;  // of the table of buckets
  T* scratch;                       // for samples
  alignas(8) int capacity;          // for keys in shared memory
  alignas(8) int keys_per_sample;   // at the bottom of two levels

  template <int Depth>
  __device__ Levels<T, Depth> levels() const {
    return {job.sequence, int(job.length), scratch, capacity, keys_per_sample};
  }
};

// Probes exactly where torch does, which decides the answer among NaNs.
template <typename Index, typename T>
__device__ Index bisect(const Job<T>& job, Index row, Key<T> value) {
  const Index start = row * Index(job.length);
  Index low = start, high = start + Index(job.length);
#pragma unroll 1
  while (low < high) {
    const Index middle = low + ((high - low) >> 1);
    const Key<T> key = job.sequence[job.sorter ? start + job.sorter[middle] : middle];
    const bool past = goes_past(key, value, job.right);
    low = past ? middle + 1 : low, high = past ? high : middle;
  }
  return low - start;
}

template <typename T, typename Index>
__global__ void __launch_bounds__(kMostThreads, 2) search_plainly(Job<T> job) {
  const Index index = Index{blockIdx.x} * blockDim.x + threadIdx.x;
  if (index >= job.count) return;
  const Index row = job.per_row == job.count ? 0 : index / Index(job.per_row);
  job.store(index, bisect(job, row, job.values[index]));
}

template <typename T, int Depth>
__global__ void sample(const __grid_constant__ IndexedJob<T> indexed) {
  const Levels<T, Depth> levels = indexed.template levels<Depth>();
  const int count = Depth == 2 ? levels.middle.count() : levels.top_count;
  for (int index = blockIdx.x * blockDim.x + threadIdx.x; index < count; index += gridDim.x * blockDim.x) {
    levels.take_sample(index);
  }
}

// The `count` values from `start` on, which are all of one row. A thread interleaves the searches of its Lanes.
template <typename T, bool Right, int Depth, int Lanes>
__device__ void search_in_row(const IndexedJob<T>& indexed, int64_t row, int64_t start, int count) {
  using K = Key<T>;
  const Job<T>& job = indexed.job;
  const int own = threadIdx.x / 32 * 32 * Lanes + threadIdx.x % 32, step = blockDim.x * Lanes;
  K next[Lanes];  // loaded a turn ahead, so that the search hides the wait
  auto load = [&](int from) {
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane) next[lane] = load_once(job.values + start + min(from + 32 * lane, count - 1));
  };
  load(own);

  extern __shared__ int64_t shared[];
  const T* sequence = job.sequence + row * job.length;
  const K lowest = sequence[0], highest = sequence[job.length - 1];
  const auto levels = indexed.template levels<Depth ? Depth : 1>();
  const SharedKeys<K, Right> top(shared, Depth ? levels.top : sequence, Depth ? levels.top_count : int(job.length),
                                 indexed.words_per_thread);
  if (lowest != lowest || highest != highest) {  // NaNs, where sorting leaves them
    for (int index = threadIdx.x; index < count; index += blockDim.x) {
      job.store(start + index, bisect(job, row, job.values[start + index]));
    }
    return;
  }

  for (int from = own; from < count; from += step) {
    K values[Lanes];
    int ranks[Lanes];
    for (int lane = 0; lane < Lanes; ++lane) values[lane] = next[lane];
    load(from + step);
    top.rank(values, ranks);
    if constexpr (Depth > 0) levels.template refine<Right>(top, values, ranks);
    const bool is_whole = from + 32 * (Lanes - 1) < count;
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane) {
      if (is_whole || from + 32 * lane < count) job.store(start + from + 32 * lane, ranks[lane]);
    }
  }
}

// Each block takes an equal stretch of the values.
template <typename T, bool Right, int Depth, int Lanes>
__global__ void __launch_bounds__(kMostThreads, 1) search_indexed(const __grid_constant__ IndexedJob<T> indexed) {
  const int64_t count = indexed.job.count, per_row = indexed.job.per_row, share = ((count - 1) / gridDim.x | 31) + 1;
  const int64_t end = min(count, (blockIdx.x + 1) * share);
  for (int64_t start = blockIdx.x * share, row = Depth ? 0 : start / per_row; start < end; start = ++row * per_row) {
    search_in_row<T, Right, Depth, Lanes>(indexed, row, start, min(end, (row + 1) * per_row) - start);
  }
}

}  // namespace kbench
