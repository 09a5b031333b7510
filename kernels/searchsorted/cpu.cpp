// searchsorted on the CPU: a tree where there are values enough to pay for it, else many binary searches at a time.
#include <algorithm>
#include <bit>
#include <vector>

#include "cpu_tree.h"
#include "elements.h"
#include "movement.h"
#include "parallel.h"
#include "words.h"

namespace kbench {
namespace {

constexpr int kLanes = 64;
constexpr int64_t kMinTreeValuesPerRow = 16;
constexpr int64_t kMaxKeysPerValue = 16;  // a longer sequence costs more to copy than its tree saves
constexpr int64_t kMaxSingleThreadValues = 2048;

// Contiguous tensors, as cpu.py gives them.
struct Search {
  void* out;
  const void *sequence, *values;
  const int64_t* sorter;
  int64_t length;   // of one sequence
  int64_t per_row;  // values for each sequence
  int64_t count, right, narrow_out;

  template <typename Position>
  void store(int64_t first, const Position* positions, int lanes) const {
    if (narrow_out) {
      std::copy_n(positions, lanes, static_cast<int32_t*>(out) + first);
    } else {
      std::copy_n(positions, lanes, static_cast<int64_t*>(out) + first);
    }
  }
};

// Runs binary searches that probe where torch does, which decides the answer if a sequence is not sorted.
// The values may belong to different rows.
template <typename T, typename Index>
void bisect_lanes(const Search& search, int64_t first, int lanes) {
  const auto* sequence = static_cast<const T*>(search.sequence);
  const Index length = search.length, passes_equal = -Index(search.right);
  alignas(64) T loaded[kLanes] = {};
  alignas(64) Wide<T> value[kLanes], middle[kLanes];
  alignas(64) Index start[kLanes] = {}, at[kLanes];
  alignas(64) Index low[kLanes], left[kLanes];  // the answer lies from `low` to `low + left`

  std::copy_n(static_cast<const T*>(search.values) + first, lanes, loaded);
  convert<T, Wide<T>>(loaded, value, kLanes);
  if (search.per_row < search.count) {
    int64_t row = first / search.per_row, column = first % search.per_row;
    for (int lane = 0; lane < lanes; ++lane) {
      start[lane] = row * length;
      if (++column == search.per_row) ++row, column = 0;
    }
  }
  for (int lane = 0; lane < kLanes; ++lane) low[lane] = 0, left[lane] = length, at[lane] = start[lane] + length / 2;

  // The loads have a loop to themselves, so that the rest is vectorised for every element type.
  for (int steps = std::bit_width(static_cast<uint64_t>(length)); steps > 0; --steps) {
    if (search.sorter) {
      // Clamped, as another thread could change the sorter after its range was checked.
      for (int lane = 0; lane < lanes; ++lane) {
        at[lane] = start[lane] + std::clamp<int64_t>(search.sorter[at[lane]], 0, length - 1);
      }
    }
    for (int lane = 0; lane < lanes; ++lane) loaded[lane] = sequence[at[lane]];
    convert<T, Wide<T>>(loaded, middle, kLanes);
#pragma omp simd
    for (int lane = 0; lane < kLanes; ++lane) {
      const Wide<T> m = middle[lane], v = value[lane];
      const Index goes_right = -Index{!(m >= v)} | (passes_equal & -Index{m == v});
      const Index past = goes_right & -Index{left[lane] > 0};
      low[lane] += ((left[lane] >> 1) + 1) & past;
      left[lane] = (left[lane] + past) >> 1;
      at[lane] = start[lane] + std::min<Index>(low[lane] + (left[lane] >> 1), length - 1);
    }
  }
  search.store(first, low, lanes);
}

template <typename T>
void bisect(const Search& search, int64_t first, int64_t last) {
  const int64_t keys = search.count / search.per_row * search.length;
  const auto run = keys < INT32_MAX ? bisect_lanes<T, int32_t> : bisect_lanes<T, int64_t>;
  for (; first < last; first += kLanes) run(search, first, std::min<int64_t>(kLanes, last - first));
}

template <typename T>
void descend(const Search& search, const Tree<T>& tree, int64_t first, int64_t last) {
  const auto rank = search.right ? &Tree<T>::template rank<true> : &Tree<T>::template rank<false>;
  for (int64_t ranks[Tree<T>::kLanes]; first < last; first += Tree<T>::kLanes) {
    const int lanes = std::min<int64_t>(Tree<T>::kLanes, last - first);
    (tree.*rank)(static_cast<const T*>(search.values) + first, lanes, ranks);
    search.store(first, ranks, lanes);
  }
}

template <typename T>
void search_all(const Search& search, int threads) {
  const int64_t count = search.count, share = (count - 1) / threads + 1;
  const auto* sequences = static_cast<const T*>(search.sequence);
  const bool is_batched = search.per_row < count;

  std::vector<Tree<T>> trees;  // made here, as a thread could not report a lack of memory
  if (!search.sorter && search.per_row >= kMinTreeValuesPerRow && search.length / kMaxKeysPerValue <= search.per_row) {
    for (int thread = 0; thread < (is_batched ? threads : 1); ++thread) trees.emplace_back(search.length);
    if (!is_batched && !trees[0].fill(sequences)) trees.clear();
  }
  parallel_for(threads, threads, [&](int64_t thread) {
    const int64_t last = std::min(count, (thread + 1) * share);
    if (trees.empty()) return bisect<T>(search, thread * share, last);
    for (int64_t first = thread * share, row = first / search.per_row; first < last; first = ++row * search.per_row) {
      const int64_t stop = std::min(last, (row + 1) * search.per_row);
      if (!is_batched || trees[thread].fill(sequences + row * search.length)) {
        descend(search, trees[is_batched ? thread : 0], first, stop);
      } else {
        bisect<T>(search, first, stop);
      }
    }
  });
}

void searchsorted(Words words, int threads) {
  const auto dtype = words.number<DType>();
  const bool is_new = words.integer();
  const auto& search = *static_cast<const Search*>(words.place());
  if (is_new) request_huge_pages(search.out, search.count * (search.narrow_out ? 4 : 8));
  const auto run = with_arithmetic_type(dtype, [&]<typename T>(T) {
    if constexpr (std::is_integral_v<T>) {
      return dtype.kind == DType::kSigned ? &search_all<std::make_signed_t<T>> : &search_all<uint8_t>;
    } else {
      return &search_all<T>;
    }
  });
  run(search, search.count > kMaxSingleThreadValues ? threads : 1);
}

}  // namespace
}  // namespace kbench

KBENCH_EXPORT(kbench::searchsorted)
