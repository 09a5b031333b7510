// An index of a sequence that is too long for shared memory, in which most searches end after one 16-byte load.
//
// `Cdf` gives each key a cell and a one-byte fingerprint. A cell holds the rank of its first key and the fingerprints of
// its first twelve. Keys are read only if a value has the fingerprint of one, or lies past the twelfth.
#pragma once

#include "cuda_cdf.cuh"

namespace kbench {

constexpr int kSlots = 12;
constexpr int kManyTies = 7;  // among the 32 values of a warp; by chance, one has the fingerprint of a key

struct alignas(16) Cell {
  int rank;
  unsigned fingerprints[kSlots / 4];  // ascending; 255 for a key of a later cell

  // Counts the fingerprints below `limit`. |f - limit| - |f - (limit - 1)| is 1 for those, and -1 for the others.
  __device__ int count_below(unsigned limit) const { return kSlots + distance_to(limit) - distance_to(limit - 1) >> 1; }

 private:
  __device__ int distance_to(unsigned byte) const {
    int sum = 0;
    for (const unsigned four : fingerprints) sum += __vsadu4(four, byte * 0x01010101);
    return sum;
  }
};

// The scratch buffer, as cuda.py sizes it. The cells follow it, and then one more that has only a rank.
template <typename T>
struct alignas(16) Header {
  Cdf<T> cdf;
  Knots knots;
};

// The index covers the last key of each run of `stride`. The other keys are bisected.
template <typename T>
struct Cells {
  static constexpr int kCodes = 32 * 11, kChunk = kCodes - kSlots;  // with one key before a chunk, and eleven after

  const T* keys;
  int length, stride;
  Cell* cells;
  Cdf<T> cdf;
  const Knots& knots;

  __device__ int indexed() const { return length / stride; }
  __device__ int chunks() const { return indexed() / kChunk + 1; }

  // Encodes the indexed keys at `first`, `first + apart` and so on. Beyond the sequence, codes are beyond the cells.
  template <int Lanes>
  __device__ void encode_keys(int first, int apart, int (&codes)[Lanes]) const {
    const int count = indexed();
    T loaded[Lanes];
#pragma unroll
    for (int i = 0; i < Lanes; ++i) loaded[i] = keys[min(max(first + i * apart + 1, 1), count) * stride - 1];
    cdf.encode(knots, [&](int i) { return ordered(loaded[i]); }, codes);
#pragma unroll
    for (int i = 0; i < Lanes; ++i) {
      codes[i] = first + i * apart < 0 ? -1 : first + i * apart < count ? codes[i] : int(cdf.cells << 8);
    }
  }

  // A warp fills the cells that start within a chunk of the keys. Where keys dip, several chunks may fill one cell,
  // and each of their versions leads to a crossing.
  __device__ void fill(int chunk, int (&codes)[kCodes]) const {
    const int own = threadIdx.x % 32, first = chunk * kChunk - 1;
    int ends[2], loaded[kCodes / 32];
    encode_keys(first, kChunk, ends);
    const int first_cell = (ends[0] >> 8) + 1, last_cell = ends[1] >> 8;
    if (first_cell > last_cell) return;
    encode_keys(first + own, 32, loaded);
#pragma unroll
    for (int i = 0; i < kCodes / 32; ++i) codes[32 * i + own] = loaded[i];
    __syncwarp();
#pragma unroll 1
    for (int cell = first_cell + own; cell <= last_cell; cell += 32) {
      int before = 0, most = 0;
#pragma unroll
      for (int step = 256; step; step /= 2) before += codes[min(before + step, kChunk)] < cell << 8 ? step : 0;
      Cell filled{first + before + 1};
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot) {
        most = max(most, codes[before + 1 + slot] - (cell << 8));  // a running maximum, since keys may dip
        filled.fingerprints[slot / 4] |= min(most, 255) << slot % 4 * 8;
      }
      cells[cell] = filled;
    }
    __syncwarp();
  }

  // Counts the keys before each value.
  template <bool Right, int Lanes>
  __device__ void rank(const T (&values)[Lanes], Key<T> first_key, Key<T> last_key, int (&low)[Lanes]) const {
    int codes[Lanes], below[Lanes], up_to[Lanes], high[Lanes];
    Cell found[Lanes];
    cdf.encode(knots, [&](int lane) { return ordered(values[lane]) + Right; }, codes);
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane) {
      reinterpret_cast<int4&>(found[lane]) = __ldg(reinterpret_cast<const int4*>(cells) + (codes[lane] >> 8));
    }
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane) {
      below[lane] = found[lane].count_below(codes[lane] & 255);
      up_to[lane] = found[lane].count_below((codes[lane] & 255) + 1);
    }
    // Where values equal keys: if the next lower number has another code, no key with the value's code is below it.
    if (__popc(__ballot_sync(~0u, up_to[0] > below[0])) >= kManyTies) {
      int lower[Lanes];
      cdf.encode(knots, [&](int lane) { return ordered(values[lane]) + Right - 1; }, lower);
#pragma unroll
      for (int lane = 0; lane < Lanes; ++lane) up_to[lane] = lower[lane] != codes[lane] ? below[lane] : up_to[lane];
    }
    bool is_open = false;
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane) {
      const int from = found[lane].rank + below[lane];
      const int to = up_to[lane] < kSlots ? found[lane].rank + up_to[lane] : cells[(codes[lane] >> 8) + 1].rank;
      low[lane] = from * stride, high[lane] = to < from ? length : min((to + 1) * stride - 1, length);
      if (!goes_past<Key<T>>(first_key, values[lane], Right)) low[lane] = high[lane] = 0;
      if (goes_past<Key<T>>(last_key, values[lane], Right)) low[lane] = high[lane] = length;
      is_open |= low[lane] < high[lane];
    }
#pragma unroll 1
    while (is_open) {
      T middles[Lanes];
#pragma unroll
      for (int lane = 0; lane < Lanes; ++lane) {
        middles[lane] = low[lane] < high[lane] ? keys[low[lane] + (high[lane] - low[lane] >> 1)] : T{};
      }
      is_open = false;
#pragma unroll
      for (int lane = 0; lane < Lanes; ++lane) {
        const int middle = low[lane] + (high[lane] - low[lane] >> 1);
        const bool is_past = (low[lane] < high[lane]) & goes_past<Key<T>>(middles[lane], values[lane], Right);
        low[lane] = is_past ? middle + 1 : low[lane], high[lane] = is_past ? high[lane] : middle;
        is_open |= low[lane] < high[lane];
      }
    }
  }
};

}  // namespace kbench
