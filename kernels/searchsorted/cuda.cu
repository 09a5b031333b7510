// searchsorted on a GPU. A search costs what its scattered loads cost, so many values are searched through an index:
// in each block's shared memory if the sequence fits there, and otherwise in scratch memory.
//
// NVRTC compiles this, with no standard headers. cuda.py fills in the structs.
#include "cuda_bisect.cuh"
#include "cuda_buckets.cuh"
#include "cuda_cells.cuh"

namespace kbench {

constexpr int kMaxThreads = 1024;
constexpr int kSectorBytes = 32;
constexpr int kMaxPrefetchingBlocks = 32;  // a row that more blocks search is not prefetched
constexpr int kAheadBytes = 65536;  // how far ahead each block prefetches its values

template <typename T>
struct Job {
  void* out;
  const T *sequence, *values;
  const int64_t* sorter;
  int64_t length, per_row, count;
  alignas(8) bool right;
  alignas(8) bool narrow_out;

  // Stores each lane's rank at `index_of(lane)`.
  template <int Lanes, typename Index, typename Indices>
  __device__ void store(Indices index_of, const Index (&ranks)[Lanes]) const {
    auto store_to = [&](auto* typed) {
#pragma unroll
      for (int lane = 0; lane < Lanes; ++lane) __stcs(typed + index_of(lane), as_unsigned(ranks[lane]));
    };
    narrow_out ? store_to(static_cast<unsigned*>(out)) : store_to(static_cast<unsigned long long*>(out));
  }

  // Reads a key by its position among all rows. `start` is that of its row.
  template <bool HasSorter, typename Index>
  __device__ Key<T> key_at(Index start, Index position) const {
    return sequence[HasSorter ? start + Index(sorter[position]) : position];
  }
};

template <typename T>
struct PlainJob {
  Job<T> job;
  alignas(8) unsigned divisor;  // with the next two, a `plans.Divisor` of the values in a row, unless indices are wide
  alignas(8) unsigned multiplier;
  alignas(8) unsigned shift;

  __device__ int row_of(int index) const { return __umulhi(index, multiplier) + index >> shift; }
  __device__ int64_t row_of(int64_t index) const { return index / job.per_row; }
};

template <typename T>
struct BucketsJob {
  Job<T> job;
  alignas(8) unsigned rows;
  alignas(8) int words_per_thread;  // of the table of buckets
};

template <typename T>
struct CellsJob {
  Job<T> job;
  Header<T>* header;
  alignas(8) unsigned most_cells;
  alignas(8) int stride;

  __device__ Cells<T> cells(Cdf<T> cdf, const Knots& knots) const {
    return {job.sequence, int(job.length), stride, reinterpret_cast<Cell*>(header + 1), cdf, knots};
  }
};

// A binary search, in which a thread interleaves its Lanes values. Past the end, the last value is repeated.
template <typename T, typename Index, bool Right, bool HasSorter, int Lanes>
__global__ void __launch_bounds__(kMaxThreads) search_plainly(const __grid_constant__ PlainJob<T> given) {
  const Job<T>& job = given.job;
  const Index first = Index(blockIdx.x) * blockDim.x * Lanes, last = job.count - 1, length = job.length;
  auto index_of = [&](int lane) { return min(first + Index(lane * blockDim.x + threadIdx.x), last); };
  Index starts[Lanes], ranks[Lanes];
  Key<T> values[Lanes];
#pragma unroll
  for (int lane = 0; lane < Lanes; ++lane) {
    values[lane] = load_once(job.values + index_of(lane));
    ranks[lane] = starts[lane] = given.row_of(index_of(lane)) * length;
  }
  // Short rows are fetched whole, since each of the first probes would otherwise wait for DRAM in turn.
  // Prefetches of the same address queue up, so this does not pay if many blocks share a row, or if it is one sector.
  constexpr int kSector = kSectorBytes / sizeof(T);
  const Index from = given.row_of(first) * length;
  const Index keys = (given.row_of(min(first + Index(blockDim.x * Lanes - 1), last)) + 1) * length - from;
  const bool pays = length > kSector && job.per_row <= kMaxPrefetchingBlocks * blockDim.x * Lanes;
  if (pays && keys <= Index(blockDim.x * kSector) && Index(threadIdx.x * kSector) < keys) {
    asm volatile("prefetch.global.L1 [%0];" : : "l"(job.sequence + from + threadIdx.x * kSector));
  }
  auto key_at = [&](int lane, Index at) { return job.template key_at<HasSorter>(starts[lane], at); };
  bisect<Right>(key_at, length, values, ranks);
#pragma unroll
  for (int lane = 0; lane < Lanes; ++lane) ranks[lane] -= starts[lane];
  job.store(index_of, ranks);
}

template <typename T, typename Index, bool Right, bool HasSorter>
__global__ void search_by_warps(const __grid_constant__ PlainJob<T> given) {
  const Job<T>& job = given.job;
  const Index index = (blockIdx.x * blockDim.x + threadIdx.x) / 32, length = job.length;
  if (index >= job.count) return;
  const Index start = given.row_of(index) * length;
  auto key_at = [&](Index at) { return job.template key_at<HasSorter>(start, at); };
  const Index rank[] = {bisect_as_warp<Right>(key_at, Range<Index>{start, length}, Key<T>(job.values[index])) - start};
  if (threadIdx.x % 32 == 0) job.store([&](int) { return index; }, rank);
}

// A block's share of one row's values. A warp takes 32 * Lanes at a time, and a thread interleaves its Lanes.
// Where the row has fewer left, the warp repeats some.
template <typename T, int Lanes>
class Stretch {
 public:
  __device__ Stretch(const Job<T>& job, int64_t row, int first, int end)
      : job_(job), start_(row * job.per_row), first_(first), end_(end) {
    for (int ahead = threadIdx.x * kLine; ahead < kAhead; ahead += blockDim.x * kLine) prefetch(first + ahead);
  }

  // Stores what `rank(values, ranks)` finds for each value, which it gets as a V.
  // Prefetching beyond the first values pays if streaming them is the bottleneck, and not if scattered loads are.
  template <typename V, typename Rank>
  __device__ void search(Rank rank, bool prefetches = true) const {
    const int own = threadIdx.x % 32, last = job_.per_row - 32 * Lanes;
#pragma unroll 1
    for (int from = first_ + threadIdx.x / 32 * 32 * Lanes; from < end_; from += blockDim.x * Lanes) {
      const int64_t index = start_ + (min(from, last) + own);
      V values[Lanes];
      int ranks[Lanes] = {};
#pragma unroll
      for (int lane = 0; lane < Lanes; ++lane) values[lane] = load_once(job_.values + index + 32 * lane);
      if (prefetches && own * kLine < 32 * Lanes) prefetch(from + kAhead + own * kLine);
      rank(values, ranks);
      job_.store([&](int lane) { return index + 32 * lane; }, ranks);
      __syncwarp();
    }
  }

  template <bool Right, typename Stored>
  __device__ void bisect_in(const Stored* keys) const {
    auto key_at = [&](int, int at) { return Key<T>(keys[at]); };
    search<Key<T>>([&](const auto& values, auto& ranks) { bisect<Right>(key_at, int(job_.length), values, ranks); });
  }

 private:
  static constexpr int kLine = 128 / sizeof(T), kAhead = kAheadBytes / sizeof(T);

  __device__ void prefetch(int index) const {
    if (index < end_) asm volatile("prefetch.global.L2 [%0];" : : "l"(job_.values + start_ + index));
  }

  const Job<T>& job_;
  int64_t start_;
  int first_, end_;
};

// Calls `search(row, stretch)` for a block's equal share of the values, which may lie in several rows.
// Shares are counted in turns: the 32 * Lanes values that a warp takes at once.
template <int Lanes, typename T, typename Search>
__device__ void for_each_stretch(const Job<T>& job, unsigned rows, Search search) {
  constexpr int kTurn = 32 * Lanes;
  const int per_row = job.per_row;
  const unsigned in_row = (per_row - 1) / kTurn + 1, turns = rows * in_row, share = (turns - 1) / gridDim.x + 1;
  const unsigned end = min(turns, (blockIdx.x + 1) * share);
  for (unsigned turn = blockIdx.x * share, row = turn / in_row; turn < end; turn = ++row * in_row) {
    const unsigned before = row * in_row, stop = min(end - before, in_row) * kTurn;
    search(row, Stretch<T, Lanes>(job, row, (turn - before) * kTurn, min(stop, per_row)));
  }
}

template <typename T, bool Right, int Lanes>
__global__ void __launch_bounds__(kMaxThreads, 1) search_buckets(const __grid_constant__ BucketsJob<T> given) {
  extern __shared__ int64_t shared[];
  const int length = given.job.length;
  for_each_stretch<Lanes>(given.job, given.rows, [&](int64_t row, const Stretch<T, Lanes>& stretch) {
    const T* keys = given.job.sequence + row * length;
    const Buckets<Key<T>> buckets(keys, length, 2 * given.words_per_thread * blockDim.x - 1);
    const SharedKeys<Key<T>, Right> index(shared, buckets, keys, length, given.words_per_thread);
    if (!index.is_sorted()) return stretch.template bisect_in<Right>(index.keys());
    stretch.template search<Key<T>>([&](const auto& values, auto& ranks) { index.rank(values, ranks); });
  });
}

// Every block fits the same CDF, which is quicker than a launch of its own.
template <typename T>
__global__ void __launch_bounds__(kSegments) fill_cells(const __grid_constant__ CellsJob<T> given) {
  extern __shared__ int64_t shared[];
  auto& knots = *reinterpret_cast<Knots*>(shared);
  auto* of_warps = reinterpret_cast<int(*)[Cells<T>::kCodes]>(&knots + 1);
  Cells<T> cells = given.cells({}, knots);
  const int warp = threadIdx.x / 32, warps = gridDim.x * (kSegments / 32), chunks = cells.chunks();
  // The chunks at the two ends start first, since the sparse keys of a tail leave them the most cells to fill.
  auto chunk_at = [&](int turn) { return turn % 2 ? chunks - 1 - turn / 2 : turn / 2; };
  int turn = warp * gridDim.x + blockIdx.x;
  if (turn < chunks) cells.prefetch(chunk_at(turn));
  cells.cdf = Cdf<T>::fit(given.job.sequence, given.job.length, given.most_cells, knots, of_warps);
  if (blockIdx.x == 0) given.header->cdf = cells.cdf, Cdf<T>::copy(knots, given.header->knots);
  for (; turn < chunks; turn += warps) {
    if (turn + warps < chunks && !cells.cdf.has_runs) cells.prefetch(chunk_at(turn + warps));
    cells.fill(chunk_at(turn), given.job.right, of_warps[warp]);
  }
}

template <typename T, bool Right, int Lanes>
__global__ void __launch_bounds__(kMaxThreads, 1) search_cells(const __grid_constant__ CellsJob<T> given) {
  extern __shared__ int64_t shared[];
  auto& knots = *reinterpret_cast<Knots*>(shared);
  const Job<T>& job = given.job;
  for_each_stretch<Lanes>(job, 1, [&](int64_t, const Stretch<T, Lanes>& stretch) {
    const Key<T> first = job.sequence[0], last = job.sequence[job.length - 1];
    const Cells<T> cells = given.cells(given.header->cdf, knots);
    cells.cdf.copy(given.header->knots, knots);
    __syncthreads();
    // A sort puts NaNs at an end.
    if (first != first || last != last) return stretch.template bisect_in<Right>(job.sequence);
    auto rank = [&](const auto& values, auto& ranks) { cells.template rank<Right>(values, first, last, ranks); };
    // Runs of equal keys use few cells, which stay in L1, so then streaming is the bottleneck.
    stretch.template search<T>(rank, cells.cdf.has_runs);
  });
}

}  // namespace kbench
