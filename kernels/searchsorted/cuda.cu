// searchsorted on a GPU. A search costs what its scattered loads cost, so with many values it walks a tree instead:
// the top in shared memory, and below that one 32-byte load for every three halvings.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <string>

#include "search.h"

namespace kbench {
namespace {

constexpr int kMostThreads = 1024;
constexpr int kLanes = 4;  // searches that a thread interleaves
constexpr int kFanOut = 8;
constexpr int kMaxDepth = 8;

// What a T is compared as.
template <typename T>
using Key = std::conditional_t<sizeof(T) >= 4, T, std::conditional_t<std::is_integral_v<T>, int, float>>;

template <typename T>
struct alignas(std::min<size_t>(16, kFanOut / 2 * sizeof(T))) HalfNode {
  T keys[kFanOut / 2];
};

template <typename T>
struct Job {
  void* out;
  const T *sequence, *values;
  const int64_t* sorter;
  int64_t length, per_row, count;
  bool right, narrow_out;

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
struct Levels {
  int depth;
  T* keys[kMaxDepth + 1];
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
__global__ void sample(const __grid_constant__ Levels<T> levels, int count) {
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= count) return;
  const T key = levels.keys[0][index * kFanOut + kFanOut - 1];
  for (int level = 1; level <= levels.depth; ++level, index /= kFanOut) {
    levels.keys[level][index] = key;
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
__global__ void __launch_bounds__(kMostThreads, 1)
    search_tree(Job<T> job, const __grid_constant__ Levels<T> levels, int blocks_per_row) {
  using K = Key<T>;
  extern __shared__ int64_t shared[];
  const int64_t row = blockIdx.x / blocks_per_row, start = row * job.per_row;
  const int length = job.length, count = job.per_row, threads = blockDim.x;
  const int first = blockIdx.x % blocks_per_row * threads * kLanes, step = blocks_per_row * threads * kLanes;

  K next[kLanes];  // loaded a turn ahead, so that the search hides the wait
  auto load = [&](int from) {
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      next[lane] = __ldcs(job.values + start + min(from + lane * threads + int(threadIdx.x), count - 1));
    }
  };
  load(first);

  const K lowest = job.sequence[row * length], highest = job.sequence[(row + 1) * length - 1];
  const SharedTree<K, Right> top(reinterpret_cast<K*>(shared), levels.keys[levels.depth] + row * length,
                                 length >> 3 * levels.depth);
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
    for (int level = levels.depth - 1; level >= 0; --level) {
      refine<Right>(levels.keys[level], length >> 3 * level, values, ranks);
    }
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      if (const int index = from + lane * threads + threadIdx.x; index < count) job.store(start + index, ranks[lane]);
    }
  }
}

void check(cudaError_t error) {
  if (error) throw std::runtime_error(std::string("searchsorted failed to launch: ") + cudaGetErrorString(error));
}

unsigned blocks_for(int64_t count, int threads) {
  require(count / threads < INT32_MAX, "too many elements for one launch");
  return (count - 1) / threads + 1;
}

// As cuda.py packs it.
struct TreePlan {
  int64_t depth, blocks_per_row, threads, shared_limit;
};

template <typename T>
void launch_tree(const Job<T>& job, const TreePlan& plan, Argument scratch, cudaStream_t stream) {
  require(!job.sorter && std::max(job.length, job.per_row) <= 1 << 30, "a tree is indexed in 32 bits, with no sorter");
  require(plan.depth >= 0 && plan.depth <= kMaxDepth && job.length >> 3 * plan.depth > 0, "the tree is too deep");
  Levels<T> levels{static_cast<int>(plan.depth), {const_cast<T*>(job.sequence)}};
  if (plan.depth) {
    const Tensor room = scratch.tensor(kDLCUDA);
    require(job.per_row == job.count && reinterpret_cast<uintptr_t>(job.sequence) % 16 == 0,
            "levels need one aligned sequence");
    int64_t used = 0;
    for (int level = 1; level <= plan.depth; ++level) {
      levels.keys[level] = reinterpret_cast<T*>(room.data) + used;
      used += ((job.length >> 3 * level) / kFanOut + 1) * kFanOut;
    }
    require(room.contiguous && room.dtype.bits == 8 * sizeof(T) && used <= room.numel, "the levels do not fit");
    sample<<<blocks_for(job.length / kFanOut, 256), 256, 0, stream>>>(levels, job.length / kFanOut);
  }
  const auto kernel = job.right ? search_tree<T, true> : search_tree<T, false>;
  const int64_t bytes = ((job.length >> 3 * plan.depth) + 1) * sizeof(Key<T>);
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, plan.shared_limit));
  kernel<<<job.count / job.per_row * plan.blocks_per_row, plan.threads, bytes, stream>>>(job, levels,
                                                                                         plan.blocks_per_row);
}

template <typename Visit>
void with_element_type(DLDataType dtype, Visit visit) {
  auto is = [&](DLDataTypeCode code, uint8_t bits) { return same_dtype(dtype, {uint8_t(code), bits, 1}); };
  if (is(kDLFloat, 32)) return visit(float{});
  if (is(kDLFloat, 64)) return visit(double{});
  if (is(kDLFloat, 16)) return visit(__half{});
  if (is(kDLBfloat, 16)) return visit(__nv_bfloat16{});
  if (is(kDLUInt, 8)) return visit(uint8_t{});
  if (is(kDLInt, 8)) return visit(int8_t{});
  if (is(kDLInt, 16)) return visit(int16_t{});
  if (is(kDLInt, 32)) return visit(int32_t{});
  if (is(kDLInt, 64)) return visit(int64_t{});
  throw std::invalid_argument("unsupported dtype");
}

void searchsorted(Argument out, Argument sequence, Argument values, Argument sorter, Argument length, Argument right,
                  Argument tree, Argument scratch, Argument stream_handle) {
  const Search search(out, sequence, values, sorter, length, right, kDLCUDA);
  const auto stream = reinterpret_cast<cudaStream_t>(stream_handle.integer());
  with_element_type(search.values.dtype, [&](auto element) {
    using T = decltype(element);
    const Job<T> job{search.out.data, reinterpret_cast<const T*>(search.sequence.data),
                     reinterpret_cast<const T*>(search.values.data), search.sorter, search.length, search.per_row,
                     search.values.numel, search.right, search.out.dtype.bits == 32};
    if (tree.is_none()) {
      // Few values are spread over the chip. Of many, those of one row stay together and share a cache.
      const int threads = job.count < 1 << 17 ? 128 : std::clamp<int64_t>(job.per_row / 32 * 32, 256, kMostThreads);
      const bool wide = std::max(job.count, search.sequence.numel) > INT32_MAX;
      const auto kernel = wide ? search_plainly<T, uint64_t> : search_plainly<T, uint32_t>;
      kernel<<<blocks_for(job.count, threads), threads, 0, stream>>>(job);
    } else {
      const auto plan = tree.integers();
      require(plan.size() == 4, "malformed plan");
      launch_tree(job, {plan[0], plan[1], plan[2], plan[3]}, scratch, stream);
    }
  });
  check(cudaGetLastError());
}

}  // namespace
}  // namespace kbench

KBENCH_EXPORT(kbench::searchsorted)
