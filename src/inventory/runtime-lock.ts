import { lstatSync } from "node:fs";
import { withoutUndefined } from "../common/collections.js";
import { orUndefined } from "../common/errors.js";
import type { Machine } from "../host/machine.js";
import { inspectRangeLock } from "../host/range-lock.js";
import { userName } from "../host/users.js";
import type { Vendor } from "../vendors/vendor.js";
import type { RuntimeLock } from "./types.js";

const STATES = { locked: "live", free: "stale", unknown: "unknown" } as const;

export function readRuntimeLock(machine: Machine, { kind, runtimeLock }: Vendor): RuntimeLock | undefined {
  if (!runtimeLock) return undefined;
  const path = machine.path(runtimeLock.path);
  const stats = orUndefined(() => lstatSync(path));
  if (!stats) return undefined;
  const lock = inspectRangeLock(path, stats);
  const pid = lock.state === "locked" ? lock.pid : undefined;
  const locker = pid === undefined ? undefined : machine.processes.describe(pid);
  return withoutUndefined({
    kind,
    ...runtimeLock,
    state: STATES[lock.state],
    owner: userName(stats.uid),
    blocksOthers: (stats.mode & 0o006) !== 0o006,
    pid,
    user: locker && userName(locker.uid),
    command: locker?.command,
  });
}
