// Stands in for libnvidia-ml.so.1. It knows a GPU on every PCI bus: the one on bus B has the minor number 3 - B % 4,
// so that minors run against PCI order. STAND_IN_NVML_INIT sets what nvmlInit returns, and STAND_IN_NVML_PID names a
// process that is computing on the GPU with minor 3. STAND_IN_NVML_MIXED makes that GPU another model.

#include <cstdint>
#include <cstdio>
#include <cstdlib>

namespace {

constexpr int SUCCESS = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, VERSION_MISMATCH = 25;
constexpr uint64_t GIB = 1ull << 30;

struct Gpu { unsigned minor; };
struct Memory { unsigned version; uint64_t total, reserved, free, used; };
struct Utilization { unsigned gpu, memory; };
struct ProcessInfo { unsigned pid; uint64_t used_memory; unsigned gpu_instance, compute_instance; };

Gpu gpus[] = {{3}, {2}, {1}, {0}};

int setting(const char* name) {
  const char* value = getenv(name);
  return value ? atoi(value) : 0;
}

}  // namespace

extern "C" {

int nvmlInit_v2() { return setting("STAND_IN_NVML_INIT"); }

int nvmlDeviceGetHandleByPciBusId_v2(const char* address, Gpu** gpu) {
  unsigned bus;
  if (sscanf(address, "%*x:%x:", &bus) != 1) return INVALID_ARGUMENT;
  *gpu = &gpus[bus % 4];
  return SUCCESS;
}

int nvmlDeviceGetName(Gpu* gpu, char* name, unsigned size) {
  const bool differs = setting("STAND_IN_NVML_MIXED") && gpu->minor == 3;
  return snprintf(name, size, "NVIDIA Stand-in%s", differs ? " Ti" : ""), SUCCESS;
}

int nvmlDeviceGetUUID(Gpu* gpu, char* uuid, unsigned size) {
  return snprintf(uuid, size, "GPU-00000000-0000-0000-0000-00000000000%u", gpu->minor), SUCCESS;
}

int nvmlDeviceGetMinorNumber(Gpu* gpu, unsigned* minor) { return *minor = gpu->minor, SUCCESS; }
int nvmlDeviceGetUtilizationRates(Gpu*, Utilization* rates) { return *rates = {35, 10}, SUCCESS; }
int nvmlDeviceGetTemperature(Gpu*, int, unsigned* celsius) { return *celsius = 51, SUCCESS; }

int nvmlDeviceGetMemoryInfo_v2(Gpu*, Memory* memory) {
  if (memory->version != (2 << 24 | sizeof(Memory))) return VERSION_MISMATCH;
  return *memory = {memory->version, 80 * GIB, GIB, 77 * GIB, 2 * GIB}, SUCCESS;
}

int nvmlDeviceGetPowerUsage(Gpu* gpu, unsigned* milliwatts) {
  return gpu->minor == 3 ? (*milliwatts = 123500, SUCCESS) : NOT_SUPPORTED;
}

int nvmlDeviceGetComputeRunningProcesses_v3(Gpu* gpu, unsigned* count, ProcessInfo* processes) {
  const unsigned pid = gpu->minor == 3 ? setting("STAND_IN_NVML_PID") : 0;
  *count = pid ? 1 : 0;
  if (pid) processes[0] = {pid, GIB, 0, 0};
  return SUCCESS;
}

}
