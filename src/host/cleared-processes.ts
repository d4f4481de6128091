import { closeSync, constants, ftruncateSync, openSync, readFileSync, writeSync } from "node:fs";
import { orUndefined } from "../common/errors.js";
import { hashOf } from "../common/hash.js";
import type { Machine } from "./machine.js";
import { libc, O_CLOEXEC } from "./native.js";

/** What a supervisor calls itself while it is in line. It wakes now and then, but opens no device. */
const WAITER_NAME = "chipmux-waiter";
const PR_SET_NAME = 15;
const PR_GET_NAME = 16;
const NAME_BYTES = 16;

/**
 * The processes that were found to have none of some files open, each with the CPU time that it had used by then. One
 * that has not run since cannot have opened anything, and its clock is read in a twentieth of the time of its files.
 * That stays true whoever found it, so a user's waiters share the list.
 */
export class ClearedProcesses {
  /** The pids that have to be looked at. */
  readonly suspects: number[] = [];
  readonly #path?: string;
  /** Read before the look, so that whatever a process does during it shows next time. */
  readonly #cpuTimes = new Map<number, number>();

  constructor(machine: Machine, files: readonly string[]) {
    const folder = machine.scratchFolder("cleared");
    this.#path = folder && `${folder}/${hashOf(files.join())}`;
    const cleared = this.#load();
    for (const pid of machine.processes.pids()) {
      const cpuTime = cpuTimeOf(pid);
      if (cpuTime !== undefined && cleared.get(pid) === cpuTime) this.#cpuTimes.set(pid, cpuTime);
      else if (!isWaiter(pid)) {
        this.suspects.push(pid);
        if (cpuTime !== undefined) this.#cpuTimes.set(pid, cpuTime);
      }
    }
  }

  /** Clears all but these. Failing to store the list only costs time. */
  saveWithout(notCleared: Iterable<number>): void {
    for (const pid of notCleared) this.#cpuTimes.delete(pid);
    const pairs = Float64Array.from([...this.#cpuTimes].flat());
    // Overwritten in place, because ext4 flushes a file that is replaced.
    const fd = orUndefined(() => openSync(this.#path ?? "", constants.O_WRONLY | constants.O_CREAT, 0o600));
    if (fd === undefined) return;
    orUndefined(() => ftruncateSync(fd, writeSync(fd, pairs)));
    closeSync(fd);
  }

  #load(): Map<number, number> {
    const bytes = orUndefined(() => readFileSync(this.#path ?? "")) ?? Buffer.alloc(0);
    const numbers = new Float64Array(new Uint8Array(bytes).buffer, 0, bytes.length >> 3);
    const cleared = new Map<number, number>();
    for (let at = 0; at < numbers.length; at += 2) cleared.set(numbers[at] as number, numbers[at + 1] as number);
    return cleared;
  }
}

const timespec = new Uint32Array(4);
const name = Buffer.alloc(NAME_BYTES);

/** In nanoseconds. Undefined where time is counted in ticks, as under gVisor, because a short run may then not show. */
function cpuTimeOf(pid: number): number | undefined {
  const CPUCLOCK_SCHED = 2;
  if (libc("int clock_gettime(int clock, void *time)")((~pid << 3) | CPUCLOCK_SCHED, timespec) !== 0) return undefined;
  const nanoseconds = timespec[2] as number;
  return nanoseconds % 1000 === 0 ? undefined : (timespec[0] as number) * 1e9 + nanoseconds;
}

function isWaiter(pid: number): boolean {
  const fd: number = libc("int open(const char *path, int flags)")(`/proc/${pid}/comm`, O_CLOEXEC);
  if (fd < 0) return false;
  const bytes: number = libc("long read(int fd, void *buffer, size_t bytes)")(fd, name, NAME_BYTES);
  libc("int close(int fd)")(fd);
  return bytes === WAITER_NAME.length + 1 && name.toString("latin1", 0, bytes - 1) === WAITER_NAME;
}

/** Spares every hand-over a look at this process. Returns a function that gives it its own name back. */
export function passAsWaiter(): () => void {
  const prctl = libc("int prctl(int option, void *name, long a, long b, long c)");
  const own = Buffer.alloc(NAME_BYTES);
  prctl(PR_GET_NAME, own, 0, 0, 0);
  prctl(PR_SET_NAME, Buffer.from(`${WAITER_NAME}\0`), 0, 0, 0);
  return () => void prctl(PR_SET_NAME, own, 0, 0, 0);
}
