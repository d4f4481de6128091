import { addressInProcess, koffi, loadLibrary } from "./native.js";

// posix_spawn(3) blocks its caller until the child's exec. A Ctrl-Z just before that exec stops the child, so the
// caller can neither go on nor stop, and the shell never gets the terminal back. The child cannot have the signal
// blocked, because the job would inherit that. No JavaScript runs meanwhile, so a timer's thread has system(3) continue
// the child.

const CLOCK_MONOTONIC = 1;
const SIGEV_THREAD = 2n;
/** A `struct itimerspec`: every second. */
const SCHEDULE = BigInt64Array.of(1n, 0n, 1n, 0n);

/** Never freed, since a timer's thread may still be reading it when the timer is deleted. */
let script: Buffer | undefined;

/** Continues this process's children for as long as `start` is stuck. Without a spare thread, it just calls `start`. */
export function withEarlyStopUndone<T>(start: () => T): T {
  const librt = loadLibrary("librt.so.1");
  const timer = new BigUint64Array(1);
  if (librt.bind("int timer_create(int clock, void *event, void *timer)")(CLOCK_MONOTONIC, rescue(), timer) !== 0) {
    return start();
  }
  try {
    librt.bind("int timer_settime(uintptr_t timer, int flags, void *set, void *get)")(timer[0], 0, SCHEDULE, null);
    return start();
  } finally {
    librt.bind("int timer_delete(uintptr_t timer)")(timer[0]);
  }
}

/** A `struct sigevent`: the argument, no signal and the sort of notice, and the function. */
function rescue(): BigUint64Array {
  // A slow exec sets it off too. With built-ins alone, its shell has gone before it could be taken for part of the job.
  const children = `/proc/${process.pid}/task/${process.pid}/children`;
  script ??= Buffer.from(`exec 2>/dev/null; read -r pids < ${children}; kill -CONT $pids; true\0`);
  const event = new BigUint64Array(8);
  event.set([koffi().address(script), SIGEV_THREAD << 32n, addressInProcess("system") as bigint]);
  return event;
}
