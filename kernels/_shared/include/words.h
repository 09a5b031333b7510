// The arguments of a CPU kernel, which are 64-bit words.
#pragma once

#include <bit>
#include <cstdint>
#include <exception>
#include <new>

namespace kbench {

class Words {
 public:
  explicit Words(const int64_t* first) : next_(first) {}

  int64_t integer() { return *next_++; }

  template <typename T>
  T* pointer() {
    return reinterpret_cast<T*>(integer());
  }

  // A number's bits lie in the low end of its word.
  template <typename T>
  T number() {
    return *reinterpret_cast<const T*>(next_++);
  }

  // Returns the address of the next word, so that a number can be read as a tensor of one element.
  const void* place() { return next_++; }

 private:
  const int64_t* next_;
};

static_assert(std::endian::native == std::endian::little);

}  // namespace kbench

// Makes `function(Words, threads)` the one entry point of its library. That returns an error message, or null.
#define KBENCH_EXPORT(function)                                   \
  extern "C" const char* run(const int64_t* words, int threads) { \
    try {                                                         \
      function(kbench::Words(words), threads);                    \
      return nullptr;                                             \
    } catch (const std::bad_alloc&) {                             \
      return "not enough memory";                                 \
    } catch (const std::exception&) {                             \
      return "unsupported dtype";                                 \
    }                                                             \
  }
