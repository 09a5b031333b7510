// searchsorted on a GPU. A search costs what its scattered loads cost, so with many values each block first builds
// an index in shared memory: of the whole sequence, or of samples of a long one. Past what shared memory holds, each
// value costs at least one scattered read of L2.
//
// NVRTC compiles this, with no standard headers. cuda.py fills in the structs.
#include "cuda_buckets.cuh"
#include "cuda_samples.cuh"

namespace kbench {

constexpr int kMaxThreads = 1024;
constexpr int kAheadBytes = 65536;  // how far ahead each block prefetches its values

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
  alignas(8) unsigned rows;
  alignas(8) int words_per_thread;  // of the table of buckets
  T* scratch;                       // for samples
  alignas(8) int capacity;          // for keys in shared memory
  alignas(8) int keys_per_sample;   // at the bottom of two levels

  template <int Depth>
  __device__ Levels<T, Depth> levels() const {
    return {job.sequence, int(job.length), scratch, capacity, keys_per_sample};
  }
};

// A binary search that probes exactly where torch does, which decides the answer among NaNs.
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
__global__ void __launch_bounds__(kMaxThreads, 2) search_plainly(Job<T> job) {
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
    levels.take_sample(index, indexed.job.right);
  }
}

template <int Lanes, typename Position>
__device__ void store_lanes(Position* out, const int (&ranks)[Lanes]) {
#pragma unroll
  for (int lane = 0; lane < Lanes; ++lane) __stcs(out + 32 * lane, ranks[lane]);
}

// Searches a row's values from `first` to `end`. A warp takes 32 * Lanes at a time, and a thread interleaves its Lanes.
// Where the row has fewer left, the warp repeats some.
template <typename T, bool Right, int Depth, int Lanes>
__device__ void search_in_row(const IndexedJob<T>& indexed, int64_t row, int first, int end) {
  using K = Key<T>;
  constexpr int kLine = 128 / sizeof(T), kAhead = kAheadBytes / sizeof(T);
  const Job<T>& job = indexed.job;
  const T *sequence = job.sequence + row * job.length, *sought = job.values + row * job.per_row;
  auto prefetch = [&](int index) {
    if (index < end) asm volatile("prefetch.global.L2 [%0];" : : "l"(sought + index));
  };

  extern __shared__ int64_t shared[];
  const K lowest = sequence[0], highest = sequence[job.length - 1];
  const auto levels = indexed.template levels<Depth ? Depth : 1>();
  const T* keys = Depth ? levels.top : sequence;
  const int count = Depth ? levels.top_count : job.length;
  const Buckets<K> buckets(keys, count, 2 * indexed.words_per_thread * blockDim.x - 1);
  for (int ahead = threadIdx.x * kLine; ahead < kAhead; ahead += blockDim.x * kLine) prefetch(first + ahead);
  const SharedKeys<K, Right> top(shared, buckets, keys, count, indexed.words_per_thread);
  if (Depth && (lowest != lowest || highest != highest)) {  // NaNs, where sorting leaves them; samples would miss them
    for (int index = first + threadIdx.x; index < end; index += blockDim.x) {
      job.store(row * job.per_row + index, bisect(job, row, sought[index]));
    }
    return;
  }

  const int own = threadIdx.x % 32, last = job.per_row - 32 * Lanes;
#pragma unroll 1
  for (int from = first + threadIdx.x / 32 * 32 * Lanes; from < end; from += blockDim.x * Lanes) {
    const int index = min(from, last) + own;
    K values[Lanes];
    int ranks[Lanes];
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane) values[lane] = load_once(sought + index + 32 * lane);
    if (own * kLine < 32 * Lanes) prefetch(from + kAhead + own * kLine);
    top.rank(values, ranks);
    if constexpr (Depth > 0) levels.template refine<Right>(top, values, ranks);
    if (job.narrow_out) {
      store_lanes(static_cast<int*>(job.out) + row * job.per_row + index, ranks);
    } else {
      store_lanes(static_cast<int64_t*>(job.out) + row * job.per_row + index, ranks);
    }
    __syncwarp();
  }
}

// Each block takes an equal stretch of the warps' turns, which may lie in several rows.
template <typename T, bool Right, int Depth, int Lanes>
__global__ void __launch_bounds__(kMaxThreads, 1) search_indexed(const __grid_constant__ IndexedJob<T> indexed) {
  constexpr int kTurn = 32 * Lanes;
  const int per_row = indexed.job.per_row;
  const unsigned in_row = divide_up(per_row, kTurn), turns = indexed.rows * in_row, share = (turns - 1) / gridDim.x + 1;
  const unsigned end = min(turns, (blockIdx.x + 1) * share);
  for (unsigned turn = blockIdx.x * share, row = turn / in_row; turn < end; turn = ++row * in_row) {
    const unsigned before = row * in_row, stop = min(end - before, in_row) * kTurn;
    search_in_row<T, Right, Depth, Lanes>(indexed, row, (turn - before) * kTurn, min(stop, per_row));
  }
}

}  // namespace kbench
