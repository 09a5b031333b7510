#pragma once

#include <cstdint>

namespace kbench {

// Each thread takes one stretch of the indices. A single thread never enters the OpenMP runtime.
template <typename Work>
void parallel_for(int64_t count, int threads, Work work) {
  if (threads > 1) {
#pragma omp parallel for schedule(static) num_threads(threads)
    for (int64_t index = 0; index < count; ++index) work(index);
  } else {
    for (int64_t index = 0; index < count; ++index) work(index);
  }
}

}  // namespace kbench
