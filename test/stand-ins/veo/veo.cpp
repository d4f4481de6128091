// A stand-in for AVEO's libveo.so.1. A request runs only when it is waited for, which is the latest that a card could
// run it, so host memory that is let go of too early shows.
//
// VEO_STAND_IN_BYTES is the card's memory. With VEO_STAND_IN_OFFLINE no process starts. VEO_STAND_IN_LOG names a file
// for the starts and ends of processes.
#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <deque>
#include <functional>

#include "card.h"

namespace {

enum { OK, EXCEPTION, ERROR };
constexpr size_t MOST_ARGUMENTS = 256;

struct Call {
  std::vector<uint64_t> words;
  std::vector<bool> isFloat;
  // Copied when the call is queued, as AVEO does.
  std::map<int, std::pair<const char *, size_t>> stack;

  template <class T> int set(size_t index, T value) {
    if (index >= MOST_ARGUMENTS) return -1;
    words.resize(std::max(words.size(), index + 1));
    isFloat.resize(words.size());
    isFloat[index] = std::is_floating_point_v<T>;
    if constexpr (std::is_floating_point_v<T>) memcpy(&words[index], &value, sizeof value);
    else words[index] = value;
    return 0;
  }
};

struct Process {
  int node;
  // A real one is a child, which inherits this.
  int output = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3);
  bool isDead = false;
  Memory memory;
  std::deque<std::function<uint64_t()>> requests;
  uint64_t finished = 0;

  uint64_t queue(std::function<uint64_t()> request) {
    requests.push_back(std::move(request));
    return finished + requests.size();
  }
};

// One of NEC's kernels, or a function of a library that was built for the host in place of a card.
struct Symbol {
  Kernel builtIn;
  void *native;
};

thread_local Process *running;

// The handles of libveda.vso and libveda-tensors.vso, which hold a card's machine code and so are never loaded.
char necLibraries[2];
bool isNec(void *library) { return library == &necLibraries[0] || library == &necLibraries[1]; }

void record(const char *event, const Process &process) {
  const char *path = getenv("VEO_STAND_IN_LOG");
  FILE *log = path ? fopen(path, "a") : nullptr;
  if (!log) return;
  fprintf(log, "%s node %d on %s thread\n", event, process.node, gettid() == getpid() ? "the main" : "another");
  fclose(log);
}

// On x86-64, integers and floats fill their own registers, and further integers go on the stack.
uint64_t callNative(void *function, const Call &call) {
  uint64_t i[MOST_ARGUMENTS] = {}, *nextInteger = i;
  double f[MOST_ARGUMENTS] = {}, *nextFloat = f;
  for (size_t n = 0; n < call.words.size(); n++) {
    if (call.isFloat[n]) memcpy(nextFloat++, &call.words[n], 8);
    else *nextInteger++ = call.words[n];
  }
  return reinterpret_cast<uint64_t (*)(...)>(function)(i[0], i[1], i[2], i[3], i[4], i[5], i[6], i[7], i[8], i[9], i[10],
                                                       i[11], f[0], f[1], f[2], f[3], f[4], f[5], f[6], f[7]);
}

} // namespace

extern "C" {

// What a kernel gets from VEDA's device library, and from its own stdout.
void *stand_in_address(uint64_t pointer) { return running->memory.at<char>(pointer, 0); }
void stand_in_print(const char *text) { dprintf(running->output, "%s\n", text); }

const char *veo_version_string() { return "stand-in"; }

Process *veo_proc_create(int node) {
  if (getenv("VEO_STAND_IN_OFFLINE")) return nullptr;
  auto process = new Process{node};
  record("started", *process);
  return process;
}

int veo_proc_destroy(Process *process) {
  record("ended", *process);
  for (auto &[index, allocation] : process->memory.allocations) free(allocation.bytes);
  close(process->output);
  delete process;
  return 0;
}

int veo_proc_identifier(Process *process) { return process->node; }
Process *veo_context_open(Process *process) { return process; }
void veo_req_block_begin(Process *) {}
void veo_req_block_end(Process *) {}

void *veo_load_library(Process *process, const char *path) {
  if (process->isDead || access(path, R_OK) != 0) return nullptr;
  return strstr(path, "/libve/libveda") ? &necLibraries[strstr(path, "-tensors.vso") != nullptr] : dlopen(path, RTLD_NOW);
}

int veo_unload_library(Process *process, void *library) {
  if (process->isDead) return ERROR;
  return isNec(library) ? OK : dlclose(library);
}

Symbol *veo_get_sym(Process *process, void *library, const char *name) {
  thread_local std::deque<Symbol> symbols;
  if (process->isDead) return nullptr;
  if (!isNec(library)) {
    void *function = dlsym(library, name);
    return function ? &symbols.emplace_back(Symbol{nullptr, function}) : nullptr;
  }
  auto found = KERNELS.find(name);
  Kernel absent = [](Memory &, Arguments) -> uint64_t { throw Fault("the stand-in lacks this kernel"); };
  return &symbols.emplace_back(Symbol{found == KERNELS.end() ? absent : found->second, nullptr});
}

Call *veo_args_alloc() { return new Call; }
void veo_args_free(Call *call) { delete call; }
int veo_args_set_i8(Call *call, int index, int8_t value) { return call->set(index, value); }
int veo_args_set_i16(Call *call, int index, int16_t value) { return call->set(index, value); }
int veo_args_set_i32(Call *call, int index, int32_t value) { return call->set(index, value); }
int veo_args_set_i64(Call *call, int index, int64_t value) { return call->set(index, value); }
int veo_args_set_u8(Call *call, int index, uint8_t value) { return call->set(index, value); }
int veo_args_set_u16(Call *call, int index, uint16_t value) { return call->set(index, value); }
int veo_args_set_u32(Call *call, int index, uint32_t value) { return call->set(index, value); }
int veo_args_set_u64(Call *call, int index, uint64_t value) { return call->set(index, value); }
int veo_args_set_float(Call *call, int index, float value) { return call->set(index, value); }
int veo_args_set_double(Call *call, int index, double value) { return call->set(index, value); }

int veo_args_set_stack(Call *call, int, int index, const char *bytes, size_t size) {
  call->stack[index] = {bytes, size};
  return call->set(index, 0);
}

uint64_t veo_call_async(Process *process, Symbol *symbol, Call *given) {
  if (!symbol) return -1;
  std::map<int, std::string> copies;
  for (auto [index, bytes] : given->stack) copies[index].assign(bytes.first, bytes.second);
  return process->queue([process, symbol, call = *given, copies = std::move(copies)]() mutable {
    for (auto &[index, bytes] : copies) call.words[index] = uint64_t(bytes.data());
    return symbol->native ? callNative(symbol->native, call) : symbol->builtIn(process->memory, call.words.data());
  });
}

uint64_t veo_async_read_mem(Process *process, void *host, void *card, size_t size) {
  return process->queue([=] { return memcpy(host, card, size), 0; });
}

uint64_t veo_async_write_mem(Process *process, void *card, void *host, size_t size) {
  return process->queue([=] { return memcpy(card, host, size), 0; });
}

// VEDA waits for its requests in order. One that has failed stays in its list, and AVEO never answers for it again.
int veo_call_wait_result(Process *process, uint64_t id, uint64_t *result) {
  while (id <= process->finished) pause();
  auto request = std::move(process->requests.front());
  process->requests.pop_front();
  process->finished++;
  if (process->isDead) return ERROR;
  try {
    running = process;
    *result = request();
    return OK;
  } catch (const std::exception &fault) {
    dprintf(process->output, "[ERROR] the card's process has died: %s\n", fault.what());
    process->isDead = true;
    return ERROR;
  }
}

// libveda imports these, for features that chipmux does not use.
#define UNUSED(name) void name() { abort(); }
UNUSED(veo_alloc_hmem)
UNUSED(veo_alloc_mem_async)
UNUSED(veo_args_set_hmem)
UNUSED(veo_call_async_vh)
UNUSED(veo_free_hmem)
UNUSED(veo_free_mem_async)
UNUSED(veo_get_context_state)
UNUSED(veo_get_hmem_addr)
UNUSED(veo_hmemcpy)
UNUSED(veo_is_ve_addr)
}
