// Stands in for what drivers do when a node is opened, once it is preloaded:
// - A true device node that has no driver opens, with a descriptor that answers no request.
// - A VFIO group admits one opener. It fails with EBUSY while somebody has a flock on that file.

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstring>

extern "C" int open64(const char* path, int flags, ...) {
  static auto real = reinterpret_cast<int (*)(const char*, int, ...)>(dlsym(RTLD_NEXT, "open64"));
  va_list rest;
  va_start(rest, flags);
  int fd = real(path, flags, va_arg(rest, int));
  va_end(rest);
  bool is_simulated_node = strstr(path, "/dev/") > path;
  if (fd < 0) return errno == ENXIO && is_simulated_node ? real(path, O_PATH | O_CLOEXEC) : fd;
  if (!strstr(path, "/dev/vfio/") || flock(fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return fd;
  close(fd);
  errno = EBUSY;
  return -1;
}

// A Node with a shared libuv, as conda's has, calls this one.
extern "C" int open(const char* path, int flags, ...) __attribute__((alias("open64")));
