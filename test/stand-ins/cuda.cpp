// Stands in for libcuda's numbering of GPUs. CUDA_ORDER lists PCI addresses, in the order of CUDA's ordinals.

#include <cstdlib>
#include <cstring>

constexpr int INVALID_DEVICE = 101;

extern "C" int cuInit(unsigned) { return 0; }

extern "C" int cuDeviceGetByPCIBusId(int *device, const char *address) {
  const char *order = getenv("CUDA_ORDER");
  const char *found = order ? strstr(order, address) : nullptr;
  if (!found) return INVALID_DEVICE;
  *device = (found - order) / (strlen(address) + 1);
  return 0;
}
