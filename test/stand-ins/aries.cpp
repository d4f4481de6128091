// Stands in for the ARIES kernel driver. Preloaded, it answers ioctls on any file named ariesN, taking that chip's
// state from the file's own text:
//
//   temperature CELSIUS
//   power MILLIWATTS
//   driver MINOR_VERSION REVISION
//   process PID MEMORY_BYTES CORES_KEPT_BUSY

#include <dlfcn.h>
#include <errno.h>
#include <stdarg.h>
#include <time.h>
#include <unistd.h>

#include <cstdint>
#include <cstring>
#include <fstream>
#include <map>
#include <mutex>
#include <string>
#include <vector>

namespace {

struct Process {
  int32_t pid;
  uint64_t memory_bytes;
  int busy_cores;
};

struct Chip {
  int celsius = 40;
  int milliwatts = -1;
  uint32_t driver_minor = 12, driver_revision = 1;
  bool hangs = false;
  std::vector<Process> processes;
};

struct Run {
  int64_t begin_us, end_us;
  int32_t pid;
};

struct MonitorRequest {
  Run (*rings)[128];
  int32_t heads[10];
};

struct SnapshotEntry {
  bool end;
  alignas(8) int32_t pid;
  int32_t count;
  uint64_t memory_bytes;
};

std::mutex snapshots_mutex;
std::map<int, std::vector<Process>> snapshots;

bool is_aries(const std::string& link) {
  char target[4096] = {};
  if (readlink(link.c_str(), target, sizeof target - 1) < 0) return false;
  const char* name = strrchr(target, '/');
  return name && strncmp(name, "/aries", 6) == 0;
}

Chip read_chip(const std::string& link) {
  Chip chip;
  std::ifstream file(link);
  for (std::string key; file >> key;) {
    if (key == "temperature") file >> chip.celsius;
    if (key == "power") file >> chip.milliwatts;
    if (key == "driver") file >> chip.driver_minor >> chip.driver_revision;
    if (key == "hang") chip.hangs = true;
    if (Process process; key == "process" && file >> process.pid >> process.memory_bytes >> process.busy_cores) {
      chip.processes.push_back(process);
    }
  }
  return chip;
}

int describe_driver(const Chip& chip, uint32_t* words) {
  memset(words, 0, 128);
  words[0] = 0x0000209f;               // PCI device and vendor
  words[1] = 0x108b0402;               // subsystem: an MLA400 with 16 GiB and firmware 1.2
  words[4] = 4 | 8 << 8 | 2 << 16;     // PCIe 4 x8, revision 2
  words[5] = 0x07800002;               // class code
  words[8] = 1 | chip.driver_minor << 16;
  words[9] = chip.driver_revision << 16;  // and patch 0
  return 0;
}

// Each busy core has one run that began two seconds ago and has not ended.
int describe_runs(const Chip& chip, MonitorRequest* request) {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  memset(request->rings, 0, 10 * sizeof request->rings[0]);
  memset(request->heads, 0, sizeof request->heads);
  int core = 0;
  for (const Process& process : chip.processes) {
    for (int n = 0; n < process.busy_cores && core < 8; n++, core++) {
      request->rings[core / 4 * 5 + 1 + core % 4][0] = {(now.tv_sec - 2) * 1000000, 0, process.pid};
    }
  }
  return 0;
}

int answer(int fd, const Chip& chip, uint32_t request, void* argument) {
  while (chip.hangs) pause();
  std::lock_guard<std::mutex> lock(snapshots_mutex);
  switch (request) {
    case 0x80804101: return describe_driver(chip, static_cast<uint32_t*>(argument));
    case 0xc0304117: return describe_runs(chip, static_cast<MonitorRequest*>(argument));
    case 0x4107: return chip.celsius;
    case 0x410e: return chip.milliwatts;
    case 0x4125:
      snapshots[fd] = chip.processes;
      snapshots[fd].push_back({getpid(), 0, 0});  // The real driver lists whoever asks, too.
      return 0;
    case 0x4126: return snapshots.erase(fd), 0;
    case 0x80184127: {
      std::vector<Process>& left = snapshots[fd];
      auto* entry = static_cast<SnapshotEntry*>(argument);
      *entry = left.empty() ? SnapshotEntry{true, 0, 0, 0} : SnapshotEntry{false, left[0].pid, 1, left[0].memory_bytes};
      if (!left.empty()) left.erase(left.begin());
      return 0;
    }
    default:
      // Clocks, fans and the other plain numbers that only Mobilint's own tools read.
      if (request >> 8 == 'A') return 1;
      errno = ENOTTY;
      return -1;
  }
}

}  // namespace

extern "C" int ioctl(int fd, unsigned long request, ...) {
  va_list arguments;
  va_start(arguments, request);
  void* argument = va_arg(arguments, void*);
  va_end(arguments);

  const std::string link = "/proc/self/fd/" + std::to_string(fd);
  if (is_aries(link)) return answer(fd, read_chip(link), request, argument);
  static auto real = reinterpret_cast<int (*)(int, unsigned long, void*)>(dlsym(RTLD_NEXT, "ioctl"));
  return real(fd, request, argument);
}
