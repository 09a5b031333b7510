// Binary searches that probe exactly where torch does, many at a time so that their loads overlap.
#include <algorithm>
#include <bit>

#include "elements.h"
#include "movement.h"
#include "parallel.h"

namespace kbench {
namespace {

constexpr int kLanes = 64;

struct Search {
  Tensor out, sequence, values;
  const int64_t* sorter;
  int64_t length;   // of one sequence
  int64_t per_row;  // values for each sequence
  bool right;
};

// Searches for up to kLanes values, from `first` on. They may belong to different rows.
template <typename T, typename Index>
void search_lanes(const Search& search, int64_t first) {
  const auto* sequence = reinterpret_cast<const T*>(search.sequence.data);
  const Index length = search.length, passes_equal = -Index{search.right};
  const int lanes = std::min<int64_t>(kLanes, search.values.numel - first);
  alignas(64) T loaded[kLanes] = {};
  alignas(64) Wide<T> value[kLanes], middle[kLanes];
  alignas(64) Index start[kLanes] = {}, at[kLanes];
  alignas(64) Index low[kLanes], left[kLanes];  // the answer lies from `low` to `low + left`

  std::copy_n(reinterpret_cast<const T*>(search.values.data) + first, lanes, loaded);
  convert<T, Wide<T>>(loaded, value, kLanes);
  if (search.per_row < search.values.numel) {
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

  auto store = [&](auto* out) {
    for (int lane = 0; lane < lanes; ++lane) out[first + lane] = low[lane];
  };
  if (search.out.dtype.bits == 32) {
    store(reinterpret_cast<int32_t*>(search.out.data));
  } else {
    store(reinterpret_cast<int64_t*>(search.out.data));
  }
}

template <typename T>
auto choose(const Search& search) {
  return search.sequence.numel < INT32_MAX ? search_lanes<T, int32_t> : search_lanes<T, int64_t>;
}

Search checked(Argument out, Argument sequence, Argument values, Argument sorter, int64_t length, bool right) {
  Search search{out.tensor(), sequence.tensor(), values.tensor(), nullptr, length, 0, right};
  require(search.out.contiguous && search.sequence.contiguous && search.values.contiguous, "not contiguous");
  require(same_dtype(search.sequence.dtype, search.values.dtype), "the sequence and the values differ in dtype");
  require(same_dtype(search.out.dtype, {kDLInt, 32, 1}) || same_dtype(search.out.dtype, {kDLInt, 64, 1}),
          "out must be int32 or int64");
  require(length > 0 && search.sequence.numel % length == 0, "the length does not divide the sequence");
  const int64_t rows = search.sequence.numel / length;
  require(search.out.numel == search.values.numel && search.values.numel % rows == 0, "the sizes do not agree");
  search.per_row = search.values.numel / rows;
  if (!sorter.is_none()) {
    const Tensor order = sorter.tensor();
    require(order.contiguous && order.numel == search.sequence.numel && same_dtype(order.dtype, {kDLInt, 64, 1}),
            "the sorter does not fit the sequence");
    search.sorter = reinterpret_cast<const int64_t*>(order.data);
  }
  return search;
}

void searchsorted(Argument out, Argument sequence, Argument values, Argument sorter, Argument length, Argument right,
                  Argument threads, Argument fresh) {
  const Search search = checked(out, sequence, values, sorter, length.integer(), right.integer());
  if (fresh.integer()) request_huge_pages(search.out);
  const auto run = with_arithmetic_type(search.values.dtype, [&]<typename T>(T) {
    if constexpr (std::is_integral_v<T>) {
      if (search.values.dtype.code == kDLInt) return choose<std::make_signed_t<T>>(search);
      require(sizeof(T) == 1, "unsupported dtype");
      return choose<uint8_t>(search);
    } else {
      return choose<T>(search);
    }
  });
  parallel_for((search.values.numel - 1) / kLanes + 1, threads.integer(),
               [&](int64_t group) { run(search, group * kLanes); });
}

}  // namespace
}  // namespace kbench

KBENCH_EXPORT(kbench::searchsorted)
