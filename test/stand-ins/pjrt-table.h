// What the stand-ins for a PJRT plugin share: the table of functions, and errors.

#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>

/** A function's structure, as words: the size, the extensions, and then the fields. */
using Args = uintptr_t *;
using Function = void *(*)(Args);

struct Error {
  int code;
  std::string message;
};

/** Abseil's status code. */
constexpr int INTERNAL = 13;
constexpr int SLOTS = 112;

static struct {
  size_t size;
  uintptr_t extensions, version_size, version_extensions;
  int major, minor;
  Function functions[SLOTS];
} api;

inline const char *setting(const char *name, const char *usual) { return getenv(name) ? getenv(name) : usual; }

inline uintptr_t word(const void *address) { return reinterpret_cast<uintptr_t>(address); }

inline void *give_text(Args args, const char *text) {
  args[3] = word(text);
  args[4] = strlen(text);
  return nullptr;
}

inline void *succeed(Args) { return nullptr; }

/** Fills in what every plugin has. PLUGIN_ON_LOAD runs at the moment when libtpu would read its variables. */
inline Function *start_table() {
  Function *f = api.functions;
  f[0] = [](Args args) -> void * { return delete reinterpret_cast<Error *>(args[2]), nullptr; };
  f[1] = [](Args args) { return give_text(args, reinterpret_cast<Error *>(args[2])->message.c_str()); };
  f[2] = [](Args args) -> void * { return args[3] = reinterpret_cast<Error *>(args[2])->code, nullptr; };
  f[3] = [](Args) -> void * {
    const char *command = getenv("PLUGIN_ON_LOAD");
    return command && system(command) != 0 ? new Error{INTERNAL, "PLUGIN_ON_LOAD failed"} : nullptr;
  };
  api.size = 40 + 8 * atoi(setting("PLUGIN_SLOTS", "112"));
  api.major = atoi(setting("PLUGIN_MAJOR", "0"));
  api.minor = 67;
  return f;
}
