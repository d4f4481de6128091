// Stands in for the driver behind a true device node that has none. Preloaded, it lets such a node be opened, with a
// descriptor that answers no request.

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>

#include <cstring>

extern "C" int open64(const char* path, int flags, ...) {
  static auto real = reinterpret_cast<int (*)(const char*, int, ...)>(dlsym(RTLD_NEXT, "open64"));
  va_list rest;
  va_start(rest, flags);
  int fd = real(path, flags, va_arg(rest, int));
  va_end(rest);
  bool is_simulated_node = strstr(path, "/dev/") > path;
  return fd < 0 && errno == ENXIO && is_simulated_node ? real(path, O_PATH | O_CLOEXEC) : fd;
}
