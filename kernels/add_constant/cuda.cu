// out = src + CONSTANT. The arithmetic is unsigned, so that it wraps.
#include <cuda_runtime.h>

#include <string>

#include "loop.h"

namespace kbench {
namespace {

constexpr int kThreads = 256;
constexpr int64_t kVectorsFrom = 1 << 20;
constexpr int64_t kMaxBlocks = INT32_MAX;
constexpr int kMaxRank = 40;  // collapsed dimensions have two elements or more

struct Strided {
  int rank;
  int64_t sizes[kMaxRank], out[kMaxRank], src[kMaxRank];
};

__device__ int64_t thread_index() { return blockIdx.x * int64_t{kThreads} + threadIdx.x; }

// `out` may be `src`, so nothing here is __restrict__.
template <uint32_t Constant>
__global__ void add_vectors(uint32_t* out, const uint32_t* src, int64_t count) {
  const int64_t index = thread_index(), vectors = count / 4;
  if (index < vectors) {
    const uint4 v = reinterpret_cast<const uint4*>(src)[index];
    reinterpret_cast<uint4*>(out)[index] = {v.x + Constant, v.y + Constant, v.z + Constant, v.w + Constant};
  }
  if (const int64_t tail = 4 * vectors + index; tail < count) out[tail] = src[tail] + Constant;
}

// Each thread loads four elements before it stores any, which keeps as many bytes in flight as a vector does.
template <uint32_t Constant>
__global__ void add_scalars(uint32_t* out, const uint32_t* src, int64_t count) {
  const int64_t first = blockIdx.x * int64_t{4 * kThreads} + threadIdx.x;
  uint32_t values[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) values[i] = first + i * kThreads < count ? src[first + i * kThreads] : 0;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (first + i * kThreads < count) out[first + i * kThreads] = values[i] + Constant;
  }
}

// Likewise. A division takes several times as long with an Index of 64 bits.
template <uint32_t Constant, typename Index>
__global__ void add_strided(uint32_t* out, const uint32_t* src, int64_t count, const __grid_constant__ Strided loop) {
  const int64_t first = blockIdx.x * int64_t{4 * kThreads} + threadIdx.x;
  uint32_t values[4], *targets[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    Index index = min(first + i * kThreads, count - 1);
    int64_t written = 0, read = 0;
#pragma unroll 1
    for (int dim = 0; dim < loop.rank - 1; ++dim) {
      const Index rest = index / Index(loop.sizes[dim]), within = index - rest * Index(loop.sizes[dim]);
      written += within * loop.out[dim], read += within * loop.src[dim], index = rest;
    }
    targets[i] = out + written + index * loop.out[loop.rank - 1];
    values[i] = src[read + index * loop.src[loop.rank - 1]];
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (first + i * kThreads < count) *targets[i] = values[i] + Constant;
  }
}

unsigned blocks_for(int64_t count, int per_thread) {
  const int64_t blocks = (count - 1) / (per_thread * kThreads) + 1;
  require(blocks <= kMaxBlocks, "too many elements for one launch");
  return blocks;
}

void add_constant(Argument out_tensor, Argument src_tensor, Argument packed_loop, Argument stream_handle) {
  const Tensor written = out_tensor.tensor(kDLCUDA), read = src_tensor.tensor(kDLCUDA);
  require(same_dtype(written.dtype, {kDLInt, 32, 1}) && same_dtype(read.dtype, written.dtype), "expected int32");
  const Loop loop(packed_loop.integers(), 2);
  require(loop.rank <= kMaxRank, "too many dimensions");

  Strided strided{loop.sizes[loop.rank - 1] == 1 ? loop.rank - 1 : loop.rank};
  std::copy_n(loop.sizes, loop.rank, strided.sizes);
  std::copy_n(loop.strides(0, written.last), loop.rank, strided.out);
  std::copy_n(loop.strides(1, read.last), loop.rank, strided.src);
  int64_t count = 1;
  for (int dim = 0; dim < loop.rank; ++dim) count *= loop.sizes[dim];

  auto* out = reinterpret_cast<uint32_t*>(written.data);
  auto* src = reinterpret_cast<const uint32_t*>(read.data);
  auto stream = reinterpret_cast<cudaStream_t>(stream_handle.integer());
  const bool aligned = (reinterpret_cast<uintptr_t>(out) | reinterpret_cast<uintptr_t>(src)) % sizeof(uint4) == 0;
  if (strided.rank > 1 || strided.out[0] != 1 || strided.src[0] != 1) {
    const auto kernel = count <= UINT32_MAX ? add_strided<CONSTANT, uint32_t> : add_strided<CONSTANT, uint64_t>;
    kernel<<<blocks_for(count, 4), kThreads, 0, stream>>>(out, src, count, strided);
  } else if (aligned && count >= kVectorsFrom) {
    add_vectors<CONSTANT><<<blocks_for(count, 4), kThreads, 0, stream>>>(out, src, count);
  } else {
    add_scalars<CONSTANT><<<blocks_for(count, 4), kThreads, 0, stream>>>(out, src, count);
  }
  if (const cudaError_t error = cudaGetLastError()) {
    throw std::runtime_error(std::string("add_constant failed to launch: ") + cudaGetErrorString(error));
  }
}

}  // namespace
}  // namespace kbench

KBENCH_EXPORT(kbench::add_constant)
