// Stands in for a PJRT plugin on a device that is not the host. It can start and map memory, but not compute.
//
// PLUGIN_PLATFORM, PLUGIN_MAJOR and PLUGIN_SLOTS set what it claims to be. It prints each call that matters, and runs
// PLUGIN_ON_START as it starts, so that a test can look at the host at that moment.

#include "pjrt-table.h"

namespace {

uintptr_t devices[] = {1, 2, 3, 4, 5, 6, 7, 8};

void *create_client(Args args) {
  printf("start chips=%s", setting("TPU_VISIBLE_CHIPS", "all"));
  for (Args option = reinterpret_cast<Args>(args[2]); args[3]-- > 0; option += 7) {
    const uintptr_t value = option[4] == 2 ? *reinterpret_cast<Args>(option[5]) : option[5];
    printf(" %.*s=%zu", static_cast<int>(option[3]), reinterpret_cast<char *>(option[2]), value);
  }
  puts("");
  fflush(stdout);
  args[8] = 1;
  return system(setting("PLUGIN_ON_START", "true")) == 0 ? nullptr : new Error{INTERNAL, "no hardware is found"};
}

void *say(const char *event) {
  puts(event);
  fflush(stdout);
  return nullptr;
}

}  // namespace

extern "C" void *GetPjrtApi() {
  Function *f = start_table();
  f[10] = create_client;
  f[11] = [](Args) { return say("stop"); };
  f[12] = [](Args args) { return give_text(args, setting("PLUGIN_PLATFORM", "tpu")); };
  f[14] = [](Args args) { return give_text(args, "1"); };
  f[16] = [](Args args) -> void * { return args[3] = word(devices), args[4] = 8, nullptr; };
  f[24] = f[25] = succeed;
  f[26] = [](Args args) {
    static char kind[16];
    snprintf(kind, sizeof kind, "chip %d", static_cast<int>(args[2] - 1));
    return give_text(args, kind);
  };
  f[29] = [](Args args) -> void * { return args[3] = args[2], nullptr; };
  f[110] = [](Args) { return getenv("PLUGIN_SAYS_DMA") ? say("map") : nullptr; };
  f[111] = [](Args) { return getenv("PLUGIN_SAYS_DMA") ? say("unmap") : nullptr; };
  return &api;
}
