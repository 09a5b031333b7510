// out = src + CONSTANT. The arithmetic is unsigned, so that it wraps.
// NVRTC compiles this, with no standard headers. cuda.py fills in the structs.
namespace kbench {

constexpr unsigned kThreads = 256;

// `out` may be `src`, so nothing here is __restrict__.
template <typename T>
struct Dense {
  T* out;
  const T* src;
  alignas(8) unsigned count;
};

struct Divisor {
  alignas(8) unsigned size;
  alignas(8) unsigned multiplier;
  alignas(8) unsigned shift;

  __device__ unsigned quotient(unsigned index) const { return (__umulhi(index, multiplier) + index) >> shift; }
};

struct Stride {
  alignas(8) unsigned elements;
};

template <typename T, int Rank>
struct Strided {
  Dense<T> dense;
  Divisor sizes[Rank];
  Stride out[Rank], src[Rank];
};

__device__ unsigned add(unsigned value, unsigned constant) { return value + constant; }
__device__ uint4 add(uint4 v, unsigned constant) {
  return {v.x + constant, v.y + constant, v.z + constant, v.w + constant};
}

template <unsigned Constant>
__global__ void add_vectors(Dense<unsigned> job) {
  const auto [out, src, count] = job;
  const unsigned index = blockIdx.x * kThreads + threadIdx.x, vectors = count / 4;
  if (index < vectors) reinterpret_cast<uint4*>(out)[index] = add(reinterpret_cast<const uint4*>(src)[index], Constant);
  if (const unsigned tail = 4 * vectors + index; tail < count) out[tail] = src[tail] + Constant;
}

// T is an element or a vector. A thread loads all its Turns before it stores any, to keep enough bytes in flight.
template <unsigned Constant, typename T, int Turns, int Rank>
__global__ void add_strided(const __grid_constant__ Strided<T, Rank> loop) {
  const auto [out, src, count] = loop.dense;
  const unsigned first = blockIdx.x * Turns * kThreads + threadIdx.x;
  T values[Turns];
  unsigned written[Turns] = {};
#pragma unroll
  for (int turn = 0; turn < Turns; ++turn) {
    unsigned index = min(first + turn * kThreads, count - 1), read = 0;
#pragma unroll
    for (int dim = 0; dim < Rank; ++dim) {
      const unsigned rest = dim == Rank - 1 ? 0 : loop.sizes[dim].quotient(index);
      const unsigned within = index - rest * loop.sizes[dim].size;
      written[turn] += within * loop.out[dim].elements, read += within * loop.src[dim].elements, index = rest;
    }
    values[turn] = src[read];
  }
#pragma unroll
  for (int turn = 0; turn < Turns; ++turn) {
    if (first + turn * kThreads < count) out[written[turn]] = add(values[turn], Constant);
  }
}

}  // namespace kbench
