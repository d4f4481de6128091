import { withEarlyStopUndone } from "./early-stop.js";
import { prlimit } from "./limits.js";
import { withLineage } from "./lineage.js";
import { libc, O_CLOEXEC, systemError } from "./native.js";
import { asGiven } from "./raw-strings.js";
import { signalNumber } from "./signals.js";
import { isTerminal } from "./terminal.js";

export interface SpawnOptions {
  /** The executable's path. */
  file: string;
  argv: readonly string[];
  env: NodeJS.ProcessEnv;
  /** The child's descriptor → ours. Standard streams that are not named are inherited. */
  fds?: ReadonlyMap<number, number>;
  blockedSignals?: readonly NodeJS.Signals[];
  /** The logical CPUs that the child may run on. */
  cpus?: readonly number[];
  /** A name by which `findLineage` finds the child and all that it starts. */
  lineage?: string;
  /** Keeps it out of reach of what is sent to our process group. */
  ownGroup?: boolean;
}

export interface ReapedChild {
  pid: number;
  /** The child's own exit code, or 128 + `signal`. */
  exitCode: number;
  signal?: number;
}

const POSIX_SPAWN_SETPGROUP = 2;
const POSIX_SPAWN_SETSIGDEF = 4;
const POSIX_SPAWN_SETSIGMASK = 8;
const PR_SET_CHILD_SUBREAPER = 36;
const RLIMIT_MEMLOCK = 8;
const F_SETFD = 2;
const WNOHANG = 1;
/** Larger than glibc's and musl's opaque spawn structures. */
const OPAQUE_BYTES = 512;
/** Node ignores these for itself, and exec would pass that on. */
const IGNORED_BY_NODE: NodeJS.Signals[] = ["SIGPIPE", "SIGXFSZ"];

/**
 * Starts a child with posix_spawn(3) and returns its pid; collect it with `reapChild`. `child_process` will not do
 * for a supervisor: it owns the child's exit status, copies our page tables, and resets the signals that nohup ignores.
 */
export function spawnProcess(options: SpawnOptions): number {
  const { file, argv, env, fds = new Map<number, number>(), blockedSignals = [], cpus, lineage, ownGroup } = options;
  const actions = Buffer.alloc(OPAQUE_BYTES);
  const attributes = Buffer.alloc(OPAQUE_BYTES);
  libc("int posix_spawn_file_actions_init(void *actions)")(actions);
  libc("int posix_spawnattr_init(void *attributes)")(attributes);
  // Node marks even the standard streams close-on-exec, and before glibc 2.29 a dup2 onto itself does not undo that.
  const all = [...new Map([[0, 0], [1, 1], [2, 2], ...fds])];
  const inherited = all.flatMap(([theirs, ours]) => (theirs === ours ? ours : []));
  try {
    for (const fd of inherited) setCloseOnExec(fd, false);
    for (const [theirs, ours] of all.filter(([theirs, ours]) => theirs !== ours)) {
      libc("int posix_spawn_file_actions_adddup2(void *actions, int from, int to)")(actions, ours, theirs);
    }
    const flags = POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK | (ownGroup ? POSIX_SPAWN_SETPGROUP : 0);
    libc("int posix_spawnattr_setflags(void *attributes, short flags)")(attributes, flags);
    libc("int posix_spawnattr_setsigdefault(void *attributes, void *set)")(attributes, signalSet(IGNORED_BY_NODE));
    libc("int posix_spawnattr_setsigmask(void *attributes, void *set)")(attributes, signalSet(blockedSignals));

    const spawn = libc("int posix_spawn(void *, const char *, void *, void *, const char **, const char **)");
    const pid = new Int32Array(1);
    const variables = Object.entries(env).flatMap(([name, value]) => (value === undefined ? [] : `${name}=${value}`));
    const start = () =>
      spawn(pid, file, actions, attributes, [...argv.map(asGiven), null], [...variables.map(asGiven), null]);
    const startAsAsked = () => withLineage(lineage, () => withAffinity(cpus, start));
    const mayBeStopped = !blockedSignals.includes("SIGTSTP") && [0, 1, 2].some(isTerminal);
    const errno = mayBeStopped ? withEarlyStopUndone(startAsAsked) : startAsAsked();
    if (errno !== 0) throw systemError(`starting ${file}`, errno);
    return pid[0] as number;
  } finally {
    for (const fd of inherited) setCloseOnExec(fd, true);
    libc("int posix_spawn_file_actions_destroy(void *actions)")(actions);
    libc("int posix_spawnattr_destroy(void *attributes)")(attributes);
  }
}

function setCloseOnExec(fd: number, close: boolean): void {
  libc("int fcntl(int fd, int command, long flags)")(fd, F_SETFD, Number(close));
}

function bitSet(bits: readonly number[], bytes: number): Uint8Array {
  const set = new Uint8Array(bytes);
  for (const bit of bits) set[bit >> 3] = (set[bit >> 3] ?? 0) | (1 << (bit & 7));
  return set;
}

function signalSet(signals: readonly NodeJS.Signals[]): Uint8Array {
  const bits = signals.map((signal) => signalNumber(signal) - 1);
  return bitSet(bits, 128);
}

/** A child inherits the affinity of the thread that starts it. */
function withAffinity<T>(cpus: readonly number[] | undefined, start: () => T): T {
  if (!cpus) return start();
  const bytes = 1024;
  const setAffinity = libc("int sched_setaffinity(int pid, size_t bytes, void *set)");
  const own = new Uint8Array(bytes);
  libc("int sched_getaffinity(int pid, size_t bytes, void *set)")(0, bytes, own);
  if (setAffinity(0, bytes, bitSet(cpus, bytes)) !== 0) throw systemError(`binding to CPUs ${cpus.join(",")}`);
  try {
    return start();
  } finally {
    setAffinity(0, bytes, own);
  }
}

/** Makes orphaned descendants our children instead of init's, however they detach. */
export function becomeSubreaper(): void {
  const prctl = libc("int prctl(int option, long a, long b, long c, long d)");
  if (prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) !== 0) throw systemError("prctl");
}

/** Collects one child that has exited. Otherwise says whether any child is left. */
export function reapChild(): ReapedChild | "running" | "none" {
  const result = new Int32Array(1);
  const pid: number = libc("int waitpid(int pid, void *status, int options)")(-1, result, WNOHANG);
  if (pid <= 0) return pid === 0 ? "running" : "none";
  const status = result[0] as number;
  const signal = status & 0x7f;
  return signal ? { pid, exitCode: 128 + signal, signal } : { pid, exitCode: (status >> 8) & 0xff };
}

/** Kills a child that has not been collected yet, and collects it. */
export function killChild(pid: number): void {
  process.kill(pid, "SIGKILL");
  libc("int waitpid(int pid, void *status, int options)")(pid, null, 0);
}

export function createPipe(): { readEnd: number; writeEnd: number } {
  const ends = new Int32Array(2);
  if (libc("int pipe2(void *ends, int flags)")(ends, O_CLOEXEC) !== 0) throw systemError("pipe");
  return { readEnd: ends[0] as number, writeEnd: ends[1] as number };
}

/** Raises the limit on locked memory as far as needs no privilege, for this process and its later children. */
export function raiseMemlockLimit(): void {
  const limit = new BigUint64Array(2);
  if (prlimit(0, RLIMIT_MEMLOCK, null, limit)) prlimit(0, RLIMIT_MEMLOCK, limit.copyWithin(0, 1), null);
}
