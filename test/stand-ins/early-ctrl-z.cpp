// Preloaded, it stands in for a Ctrl-Z that comes between the creation of a supervisor's child and its exec. The child is
// the one that has the text of CTRL_Z_AT in its third word.

#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <initializer_list>
#include <thread>

extern "C" int posix_spawn(pid_t *pid, const char *file, const posix_spawn_file_actions_t *actions,
                           const posix_spawnattr_t *attributes, char *const argv[], char *const env[]) {
  const auto real = reinterpret_cast<decltype(&posix_spawn)>(dlsym(RTLD_NEXT, "posix_spawn"));
  const bool is_chosen = argv[1] && argv[2] && strstr(argv[2], getenv("CTRL_Z_AT"));
  if (!is_chosen) return real(pid, file, actions, attributes, argv, env);

  // The child waits at each of two FIFOs for the typist, who presses the key in between.
  const int spare_fd = 200;
  for (const char *gate : {"before-key", "after-key"}) {
    mkfifo(gate, 0600);
    posix_spawn_file_actions_addopen(const_cast<posix_spawn_file_actions_t *>(actions), spare_fd, gate, O_RDONLY, 0);
  }
  std::thread typist([] {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    close(open("before-key", O_WRONLY));
    kill(0, SIGTSTP);
    close(open("after-key", O_WRONLY));
  });
  const int result = real(pid, file, actions, attributes, argv, env);
  typist.join();
  return result;
}
