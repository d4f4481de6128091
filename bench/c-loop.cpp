// The floor for an inference: nothing but calls to RunWithBinding, on a session and a binding that the caller has made.

using RunWithBinding = void *(*)(void *session, void *options, void *binding);

extern "C" void *run_many(RunWithBinding run, void *session, void *binding, int repeats) {
  for (int count = 0; count < repeats; count++) {
    if (void *status = run(session, nullptr, binding)) return status;
  }
  return nullptr;
}
