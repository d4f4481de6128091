import { closeSync, constants, ftruncateSync, openSync, readFileSync, writeSync } from "node:fs";
import { orUndefined } from "../common/errors.js";
import { hashOf } from "../common/hash.js";
import { prlimit, setSoftLimit } from "./limits.js";
import type { Machine } from "./machine.js";
import { libc } from "./native.js";

/**
 * A waiting supervisor wakes now and then, but opens no device. It marks itself by setting its limit on real-time CPU
 * use to this value, which is some years. A limit is far quicker to read than a name or a variable.
 */
const WAITER_LIMIT = 0x7761_6974_6572n;
const RLIMIT_RTTIME = 15;
const CPUCLOCK_SCHED = 2;

/**
 * Remembers the processes that had none of these files open at the last scan, and the CPU time that each had used. A
 * process whose clock has not moved since cannot have opened anything, and reading its clock is twenty times as fast as
 * reading its open files. All of one user's requests share the list.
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
    const getTime = libc("int clock_gettime(int clock, void *time)");
    const time = new Uint32Array(4);
    const limit = new BigUint64Array(2);
    for (const pid of machine.processes.pids()) {
      // Where time is counted in ticks, as under gVisor, a short run may not show.
      const isExact = getTime((~pid << 3) | CPUCLOCK_SCHED, time) === 0 && (time[2] as number) % 1000 !== 0;
      const cpuTime = isExact ? (time[0] as number) * 1e9 + (time[2] as number) : Number.NaN;
      if (cleared.get(pid) !== cpuTime) {
        if (prlimit(pid, RLIMIT_RTTIME, null, limit) && limit[0] === WAITER_LIMIT) continue;
        this.suspects.push(pid);
      }
      this.#cpuTimes.set(pid, cpuTime);
    }
  }

  /** Clears all but these. Failing to store the list only costs time. */
  saveWithout(notCleared: Iterable<number>): void {
    for (const pid of notCleared) this.#cpuTimes.delete(pid);
    const pairs = new Float64Array(2 * this.#cpuTimes.size);
    let at = 0;
    this.#cpuTimes.forEach((cpuTime, pid) => {
      pairs[at++] = pid;
      pairs[at++] = cpuTime;
    });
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

/**
 * Has scans for holders skip this process. Returns a function that undoes it, to be called before any child is started.
 */
export function passAsWaiter(): () => void {
  return setSoftLimit(RLIMIT_RTTIME, WAITER_LIMIT) ?? (() => {});
}
