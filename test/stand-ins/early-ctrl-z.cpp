// Preloaded, it stands in for a Ctrl-Z that comes at the very moment when a supervisor starts its heir.

#include <dlfcn.h>
#include <signal.h>
#include <spawn.h>

#include <atomic>
#include <cstring>
#include <thread>

extern "C" int posix_spawn(pid_t *pid, const char *file, const posix_spawn_file_actions_t *actions,
                           const posix_spawnattr_t *attributes, char *const argv[], char *const env[]) {
  const auto real = reinterpret_cast<decltype(&posix_spawn)>(dlsym(RTLD_NEXT, "posix_spawn"));
  if (!argv[1] || !argv[2] || !strstr(argv[2], "HEIR")) return real(pid, file, actions, attributes, argv, env);

  std::atomic<bool> has_begun{false}, is_over{false};
  std::thread typist([&] {
    for (; !is_over; has_begun = true) kill(0, SIGTSTP);
  });
  while (!has_begun) std::this_thread::yield();
  const int result = real(pid, file, actions, attributes, argv, env);
  is_over = true;
  typist.join();
  return result;
}
