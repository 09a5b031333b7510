// An index of a sequence that is too long for shared memory, in which most searches end after one 16-byte load.
//
// `Cdf` gives each key a cell and a one-byte fingerprint. A cell holds the rank of its first key and the fingerprints
// of its first twelve. Keys are read only if a value has the fingerprint of one, or lies past the twelfth.
// A cell whose first twelve keys are equal holds that key instead, with the answer for it.
// A rank is a position in the sequence. With a stride above 1, every search ends by bisecting a few keys.
#pragma once

#include "cuda_cdf.cuh"

namespace kbench {

constexpr int kSlots = 12;
constexpr int kManyTies = 7;  // of a warp's 32 values; by chance, only about one shares a key's fingerprint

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

// A cell that starts with a run of equal keys.
struct alignas(16) Run {
  int inverted_rank;  // negative, unlike a Cell's
  int answer;
  unsigned long long key;  // as `ordered` gives it
};

// The scratch buffer, for which cuda.py leaves room. The cells follow it, and then one more that has only a rank.
template <typename T>
struct alignas(16) Header {
  Cdf<T> cdf;
  Knots knots;
};

// The index covers the last of every `stride` keys.
template <typename T>
struct Cells {
  static constexpr int kCodes = 32 * 15, kChunk = kCodes - kSlots;  // with one key before a chunk, and eleven after

  const T* keys;
  int length, stride;
  Cell* cells;
  Cdf<T> cdf;
  const Knots& knots;

  __device__ int indexed() const { return length / stride; }
  __device__ int chunks() const { return indexed() / kChunk + 1; }
  __device__ const T& indexed_key(int index) const { return keys[(index + 1) * stride - 1]; }

  __device__ void prefetch(int chunk) const {
    constexpr int kLine = 128 / sizeof(T);
    const int own = threadIdx.x % 32 * kLine, index = chunk * kChunk + own;
    if (own < kCodes && index < indexed()) asm volatile("prefetch.global.L2 [%0];" : : "l"(&indexed_key(index)));
  }

  // A warp fills the cells that start within a chunk of the keys. Where keys are out of order, several chunks may
  // fill one cell, and each of their versions leads to a crossing.
  __device__ void fill(int chunk, bool right, int (&codes)[kCodes]) const {
    const int first = chunk * kChunk - 1;
    if (first < 0 || first + kCodes > indexed()) {
      encode_keys<true>(first, codes);
    } else {
      if (cdf.has_runs && ordered(indexed_key(first)) == ordered(indexed_key(first + kChunk))) return;
      encode_keys<false>(first, codes);
    }
    __syncwarp();
    const int last_cell = codes[kChunk] >> 8;
#pragma unroll 1
    for (int cell = (codes[0] >> 8) + 1 + threadIdx.x % 32; cell <= last_cell; cell += 32) {
      int offset = 0;  // of the key before the cell's first
#pragma unroll
      for (int step = 256; step; step /= 2) offset += codes[min(offset + step, kChunk)] < cell << 8 ? step : 0;
      const int* before = codes + offset;
      Cell filled{first + offset + 1};
      int most = 0;
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot) {
        most = max(most, before[1 + slot] - (cell << 8));  // a running maximum, for keys out of order
        filled.fingerprints[slot / 4] |= min(most, 255) << slot % 4 * 8;
      }
      if (most < 255 && before[1] == before[kSlots] && filled.rank + kSlots <= indexed()) {
        const T key = indexed_key(filled.rank);
        if (ordered(key) == ordered(indexed_key(filled.rank + kSlots - 1))) {
          reinterpret_cast<Run&>(filled) = {~filled.rank, gallop(filled.rank * stride, key, right), ordered(key)};
        }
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
    auto run = [&](int lane) { return reinterpret_cast<const Run&>(found[lane]); };
    auto is_of_run = [&](int lane) { return found[lane].rank < 0 & Bits(run(lane).key) == ordered(values[lane]); };
    bool has_run = false, is_open = false;
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane) has_run |= found[lane].rank < 0;
    if ((has_run = __any_sync(~0u, has_run))) {
#pragma unroll
      for (int lane = 0; lane < Lanes; ++lane) low[lane] = run(lane).answer, is_open |= !is_of_run(lane);
      if (!__any_sync(~0u, is_open)) return;
    }

#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane) {
      below[lane] = found[lane].count_below(codes[lane] & 255);
      up_to[lane] = found[lane].count_below((codes[lane] & 255) + 1);
    }
    // Many ties suggest that values equal keys. If the previous representable number has a lower code, no key with the
    // value's code is below the value, and so none needs to be loaded.
    if (__popc(__ballot_sync(~0u, up_to[0] > below[0])) >= kManyTies) {
      int lower[Lanes];
      cdf.encode(knots, [&](int lane) { return ordered(values[lane]) + Right - 1; }, lower);
#pragma unroll
      for (int lane = 0; lane < Lanes; ++lane) up_to[lane] = lower[lane] != codes[lane] ? below[lane] : up_to[lane];
    }
    if (has_run) {
#pragma unroll
      for (int lane = 0; lane < Lanes; ++lane) {
        if (found[lane].rank >= 0) continue;
        below[lane] = 0, up_to[lane] = Bits(run(lane).key) < ordered(values[lane]) ? kSlots : 0;
      }
    }
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane) {
      const int rank = rank_of(found[lane].rank), from = rank + below[lane];
      const int to = up_to[lane] < kSlots ? rank + up_to[lane] : rank_of(cells[(codes[lane] >> 8) + 1].rank);
      low[lane] = from * stride, high[lane] = to < from ? length : min((to + 1) * stride - 1, length);
      if (!goes_past<Key<T>>(first_key, values[lane], Right)) low[lane] = high[lane] = 0;
      if (goes_past<Key<T>>(last_key, values[lane], Right)) low[lane] = high[lane] = length;
    }
    if (has_run) {
#pragma unroll
      for (int lane = 0; lane < Lanes; ++lane) {
        if (is_of_run(lane)) low[lane] = high[lane] = run(lane).answer;
      }
    }
    narrow<Right>(values, low, high);
  }

 private:
  using Bits = typename Cdf<T>::Bits;

  __device__ static int rank_of(int stored) { return stored ^ stored >> 31; }

  // Encodes the indexed keys from `first` on. Before the sequence the code is -1, and after it that of the cell after
  // the last one that a value can have.
  template <bool IsAtAnEnd>
  __device__ void encode_keys(int first, int (&codes)[kCodes]) const {
    const int own = threadIdx.x % 32, count = indexed();
    T loaded[kCodes / 32];
    int own_codes[kCodes / 32];
#pragma unroll
    for (int i = 0; i < kCodes / 32; ++i) {
      const int index = first + own + 32 * i;
      loaded[i] = indexed_key(IsAtAnEnd ? min(max(index, 0), count - 1) : index);
    }
    auto is_beyond = [&](int i) { return IsAtAnEnd && first + own + 32 * i >= count; };
    cdf.encode(knots, [&](int i) { return is_beyond(i) ? ~Bits{} : ordered(loaded[i]); }, own_codes);
#pragma unroll
    for (int i = 0; i < kCodes / 32; ++i) {
      const bool is_before = IsAtAnEnd && first + own + 32 * i < 0;
      codes[own + 32 * i] = is_before ? -1 : is_beyond(i) ? (own_codes[i] | 255) + 1 : own_codes[i];
    }
  }

  // An exponential search for a value that goes past the key before `low`.
  __device__ int gallop(int low, Key<T> value, bool right) const {
    int high = length;
    for (int step = 1; low < high; step = min(step, 1 << 26) * 8) {
      const int at = low + min(step - 1, high - low >> 1);
      if (goes_past<Key<T>>(keys[at], value, right)) low = at + 1;
      else high = at;
    }
    return low;
  }

  // Bisects the keys from each lane's `low` to its `high`.
  template <bool Right, int Lanes>
  __device__ void narrow(const T (&values)[Lanes], int (&low)[Lanes], int (&high)[Lanes]) const {
    auto middle = [&](int lane) { return low[lane] + (high[lane] - low[lane] >> 1); };
#pragma unroll 1
    while (true) {
      bool is_open = false;
#pragma unroll
      for (int lane = 0; lane < Lanes; ++lane) is_open |= low[lane] < high[lane];
      if (!is_open) return;
      T probed[Lanes];
#pragma unroll
      for (int lane = 0; lane < Lanes; ++lane) probed[lane] = low[lane] < high[lane] ? keys[middle(lane)] : T{};
#pragma unroll
      for (int lane = 0; lane < Lanes; ++lane) {
        const bool is_past = (low[lane] < high[lane]) & goes_past<Key<T>>(probed[lane], values[lane], Right);
        const int at = middle(lane);
        low[lane] = is_past ? at + 1 : low[lane], high[lane] = is_past ? high[lane] : at;
      }
    }
  }
};

}  // namespace kbench
