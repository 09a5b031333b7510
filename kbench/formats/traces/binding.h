// Ends the entry file of a solution that exposes no function to Python itself.
#include <torch/extension.h>

#define KBENCH_TEXT(name) #name
#define KBENCH_NAME(name) KBENCH_TEXT(name)

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def(KBENCH_NAME(KBENCH_ENTRY), &KBENCH_ENTRY); }
