// searchsorted on a GPU. A search costs what its scattered loads cost, so with many values it walks a tree instead:
// the top in shared memory, and below that one 32-byte load for every three halvings.
//
// NVRTC compiles this, with no headers. cuda.py fills in the structs.
namespace kbench {

using int64_t = long long;

constexpr int kMostThreads = 1024;
constexpr int kLanes = 4;  // searches that a thread interleaves
constexpr int kFanOut = 8;
constexpr int kMaxDepth = 8;

struct Half {
  unsigned short bits;

  __device__ operator float() const {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(bits));
    return wide;
  }
};

struct BFloat16 {
  unsigned short bits;

  __device__ operator float() const { return __uint_as_float(unsigned{bits} << 16); }
};

// What a T is compared as: an int or a float, unless it is wider.
template <typename T>
using Key = decltype(+T{});

template <typename T>
__device__ T load_once(const T* from) {
  return __ldcs(from);
}
__device__ Half load_once(const Half* from) { return {__ldcs(&from->bits)}; }
__device__ BFloat16 load_once(const BFloat16* from) { return {__ldcs(&from->bits)}; }

template <typename T>
struct alignas(sizeof(T) < 4 ? kFanOut / 2 * sizeof(T) : 16) HalfNode {
  T keys[kFanOut / 2];
};

template <typename T>
struct Job {
  void* out;
  const T *sequence, *values;
  const int64_t* sorter;
  T* room;  // for the levels of a tree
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

// Level 0 is the sequence. Each further one holds the last key of every whole node of the one before.
template <typename T>
struct TreeJob {
  Job<T> job;
  alignas(8) int blocks_per_row;
  alignas(8) int depth;
  int64_t starts[kMaxDepth];  // in `room`, from level 1 on

  __device__ T* above(int level) const { return job.room + starts[level]; }
  __device__ const T* keys(int level) const { return level ? above(level - 1) : job.sequence; }
};

template <typename K>
__device__ bool goes_past(K key, K value, bool right) {
  return right ? !(key > value) : !(key >= value);
}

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

template <typename T>
__global__ void sample(const __grid_constant__ TreeJob<T> tree) {
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= int(tree.job.length) / kFanOut) return;
  const T key = tree.job.sequence[index * kFanOut + kFanOut - 1];
  for (int level = 0; level < tree.depth; ++level, index /= kFanOut) {
    tree.above(level)[index] = key;
    if (index % kFanOut != kFanOut - 1) break;
  }
}

// Sorted keys as a binary tree in breadth-first order from slot 1, so that a warp's probes seldom share a bank.
template <typename K, bool Right>
struct SharedTree {
  K* slots;
  int height;  // of the levels that are full
  int leaves;  // on the level below those

  template <typename T>
  __device__ SharedTree(K* slots, const T* keys, int count) : slots(slots) {
    height = 31 - __clz(count), leaves = count + 1 - (1 << height);
#pragma unroll 8
    for (int rank = threadIdx.x; rank < count; rank += blockDim.x) {
      const int place = rank < 2 * leaves ? rank + 1 : 2 * (rank - leaves + 1);  // were the last level full
      slots[((2 << height) + place) >> __ffs(place)] = keys[rank];
    }
    __syncthreads();
  }

  __device__ void rank(const K (&values)[kLanes], int (&ranks)[kLanes]) const {
    // Slots are counted in bytes, which saves a fifth of the instructions.
    auto passes = [&](int slot, K value) {
      return goes_past(*reinterpret_cast<const K*>(reinterpret_cast<const char*>(slots) + slot), value, Right);
    };
    for (int& slot : ranks) slot = sizeof(K);
#pragma unroll 4
    for (int level = 0; level < height; ++level) {
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) {
        ranks[lane] = 2 * ranks[lane] + (passes(ranks[lane], values[lane]) ? sizeof(K) : 0);
      }
    }
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      const int gap = unsigned(ranks[lane]) / sizeof(K) - (1 << height);
      ranks[lane] = gap < leaves ? 2 * gap + passes(ranks[lane], values[lane]) : gap + leaves;
    }
  }
};

// From ranks among one level's keys to ranks among `keys`, the level below. Two neighbouring threads each load
// half of both their nodes, so that an instruction touches half as many cache lines.
template <bool Right, typename T>
__device__ void refine(const T* keys, int count, const Key<T> (&values)[kLanes], int (&ranks)[kLanes]) {
  const auto* halves = reinterpret_cast<const HalfNode<T>*>(keys);
  const int whole_nodes = count / kFanOut, odd = threadIdx.x & 1;
  auto swapped = [](auto value) { return __shfl_xor_sync(~0u, value, 1); };
  auto passed = [](const HalfNode<T>& half, Key<T> value) {
    int sum = 0;
    for (const T key : half.keys) sum += goes_past<Key<T>>(key, value, Right);
    return sum;
  };

  constexpr int kAtOnce = sizeof(T) > 4 ? kLanes / 2 : kLanes;  // more would spill
#pragma unroll
  for (int first = 0; first < kLanes; first += kAtOnce) {
    HalfNode<T> of_even[kAtOnce], of_odd[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int mine = min(ranks[first + i], whole_nodes - 1), theirs = swapped(mine);
      of_even[i] = halves[2 * (odd ? theirs : mine) + odd];
      of_odd[i] = halves[2 * (odd ? mine : theirs) + odd];
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const Key<T> mine = values[first + i], theirs = swapped(mine);
      const int for_even = passed(of_even[i], odd ? theirs : mine), for_odd = passed(of_odd[i], odd ? mine : theirs);
      const int within = (odd ? for_odd : for_even) + swapped(odd ? for_even : for_odd);
      int& rank = ranks[first + i];
      if (rank < whole_nodes) {
        rank = rank * kFanOut + within;
      } else {
#pragma unroll 1
        for (rank *= kFanOut; rank < count && goes_past<Key<T>>(keys[rank], mine, Right);) ++rank;
      }
    }
  }
}

// Each row's values are shared out among `blocks_per_row` blocks, which each build the row's tree.
template <typename T, bool Right>
__global__ void __launch_bounds__(kMostThreads, 1) search_tree(const __grid_constant__ TreeJob<T> tree) {
  using K = Key<T>;
  const Job<T>& job = tree.job;
  const int blocks_per_row = tree.blocks_per_row;
  extern __shared__ int64_t shared[];
  const int64_t row = blockIdx.x / blocks_per_row, start = row * job.per_row;
  const int length = job.length, count = job.per_row, threads = blockDim.x;
  const int first = blockIdx.x % blocks_per_row * threads * kLanes, step = blocks_per_row * threads * kLanes;

  K next[kLanes];  // loaded a turn ahead, so that the search hides the wait
  auto load = [&](int from) {
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      next[lane] = load_once(job.values + start + min(from + lane * threads + int(threadIdx.x), count - 1));
    }
  };
  load(first);

  const K lowest = job.sequence[row * length], highest = job.sequence[(row + 1) * length - 1];
  const SharedTree<K, Right> top(reinterpret_cast<K*>(shared), tree.keys(tree.depth) + row * length,
                                 length >> 3 * tree.depth);
  if (lowest != lowest || highest != highest) {  // NaNs, where sorting leaves them
    for (int index = blockIdx.x % blocks_per_row * threads + threadIdx.x; index < count; index += step / kLanes) {
      job.store(start + index, bisect(job, row, job.values[start + index]));
    }
    return;
  }

  for (int from = first; from < count; from += step) {
    K values[kLanes];
    int ranks[kLanes];
    for (int lane = 0; lane < kLanes; ++lane) values[lane] = next[lane];
    load(from + step);
    top.rank(values, ranks);
#pragma unroll 1
    for (int level = tree.depth - 1; level >= 0; --level) {
      refine<Right>(tree.keys(level), length >> 3 * level, values, ranks);
    }
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      if (const int index = from + lane * threads + threadIdx.x; index < count) job.store(start + index, ranks[lane]);
    }
  }
}

struct Sorter {
  int* is_outside;
  const unsigned long long* indices;
  int64_t count, length;
};

// One block looks for an index that is out of range.
__global__ void screen(Sorter sorter) {
  bool found = false;
#pragma unroll 4
  for (int i = threadIdx.x; i < sorter.count; i += blockDim.x) found |= sorter.indices[i] >= sorter.length;
  const int by_any = __syncthreads_or(found);
  if (threadIdx.x == 0) *sorter.is_outside = by_any;
}

}  // namespace kbench
