import { spawn } from "node:child_process";
import { closeSync } from "node:fs";
import { deferred, settlesWithin } from "../common/async.js";
import { ChipmuxError, orUndefined } from "../common/errors.js";
import { type LockMode, openRegularFile } from "./flock.js";

export interface AwaitedLock {
  path: string;
  mode: LockMode;
}

const TEARDOWN_MS = 200;
const AFTER_FAILURE_MS = 500;

// Node cannot cancel a blocking flock(2), so each wait is a flock(1) that lets go as soon as it wins. However one ends,
// its status is printed. The shell ends them all when its stdin closes, which happens even if this process is killed.
const WAIT_SCRIPT = `
fd=3
for mode; do
  { trap : TERM; flock --no-fork "--$mode" /proc/self/fd/$fd true; echo $?; } &
  fd=$((fd + 1))
done
read -r line
trap '' TERM
kill 0
wait`;

/** Sleeps in the kernel until one of `locks` could be taken, or `interrupted` resolves. It is a cue to try again. */
export async function waitForAnyLock(locks: readonly AwaitedLock[], interrupted: Promise<unknown>): Promise<void> {
  const fds = locks.flatMap(({ path }) => orUndefined(() => openRegularFile(path)) ?? []);
  // A file that has gone was released.
  const shell = fds.length === locks.length ? startShell(locks, fds) : undefined;
  for (const fd of fds) closeSync(fd);
  if (!shell) return;

  const firstStatus = deferred<number>();
  const exited = deferred();
  shell.stdout?.once("data", (text) => firstStatus.resolve(Number.parseInt(text, 10)));
  shell.once("exit", () => exited.resolve()).once("error", exited.reject);
  const status = await Promise.race([firstStatus.promise, interrupted.then(() => 0), exited.promise.then(() => 1)]);

  shell.stdin?.destroy();
  // A supervisor reaps every child of its process, so this one must be gone before a job starts.
  if (!(await settlesWithin(exited.promise, TEARDOWN_MS)) || shell.signalCode) {
    orUndefined(() => process.kill(-(shell.pid as number), "SIGKILL"));
    await exited.promise;
  }
  shell.stdout?.destroy();
  if (status === 127) {
    throw new ChipmuxError("SYSTEM_ERROR", "waiting for devices needs the flock command", "Install util-linux.");
  }
  // If flock keeps failing, the wait becomes a slow poll instead of a spin.
  if (status !== 0) await settlesWithin(interrupted, AFTER_FAILURE_MS);
}

function startShell(locks: readonly AwaitedLock[], fds: readonly number[]) {
  return spawn("/bin/sh", ["-c", WAIT_SCRIPT, "chipmux-wait", ...locks.map(({ mode }) => mode)], {
    stdio: ["pipe", "pipe", "ignore", ...fds],
    // A group of its own, so that `kill 0` reaches nothing else.
    detached: true,
    env: { PATH: `/usr/bin:/bin:${process.env.PATH ?? ""}` },
  });
}
