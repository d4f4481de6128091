// Stands in for libnvidia-ml.so.1. It knows four GPUs: number G is on PCI bus 0xa0 + G and has the minor number 3 - G,
// so that minors run against PCI order. As the real one does, it knows only those whose nodes it can open (under
// CHIPMUX_ROOT), and keeps them open. Built with EARLY_R535, it has that release's exports and process records.
//
// STAND_IN_NVML_INIT       what nvmlInit returns
// STAND_IN_NVML_LIST       what listing processes returns
// STAND_IN_NVML_MIXED      makes GPU 0 another model
// STAND_IN_NVML_LOST       makes GPU 0 fall off the bus
// STAND_IN_NVML_MIG        puts GPU 0 in MIG mode, with this many instances (up to 3) at the odd indices
// STAND_IN_NVML_PASCAL     leaves the clients of MPS unlisted
// STAND_IN_NVML_WSL        this many GPUs, with no nodes and no minor numbers
// STAND_IN_NVML_PROCESSES  words of the form LIST:PLACE:PID:MIB. LIST is C (compute) or M (a client of MPS), and PLACE is
//                          a GPU's number, or 10 and up for the instances

#include <fcntl.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>

namespace {

constexpr int SUCCESS = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NO_PERMISSION = 4, NOT_FOUND = 6, GPU_IS_LOST = 15,
              VERSION_MISMATCH = 25;
constexpr uint64_t MIB = 1ull << 20, GIB = 1ull << 30;
constexpr unsigned FIRST_INSTANCE = 10;

struct Device { unsigned place; };
struct Memory { unsigned version; uint64_t total, reserved, free, used; };
struct Utilization { unsigned gpu, memory; };
struct PciInfo { char legacy_bus_id[16]; unsigned domain, bus, device, device_id, subsystem_id; char bus_id[32]; };
struct ProcessInfo {
  unsigned pid;
  uint64_t used_memory;
  unsigned gpu_instance, compute_instance;
#ifdef EARLY_R535
  uint64_t protected_memory;
#endif
};

Device gpus[] = {{0}, {1}, {2}, {3}};
Device instances[] = {{FIRST_INSTANCE}, {FIRST_INSTANCE + 1}, {FIRST_INSTANCE + 2}};
int nodes[] = {-1, -1, -1, -1};

unsigned setting(const char* name) {
  const char* value = getenv(name);
  return value ? atoi(value) : 0;
}

bool is_partitioned(const Device* device) { return device->place == 0 && getenv("STAND_IN_NVML_MIG"); }

bool is_reachable(unsigned gpu) {
  if (setting("STAND_IN_NVML_WSL")) return gpu < setting("STAND_IN_NVML_WSL");
  return nodes[gpu] >= 0 || !getenv("CHIPMUX_ROOT");
}

int list_processes(char wanted, const Device* device, unsigned* count, ProcessInfo* processes) {
  if (setting("STAND_IN_NVML_LIST")) return setting("STAND_IN_NVML_LIST");
  if (is_partitioned(device)) return NO_PERMISSION;
  *count = 0;
  char list;
  unsigned place, pid, mib;
  int length;
  const char* words = getenv("STAND_IN_NVML_PROCESSES");
  for (; words && sscanf(words, " %c:%u:%u:%u%n", &list, &place, &pid, &mib, &length) == 4; words += length) {
    if (list == wanted && place == device->place) processes[(*count)++] = {pid, mib * MIB, ~0u, ~0u};
  }
  return SUCCESS;
}

}  // namespace

extern "C" {

int nvmlInit_v2() {
  for (unsigned gpu = 0; gpu < 4 && getenv("CHIPMUX_ROOT"); gpu++) {
    char path[4096];
    snprintf(path, sizeof path, "%s/dev/nvidia%u", getenv("CHIPMUX_ROOT"), 3 - gpu);
    if (nodes[gpu] < 0) nodes[gpu] = open(path, O_RDWR | O_CLOEXEC);
  }
  return setting("STAND_IN_NVML_INIT");
}

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = 0;
  for (unsigned gpu = 0; gpu < 4; gpu++) *count += is_reachable(gpu);
  return SUCCESS;
}

// NVML promises no order, so this one runs against PCI's.
int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device** device) {
  for (unsigned gpu = 4; gpu-- > 0;) {
    if (is_reachable(gpu) && index-- == 0) return *device = &gpus[gpu], SUCCESS;
  }
  return INVALID_ARGUMENT;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char* address, Device** device) {
  unsigned bus;
  if (sscanf(address, "%*x:%x:", &bus) != 1) return INVALID_ARGUMENT;
  if (bus % 4 == 0 && setting("STAND_IN_NVML_LOST")) return GPU_IS_LOST;
  return is_reachable(bus % 4) ? (*device = &gpus[bus % 4], SUCCESS) : NOT_FOUND;
}

int nvmlDeviceGetPciInfo_v3(Device* gpu, PciInfo* pci) {
  return snprintf(pci->bus_id, sizeof pci->bus_id, "00000000:%02X:00.0", 0xa0 + gpu->place), SUCCESS;
}

int nvmlDeviceGetName(Device* gpu, char* name, unsigned size) {
  const bool differs = setting("STAND_IN_NVML_MIXED") && gpu->place == 0;
  return snprintf(name, size, "NVIDIA Stand-in%s", differs ? " Ti" : ""), SUCCESS;
}

int nvmlDeviceGetUUID(Device* device, char* uuid, unsigned size) {
  const char* prefix = device->place < FIRST_INSTANCE ? "GPU" : "MIG";
  return snprintf(uuid, size, "%s-abcdef%02u-0000-0000-0000-000000000000", prefix, device->place), SUCCESS;
}

int nvmlDeviceGetMinorNumber(Device* gpu, unsigned* minor) {
  return setting("STAND_IN_NVML_WSL") ? NOT_SUPPORTED : (*minor = 3 - gpu->place, SUCCESS);
}

int nvmlDeviceGetMigMode(Device* gpu, unsigned* current, unsigned* pending) {
  return *current = *pending = is_partitioned(gpu), SUCCESS;
}

int nvmlDeviceGetMaxMigDeviceCount(Device* gpu, unsigned* count) { return *count = is_partitioned(gpu) ? 7 : 0, SUCCESS; }

int nvmlDeviceGetMigDeviceHandleByIndex(Device*, unsigned index, Device** instance) {
  if (index % 2 == 0 || index / 2 >= setting("STAND_IN_NVML_MIG")) return NOT_FOUND;
  return *instance = &instances[index / 2], SUCCESS;
}

int nvmlDeviceGetGpuInstanceId(Device* instance, unsigned* id) { return *id = instance->place, SUCCESS; }
int nvmlDeviceGetComputeInstanceId(Device*, unsigned* id) { return *id = 0, SUCCESS; }
int nvmlDeviceGetTemperature(Device*, int, unsigned* celsius) { return *celsius = 51, SUCCESS; }

int nvmlDeviceGetUtilizationRates(Device* gpu, Utilization* rates) {
  return is_partitioned(gpu) || setting("STAND_IN_NVML_WSL") ? NOT_SUPPORTED : (*rates = {35, 10}, SUCCESS);
}

int nvmlDeviceGetMemoryInfo_v2(Device*, Memory* memory) {
  if (memory->version != (2 << 24 | sizeof(Memory))) return VERSION_MISMATCH;
  return *memory = {memory->version, 80 * GIB, GIB, 77 * GIB, 2 * GIB}, SUCCESS;
}

int nvmlDeviceGetPowerUsage(Device* gpu, unsigned* milliwatts) {
  return gpu->place == 0 ? (*milliwatts = 123500, SUCCESS) : NOT_SUPPORTED;
}

int nvmlDeviceGetComputeRunningProcesses_v3(Device* device, unsigned* count, ProcessInfo* processes) {
  return list_processes('C', device, count, processes);
}

int nvmlDeviceGetMPSComputeRunningProcesses_v3(Device* device, unsigned* count, ProcessInfo* processes) {
  return setting("STAND_IN_NVML_PASCAL") ? NOT_SUPPORTED : list_processes('M', device, count, processes);
}

int nvmlDeviceGetConfComputeMemSizeInfo(Device* device, void*) { return device ? NOT_SUPPORTED : INVALID_ARGUMENT; }

#ifndef EARLY_R535
int nvmlDeviceGetRunningProcessDetailList(Device* device, void*) { return device ? NOT_SUPPORTED : INVALID_ARGUMENT; }
#endif

}
