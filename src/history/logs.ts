import { existsSync, lstatSync, mkdirSync, openSync, readdirSync, unlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { DAY_MS } from "../common/duration.js";
import { orUndefined } from "../common/errors.js";
import { isLocked, tryLock } from "../host/flock.js";
import type { Machine } from "../host/machine.js";
import { stateHome } from "../host/state-home.js";
import { privateFolder } from "./folders.js";

const LOG_DAYS = 90;
const LOG_BYTES = 10 * 2 ** 30;
/** However large, it is kept this long. */
const LEAST_LOG_DAYS = 7;

/** A detached job's output. It is locked for as long as any process has this descriptor. */
export interface Log {
  path: string;
  fd: number;
}

export function logFolder(machine: Machine): string {
  return join(stateHome(machine.env), "jobs");
}

/** In the user's home, or else beside the history. Undefined, with a warning, if neither can be written. */
export function createLog(machine: Machine, id: string): Log | undefined {
  try {
    return createLogIn(logFolder(machine), id);
  } catch {
    const log = orUndefined(() => createLogIn(privateFolder(machine, "logs"), id));
    const instead = log ? `it goes to ${log.path}` : "the job runs, and what it prints is thrown away";
    machine.warn(
      `cannot create a log in ${orUndefined(() => logFolder(machine)) ?? "your home"}, so ${instead}. Set XDG_STATE_HOME to move it.`,
    );
    return log;
  }
}

function createLogIn(folder: string, id: string): Log {
  mkdirSync(folder, { recursive: true, mode: 0o700 });
  const path = join(folder, `${id}.log`);
  const fd = openSync(path, "ax", 0o600);
  // Some network file systems have no locks.
  orUndefined(() => tryLock(fd, "exclusive"));
  return { path, fd };
}

/** Removes the logs beside this one that are past the bound. One that has a status file is kept for good. */
export function pruneLogsBeside(newest: string): void {
  const folder = dirname(newest);
  const logs = (orUndefined(() => readdirSync(folder)) ?? []).flatMap((name) => {
    const path = join(folder, name);
    const isPrunable = /^[a-z0-9]{7}\.log$/.test(name) && !existsSync(path.replace(/log$/, "json"));
    const stats = isPrunable ? orUndefined(() => lstatSync(path)) : undefined;
    return stats ? { path, size: stats.size, ageMs: Date.now() - stats.mtimeMs } : [];
  });
  let bytes = 0;
  for (const { path, size, ageMs } of logs.sort((a, b) => a.ageMs - b.ageMs)) {
    bytes += size;
    if (ageMs > (bytes > LOG_BYTES ? LEAST_LOG_DAYS : LOG_DAYS) * DAY_MS)
      orUndefined(() => isLocked(path, "shared") || unlinkSync(path));
  }
}
