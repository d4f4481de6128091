// Stands in for libcuda.so.1, libcudart.so.13 and libcudnn.so.9, far enough for XLA's real plugin to start, compile,
// allocate and copy. Device memory is host memory, and a stream does its work at once. No kernel can be loaded, so only
// a program that compiles to copies runs.
//
// CUDA_ORDER lists the GPUs' PCI addresses, in the order of CUDA's ordinals. CUDA_VISIBLE_DEVICES, if it has numbers,
// chooses among those. stand_in_report tells what has reached each GPU, and one that gets a context is from then on
// listed, with this process, by the stand-in for NVML.

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <string>
#include <vector>

namespace {

constexpr int SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_DEVICE = 101, INVALID_CONTEXT = 201;
constexpr int VERSION = 13000;
constexpr size_t MIB = 1 << 20, TOTAL_BYTES = 256 * MIB;
/** What a context takes for itself, so that the whole of the memory is never to be had. */
constexpr size_t CONTEXT_BYTES = 8 * MIB;

/** Its address serves as its primary context. */
struct Gpu {
  std::string address;
  std::atomic<size_t> contexts{0}, bytes{0}, copies{0};
};

/** A stream, or a piece of memory. */
struct Resource {
  Gpu *gpu;
  size_t bytes;
};

std::vector<std::string> list_in(const char *name) {
  std::vector<std::string> entries;
  for (const char *rest = getenv(name); rest && *rest; rest += *rest == ',') {
    rest += entries.emplace_back(rest, strcspn(rest, ",")).size();
  }
  return entries;
}

/** By ordinal. Neither this nor `allocations` is destroyed, as the plugin's threads outlive static objects. */
std::deque<Gpu> &gpus = *[] {
  auto *found = new std::deque<Gpu>;
  const auto all = list_in("CUDA_ORDER");
  if (!getenv("CUDA_VISIBLE_DEVICES")) for (const auto &address : all) found->emplace_back().address = address;
  for (const auto &number : list_in("CUDA_VISIBLE_DEVICES")) {
    if (stoul(number) < all.size()) found->emplace_back().address = all[stoul(number)];
  }
  return found;
}();
std::map<void *, Resource> &allocations = *new std::map<void *, Resource>;
std::mutex lock;
thread_local Gpu *current;

template <typename T, typename V> int give(T *target, V value) { return *target = value, SUCCESS; }

void *map_pages(size_t bytes) {
  return mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

size_t free_bytes(const Gpu &gpu) { return TOTAL_BYTES - CONTEXT_BYTES - gpu.bytes; }

bool take(Gpu &gpu, size_t bytes) {
  std::lock_guard guard(lock);
  return bytes <= free_bytes(gpu) && (gpu.bytes += bytes, true);
}

/** @param gpu Null for the host's memory. */
int allocate(void **address, Gpu *gpu, size_t bytes) {
  if (gpu && !take(*gpu, bytes)) return OUT_OF_MEMORY;
  std::lock_guard guard(lock);
  allocations[*address = map_pages(bytes)] = {gpu, bytes};
  return SUCCESS;
}

int deallocate(void *address) {
  std::lock_guard guard(lock);
  auto found = allocations.extract(address);
  if (!found) return INVALID_VALUE;
  if (found.mapped().gpu) found.mapped().gpu->bytes -= found.mapped().bytes;
  return munmap(address, found.mapped().bytes);
}

/** Null for the host's memory. */
Gpu *owner_of(const void *address) {
  std::lock_guard guard(lock);
  auto after = allocations.upper_bound(const_cast<void *>(address));
  if (after == allocations.begin()) return nullptr;
  const auto &[start, memory] = *--after;
  return address < static_cast<char *>(start) + memory.bytes ? memory.gpu : nullptr;
}

int ordinal_of(const Gpu *gpu) {
  int ordinal = 0;
  while (&gpus[ordinal] != gpu) ordinal++;
  return ordinal;
}

/** Refuses to reach one GPU's memory from another, so that a mix-up cannot pass for a result. */
int copy(void *target, const void *source, size_t bytes, Resource *stream) {
  Gpu *gpu = stream ? stream->gpu : current;
  if (!gpu) return INVALID_CONTEXT;
  for (Gpu *owner : {owner_of(target), owner_of(source)}) {
    if (owner && owner != gpu) return INVALID_VALUE;
  }
  gpu->copies++;
  memmove(target, source, bytes);
  return SUCCESS;
}

void tell_nvml(const Gpu &gpu) {
  std::lock_guard guard(lock);
  const char *name = "STAND_IN_NVML_PROCESSES";
  const auto place = std::to_string(stoul(gpu.address.substr(5), nullptr, 16) % 4);
  const auto entry = " C:" + place + ":" + std::to_string(getpid()) + ":" + std::to_string(CONTEXT_BYTES / MIB);
  setenv(name, ((getenv(name) ? getenv(name) : "") + entry).c_str(), 1);
}

/** Those of compute capability 8.0, by CUDA's numbers for them. The rest are 0. */
const std::map<int, int> ATTRIBUTES = {
    {1, 1024},    {2, 1024},  {3, 1024},   {4, 64},       {5, INT32_MAX}, {6, 65535}, {7, 65535},     {8, 49152},
    {10, 32},     {12, 65536}, {13, 1000000}, {16, 108},  {36, 1000000},  {37, 5120}, {38, 40 * MIB}, {39, 2048},
    {75, 8},      {81, 167936}, {82, 65536}, {97, 166912}, {102, 1},      {106, 32},
};

}  // namespace

#define SUCCEEDS(name) int name() { return SUCCESS; }

extern "C" {

/** JSON, with an entry for each GPU that has a context. */
const char *stand_in_report() {
  thread_local std::string text;
  text = "{";
  for (const auto &gpu : gpus) {
    if (gpu.contexts == 0) continue;
    text += (text.size() > 1 ? ",\"" : "\"") + gpu.address + "\":{\"bytes\":" + std::to_string(gpu.bytes) +
            ",\"copies\":" + std::to_string(gpu.copies) + "}";
  }
  return (text += "}").c_str();
}

SUCCEEDS(cuInit)
int cuDriverGetVersion(int *version) { return give(version, VERSION); }
int cudaRuntimeGetVersion(int *version) { return give(version, VERSION); }
int cuGetErrorName(int error, const char **name) { return give(name, error == OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY" : "CUDA_ERROR"); }
int cuGetErrorString(int, const char **text) { return give(text, "from the stand-in"); }
int cudaGetDeviceCount(int *count) { return give(count, gpus.size()); }
SUCCEEDS(cudaPeekAtLastError)

// The older plugin will not compile without a cuDNN, of which it asks the major, minor and patch version.
int cudnnGetProperty(int part, int *version) { return give(version, part == 0 ? 9 : 99); }
int cudnnCreate(void **handle) { return give(handle, &lock); }

int cuDeviceGetCount(int *count) { return give(count, gpus.size()); }
int cuDeviceGet(int *device, unsigned ordinal) { return ordinal < gpus.size() ? give(device, ordinal) : INVALID_DEVICE; }
int cuDeviceGetName(char *name, int size, int) { return snprintf(name, size, "NVIDIA Stand-in"), SUCCESS; }
int cuDeviceGetPCIBusId(char *address, int size, int device) { return snprintf(address, size, "%s", gpus[device].address.c_str()), SUCCESS; }
int cuDeviceTotalMem_v2(size_t *bytes, int) { return give(bytes, TOTAL_BYTES); }
int cuDeviceCanAccessPeer(int *can, int, int) { return give(can, 0); }
int cuDeviceGetAttribute(int *value, int attribute, int) { return give(value, ATTRIBUTES.count(attribute) ? ATTRIBUTES.at(attribute) : 0); }

int cuDeviceGetByPCIBusId(int *device, const char *address) {
  for (size_t ordinal = 0; ordinal < gpus.size(); ordinal++) {
    if (gpus[ordinal].address == address) return give(device, ordinal);
  }
  return INVALID_DEVICE;
}

int cuDevicePrimaryCtxRetain(Gpu **context, int device) {
  if (gpus[device].contexts++ == 0) tell_nvml(gpus[device]);
  return give(context, &gpus[device]);
}

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) { return *flags = 0, give(active, gpus[device].contexts > 0); }
SUCCEEDS(cuDevicePrimaryCtxSetFlags_v2)
int cuCtxSetCurrent(Gpu *context) { return give(&current, context); }
int cuCtxGetCurrent(Gpu **context) { return give(context, current); }
int cuCtxGetDevice(int *device) { return current ? give(device, ordinal_of(current)) : INVALID_CONTEXT; }
int cuCtxGetStreamPriorityRange(int *least, int *greatest) { return *least = 0, give(greatest, -1); }
SUCCEEDS(cuCtxSynchronize)

int cuStreamCreate(Resource **stream) { return current ? give(stream, new Resource{current, 0}) : INVALID_CONTEXT; }
int cuStreamCreateWithPriority(Resource **stream) { return cuStreamCreate(stream); }
int cuStreamDestroy_v2(Resource *stream) { return delete stream, SUCCESS; }
int cuStreamIsCapturing(Resource *, int *status) { return give(status, 0); }
int cuLaunchHostFunc(Resource *, void (*function)(void *), void *data) { return function(data), SUCCESS; }
SUCCEEDS(cuStreamQuery)
SUCCEEDS(cuStreamSynchronize)
SUCCEEDS(cuStreamWaitEvent)

int cuEventCreate(void **event) { return give(event, &lock); }
SUCCEEDS(cuEventRecord)
SUCCEEDS(cuEventQuery)
SUCCEEDS(cuEventSynchronize)
SUCCEEDS(cuEventDestroy_v2)

int cuMemGetInfo_v2(size_t *free, size_t *total) { return current ? (*free = free_bytes(*current), give(total, TOTAL_BYTES)) : INVALID_CONTEXT; }
int cuMemAlloc_v2(void **address, size_t bytes) { return current ? allocate(address, current, bytes) : INVALID_CONTEXT; }
int cuMemFree_v2(void *address) { return deallocate(address); }
int cuMemHostAlloc(void **address, size_t bytes) { return allocate(address, nullptr, bytes); }
int cuMemFreeHost(void *address) { return deallocate(address); }
SUCCEEDS(cuMemHostRegister_v2)
SUCCEEDS(cuMemHostUnregister)

struct AllocationProperties { int type, handle_types, location_type, ordinal; };

int cuMemCreate(Resource **memory, size_t bytes, const AllocationProperties *properties) {
  Gpu &gpu = gpus[properties->ordinal];
  return take(gpu, bytes) ? give(memory, new Resource{&gpu, bytes}) : OUT_OF_MEMORY;
}

int cuMemRelease(Resource *memory) { return memory->gpu->bytes -= memory->bytes, delete memory, SUCCESS; }
int cuMemGetAllocationGranularity(size_t *bytes) { return give(bytes, 2 * MIB); }
int cuMemAddressReserve(void **address, size_t bytes) { return give(address, map_pages(bytes)); }
int cuMemAddressFree(void *address, size_t bytes) { return munmap(address, bytes); }
int cuMemMap(void *address, size_t, size_t, Resource *memory) { return std::lock_guard{lock}, give(&allocations[address], *memory); }
int cuMemUnmap(void *address) { return std::lock_guard{lock}, allocations.erase(address) ? SUCCESS : INVALID_VALUE; }
SUCCEEDS(cuMemSetAccess)

int cuPointerGetAttribute(void *value, int attribute, void *address) {
  constexpr int CONTEXT = 1, DEVICE_ORDINAL = 9;
  Gpu *gpu = owner_of(address);
  if (gpu && attribute == CONTEXT) return give(static_cast<Gpu **>(value), gpu);
  return gpu && attribute == DEVICE_ORDINAL ? give(static_cast<int *>(value), ordinal_of(gpu)) : INVALID_VALUE;
}

int cuMemcpyHtoDAsync_v2(void *target, const void *source, size_t bytes, Resource *stream) { return copy(target, source, bytes, stream); }
int cuMemcpyDtoHAsync_v2(void *target, const void *source, size_t bytes, Resource *stream) { return copy(target, source, bytes, stream); }
int cuMemcpyDtoDAsync_v2(void *target, const void *source, size_t bytes, Resource *stream) { return copy(target, source, bytes, stream); }

}
