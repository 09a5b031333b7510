// out = src + CONSTANT. The arithmetic is unsigned, so that it wraps.
// NVRTC compiles this, with no headers. cuda.py fills in the structs.
namespace kbench {

using int64_t = long long;
using uint32_t = unsigned;

constexpr int kThreads = 256;
constexpr int kMaxRank = 40;  // collapsed dimensions have two elements or more

// `out` may be `src`, so nothing here is __restrict__.
struct Dense {
  uint32_t* out;
  const uint32_t* src;
  int64_t count;
};

struct Strided {
  Dense dense;
  alignas(8) int rank;
  int64_t sizes[kMaxRank], out[kMaxRank], src[kMaxRank];
};

template <uint32_t Constant>
__global__ void add_vectors(Dense job) {
  const auto [out, src, count] = job;
  const int64_t index = blockIdx.x * int64_t{kThreads} + threadIdx.x, vectors = count / 4;
  if (index < vectors) {
    const uint4 v = reinterpret_cast<const uint4*>(src)[index];
    reinterpret_cast<uint4*>(out)[index] = {v.x + Constant, v.y + Constant, v.z + Constant, v.w + Constant};
  }
  if (const int64_t tail = 4 * vectors + index; tail < count) out[tail] = src[tail] + Constant;
}

// Each thread loads four elements before it stores any, which keeps as many bytes in flight as a vector does.
template <uint32_t Constant>
__global__ void add_scalars(Dense job) {
  const auto [out, src, count] = job;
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
__global__ void add_strided(const __grid_constant__ Strided loop) {
  const auto [out, src, count] = loop.dense;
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

}  // namespace kbench
