// Compiles wherever the kernels can: it tells a missing toolchain from a broken kernel.
#include <omp.h>

#include <bit>

#if !defined(__F16C__) && !defined(__aarch64__)
_Float16 half;
#endif

int threads() { return omp_get_max_threads() + std::bit_cast<int>(0.0f); }
