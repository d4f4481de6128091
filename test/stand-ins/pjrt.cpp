// Stands in for a PJRT plugin on a device that is not the host. It can start and map memory, but not compute.
//
// PLUGIN_PLATFORM, PLUGIN_MAJOR and PLUGIN_SLOTS set what it claims to be. It prints each call that matters, and runs
// PLUGIN_ON_START as it starts, so that a test can look at the host at that moment.
//
// With PLUGIN_PROFILER, it reports the extension for profiling.
//
// With PLUGIN_HLO, a file with an HloModuleProto, every program compiles to that. Its default layout is then
// PLUGIN_LAYOUT, and an upload fails with the layout that it was given as its message.

#include "pjrt-table.h"

namespace {

uintptr_t devices[] = {1, 2, 3, 4, 5, 6, 7, 8};

void *create_client(Args args) {
  printf("start chips=%s", setting("TPU_VISIBLE_CHIPS", "all"));
  for (Args option = reinterpret_cast<Args>(args[2]); args[3]-- > 0; option += 7) {
    const uintptr_t value = option[4] == 2 ? *reinterpret_cast<Args>(option[5]) : option[5];
    printf(" %.*s=", static_cast<int>(option[3]), reinterpret_cast<char *>(option[2]));
    float fraction;
    memcpy(&fraction, &value, sizeof fraction);
    printf("%g", option[4] == 3 ? fraction : value);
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

std::string list_at(Args values, size_t count) {
  std::string text;
  for (size_t index = 0; index < count; index++) text += (index ? "," : "") + std::to_string(values[index]);
  return text;
}

void *describe_upload(Args args) {
  const Args layout = reinterpret_cast<Args>(args[12]);
  if (!layout) return new Error{INTERNAL, "the default layout"};
  std::string text = "axes " + list_at(reinterpret_cast<Args>(layout[4]), layout[5]);
  Args lengths = reinterpret_cast<Args>(layout[6]), ranks = reinterpret_cast<Args>(layout[7]);
  for (size_t tile = 0; tile < layout[8]; lengths += ranks[tile++]) text += " tile " + list_at(lengths, ranks[tile]);
  return new Error{INTERNAL, text};
}

void *give_hlo(Args args) {
  static char unsized[4096];
  const Args program = reinterpret_cast<Args>(args[3]);
  FILE *file = fopen(getenv("PLUGIN_HLO"), "rb");
  program[3] = fread(program[2] ? reinterpret_cast<char *>(program[2]) : unsized, 1, sizeof unsized, file);
  fclose(file);
  return give_text(program + 1, "hlo");
}

void *serialize_layout(Args args) {
  args[6] = word(reinterpret_cast<void *>(succeed));
  return give_text(args, getenv("PLUGIN_LAYOUT"));
}

void add_compiler(Function *f) {
  constexpr uintptr_t LAYOUTS = 4;
  static struct {
    uintptr_t size, type, next;
    Function destroy, serialize, get_default;
  } layouts = {48, LAYOUTS, 0, succeed, serialize_layout, succeed};
  api.extensions = word(&layouts);
  f[20] = f[40] = f[50] = f[51] = f[55] = succeed;
  f[22] = describe_upload;
  f[48] = give_hlo;
}

}  // namespace

extern "C" void *GetPjrtApi() {
  Function *f = start_table();
  f[10] = create_client;
  f[11] = [](Args) { return say("stop"); };
  f[12] = [](Args args) { return give_text(args, setting("PLUGIN_PLATFORM", "tpu")); };
  f[14] = [](Args args) { return give_text(args, "1"); };
  f[16] = [](Args args) -> void * { return args[3] = word(devices), args[4] = 8, nullptr; };
  f[23] = [](Args args) -> void * { return args[3] = args[2] - 1, nullptr; };
  f[24] = f[25] = succeed;
  f[26] = [](Args args) {
    static char kind[16];
    snprintf(kind, sizeof kind, "chip %d", static_cast<int>(args[2] - 1));
    return give_text(args, kind);
  };
  f[29] = [](Args args) -> void * { return args[3] = args[2], nullptr; };
  f[31] = [](Args args) -> void * { return args[3] = args[2] - 1, nullptr; };
  f[110] = [](Args) { return getenv("PLUGIN_SAYS_DMA") ? say("map") : nullptr; };
  f[111] = [](Args) { return getenv("PLUGIN_SAYS_DMA") ? say("unmap") : nullptr; };
  if (getenv("PLUGIN_HLO")) add_compiler(f);
  static uintptr_t profiler[] = {24, 1, 0};
  if (getenv("PLUGIN_PROFILER")) api.extensions = word(profiler);
  return &api;
}
