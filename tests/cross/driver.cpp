// Stands in for Python under an emulator: reads calls from stdin and answers on stdout.
// Everything is an int64, but for a tensor's memory. test_aarch64.py is the other end.
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <vector>

extern "C" const char* run(const int64_t* words, int threads);

template <typename T = int64_t>
std::vector<T> receive(size_t count) {
  std::vector<T> values(count);
  if (std::fread(values.data(), sizeof(T), count, stdin) != count) std::exit(0);
  return values;
}

int64_t number() { return receive(1)[0]; }

int main() {
  while (true) {
    std::vector<int64_t> words = receive(number());
    std::vector<std::vector<char>> memories(number());  // the result's first
    for (std::vector<char>& memory : memories) {
      const int64_t word = number();
      memory = receive<char>(number());
      words[word] = reinterpret_cast<int64_t>(memory.data());
    }
    if (run(words.data(), 2)) return 1;
    std::fwrite(memories[0].data(), 1, memories[0].size(), stdout);
    std::fflush(stdout);
  }
}
