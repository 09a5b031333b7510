// As much of the CUDA driver as Triton's launcher calls. It launches nothing, and remembers what it was asked to.
#include <stdint.h>
#include <string.h>

struct LaunchConfig {
  unsigned grid[3], block[3], shared_bytes;
  void* stream;
};

int parameter_count;  // each is 64 bits wide
uint64_t last_launch[64];

int cuLaunchKernelEx(const struct LaunchConfig* config, void* function, void** parameters, void** extra) {
  const uint64_t shape[] = {config->grid[0],      config->grid[1] * config->grid[2], config->block[0],
                            config->shared_bytes, (uint64_t)config->stream,          (uint64_t)function};
  memcpy(last_launch, shape, sizeof(shape));
  for (int i = 0; i < parameter_count; ++i) memcpy(&last_launch[6 + i], parameters[i], 8);
  return 0;
}

int cuPointerGetAttribute(uint64_t* on_device, int attribute, uint64_t pointer) { return *on_device = pointer, 0; }
int cuCtxGetCurrent(void** context) { return *context = (void*)1, 0; }
int cuInit(unsigned flags) { return 0; }
int cuModuleUnload(void* module) { return 0; }
