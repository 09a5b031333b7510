// Binds the function KBENCH_ENTRY to Python. It is appended to a solution that has no PYBIND11_MODULE of its own.
#include <torch/extension.h>

#define KBENCH_TEXT(name) #name
#define KBENCH_NAME(name) KBENCH_TEXT(name)

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def(KBENCH_NAME(KBENCH_ENTRY), &KBENCH_ENTRY); }
