// A sorted sequence as a tree whose nodes are cache lines. One vector comparison does the work of four halvings.
#pragma once

#include <algorithm>
#include <bit>
#include <limits>
#include <memory>

#include "elements.h"

namespace kbench {

template <typename T>
class Tree {
 public:
  using Key = std::conditional_t<std::is_integral_v<T> && sizeof(T) < 4, int32_t, Wide<T>>;
  static constexpr int kLanes = 64;  // searches that go down together, so that their loads overlap

  // Level 0 is the sequence. Each further one holds the last key of every whole node of the one before.
  explicit Tree(int64_t length) {
    for (int64_t count = length; count > 0; count /= kWidth, ++depth_) {
      counts_[depth_] = count;
      starts_[depth_ + 1] = starts_[depth_] + count / kWidth + 1;
    }
    nodes_.reset(new Node[starts_[depth_]]);
  }

  // Returns whether the sequence is sorted and has no NaN. Otherwise the tree is of no use.
  bool fill(const T* sequence) {
    using Limits = std::numeric_limits<Key>;
    constexpr Key kPadding = Limits::has_infinity ? Limits::infinity() : Limits::max();
    convert<T, Key>(sequence, keys(0), counts_[0]);
    for (int level = 0; level < depth_; ++level) {
      for (int64_t i = 0; level && i < counts_[level]; ++i) keys(level)[i] = keys(level - 1)[i * kWidth + kWidth - 1];
      std::fill(keys(level) + counts_[level], keys(level + 1), kPadding);
    }
    const Key* all = keys(0);
    int dips = all[0] != all[0];
#pragma omp simd reduction(| : dips)
    for (int64_t i = 1; i < counts_[0]; ++i) dips |= !(all[i - 1] <= all[i]);
    return !dips;
  }

  template <bool Right>
  void rank(const T* values, int lanes, int64_t (&ranks)[kLanes]) const {
    Key sought[kLanes] = {};
    convert<T, Key>(values, sought, lanes);
    std::fill_n(ranks, kLanes, 0);
    for (int level = depth_ - 1; level >= 0; --level) {
      const Node* nodes = &nodes_[starts_[level]];
      if (counts_[level] > kCachedNodes * kWidth) {
#pragma GCC unroll 8
        for (const int64_t rank : ranks) __builtin_prefetch(nodes + rank);
      }
      int within[kLanes];
#pragma GCC unroll 8
      for (int lane = 0; lane < kLanes; ++lane) within[lane] = passed<Right>(nodes[ranks[lane]], sought[lane]);
      const int64_t count = counts_[level];  // a NaN, or the largest value, would pass the padding too
#pragma omp simd
      for (int lane = 0; lane < kLanes; ++lane) {
        const int64_t rank = ranks[lane] * kWidth + within[lane];
        ranks[lane] = rank < count ? rank : count;
      }
    }
  }

 private:
  static constexpr int kWidth = 64 / sizeof(Key);
  static constexpr int kMaxDepth = 22;
  static constexpr int64_t kCachedNodes = 8192;

  struct alignas(64) Node {
    Key keys[kWidth];
  };

  Key* keys(int level) { return reinterpret_cast<Key*>(nodes_.get() + starts_[level]); }

  // How many of a node's keys lie before the value. Compilers do not find the mask instructions themselves.
  template <bool Right>
  static int passed(const Node& node, Key value) {
#if defined(__AVX512F__)
    constexpr int kFloat = Right ? _CMP_NGT_UQ : _CMP_NGE_UQ, kInteger = Right ? _MM_CMPINT_LE : _MM_CMPINT_LT;
    unsigned mask;
    if constexpr (std::is_same_v<Key, float>) {
      mask = _mm512_cmp_ps_mask(_mm512_load_ps(node.keys), _mm512_set1_ps(value), kFloat);
    } else if constexpr (std::is_same_v<Key, double>) {
      mask = _mm512_cmp_pd_mask(_mm512_load_pd(node.keys), _mm512_set1_pd(value), kFloat);
    } else if constexpr (sizeof(Key) == 4) {
      mask = _mm512_cmp_epi32_mask(_mm512_load_si512(node.keys), _mm512_set1_epi32(value), kInteger);
    } else {
      mask = _mm512_cmp_epi64_mask(_mm512_load_si512(node.keys), _mm512_set1_epi64(value), kInteger);
    }
    return std::popcount(mask);
#elif defined(__AVX2__)
    typedef Key Keys __attribute__((vector_size(32)));
    auto stay = [&](Keys keys) -> uint32_t {
      return _mm256_movemask_epi8(__m256i(Right ? keys > value : keys >= value));
    };
    const auto* halves = reinterpret_cast<const Keys*>(node.keys);
    return kWidth - (std::popcount(stay(halves[0])) + std::popcount(stay(halves[1]))) / sizeof(Key);
#else
    int count = 0;
#pragma omp simd reduction(+ : count)
    for (int i = 0; i < kWidth; ++i) count += Right ? !(node.keys[i] > value) : !(node.keys[i] >= value);
    return count;
#endif
  }

  int depth_ = 0;
  int64_t counts_[kMaxDepth], starts_[kMaxDepth + 1] = {};
  std::unique_ptr<Node[]> nodes_;
};

}  // namespace kbench
