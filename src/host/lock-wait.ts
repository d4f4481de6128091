import { spawn } from "node:child_process";
import { closeSync } from "node:fs";
import { deferred } from "../common/async.js";
import { ChipmuxError, orUndefined } from "../common/errors.js";
import { type LockMode, openRegularFile } from "./flock.js";

export interface AwaitedLock {
  path: string;
  mode: LockMode;
}

// Node cannot cancel a blocking flock(2), so each wait is a flock(1) that prints a line on winning and lets go.
// The shell ends them when its stdin closes, which happens even if this process is killed.
const WAIT_SCRIPT = `
command -v flock >/dev/null || exit 127
fd=3
for mode; do
  flock --no-fork "--$mode" /proc/self/fd/$fd echo &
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
  const waiter = fds.length === locks.length ? startWaiter(locks, fds) : undefined;
  for (const fd of fds) closeSync(fd);
  if (!waiter) return;

  const woken = deferred();
  const closed = deferred<number | null>();
  waiter.stdout?.once("data", () => woken.resolve());
  waiter.once("close", closed.resolve).once("error", closed.reject);
  await Promise.race([woken.promise, interrupted, closed.promise]);
  waiter.stdin?.destroy();
  if ((await closed.promise) === 127) {
    throw new ChipmuxError("SYSTEM_ERROR", "waiting for devices needs the flock command", "Install util-linux.");
  }
}

function startWaiter(locks: readonly AwaitedLock[], fds: readonly number[]) {
  return spawn("/bin/sh", ["-c", WAIT_SCRIPT, "chipmux-wait", ...locks.map(({ mode }) => mode)], {
    stdio: ["pipe", "pipe", "ignore", ...fds],
    // A group of its own, so that `kill 0` reaches nothing else.
    detached: true,
    env: { PATH: `/usr/bin:/bin:${process.env.PATH ?? ""}` },
  });
}
