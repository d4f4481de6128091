// Stands in for the kernel's rule that a VFIO group admits one opener. Preloaded, it fails the opening of a group with
// EBUSY while somebody has a flock on that file.

#include <dlfcn.h>
#include <errno.h>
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
  if (fd < 0 || !strstr(path, "/dev/vfio/") || flock(fd, LOCK_EX | LOCK_NB) == 0) return fd;
  close(fd);
  errno = EBUSY;
  return -1;
}
