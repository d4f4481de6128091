import { realpathSync } from "node:fs";
import { becomesTrue } from "../common/async.js";
import { ChipmuxError, orUndefined } from "../common/errors.js";
import type { Machine } from "../host/machine.js";
import { liveProcesses, type ProcessStat } from "../host/processes.js";
import { askToStop, signalProcess } from "../host/signals.js";
import { ownUid, userName } from "../host/users.js";
import { type Claim, isLive, readClaims } from "../inventory/claims.js";

const AFTER_KILL_MS = 3000;

/** The lease or waiting request with this id, which must be the caller's own unless the caller is root. */
export function findOwnClaim(machine: Machine, typedId: string): Claim {
  const { leases, tickets } = readClaims(machine);
  const claim = [...leases, ...tickets].find(({ id }) => id === typedId.trim().toLowerCase());
  if (!claim) {
    const message = `no lease or waiting request has the id "${typedId}"`;
    throw new ChipmuxError("NO_SUCH_LEASE", message, "It may have ended already; see `chipmux queue`.");
  }
  if (claim.uid === ownUid() || ownUid() === 0) return claim;
  const owner = userName(claim.uid);
  throw new ChipmuxError("PERMISSION_DENIED", `${claim.id} belongs to ${owner}`, `Only ${owner} or root can end it.`);
}

/** Ends a lease or a wait, and returns once it is really over: TERM first, and KILL after `graceMs`. */
export async function endClaim(claim: Claim, graceMs: number): Promise<void> {
  // A request can be granted while it is being cancelled.
  const records = [claim.path, claim.path.replace(/\.ticket$/, ".lease")];
  const isOver = () => !records.some(isLive);
  const isSupervisor = ({ pid, startTick }: ProcessStat) => pid === claim.pid && startTick === claim.startTick;
  const findProcesses = () => {
    const keepers = findKeepers(records);
    return [...keepers, ...liveProcesses.descendants(keepers.map(({ pid }) => pid))];
  };

  const first = findProcesses();
  // A supervisor passes the signal on and cleans up. If it has been killed, that falls to us.
  const supervisor = first.find(isSupervisor);
  for (const target of supervisor ? [supervisor] : new Map(first.map((one) => [one.pid, one])).values())
    askToStop(target);
  const isFinished = () => isOver() && (supervisor !== undefined || !first.some((one) => liveProcesses.isRunning(one)));
  if (await becomesTrue(isFinished, first.length > 0 ? graceMs : 0)) return;

  for (const spareSupervisor of [true, false]) {
    for (const target of [...first, ...findProcesses()]) {
      if (!(spareSupervisor && isSupervisor(target))) signalProcess(target, "SIGKILL");
    }
    if (await becomesTrue(isFinished, first.length > 0 ? AFTER_KILL_MS : 0)) return;
  }
  const fix = "Its processes are in another container, belong to another user, or are stuck in a driver.";
  throw new ChipmuxError("STILL_IN_USE", `${claim.id} could not be ended`, fix);
}

/** The processes that hold a record's lock. The pid inside a record is untrusted, and so is never simply signalled. */
function findKeepers(records: readonly string[]): ProcessStat[] {
  const paths = new Set(records.flatMap((path) => orUndefined(() => realpathSync(path)) ?? []));
  const descriptors = [...liveProcesses.openFiles(paths).openers.values()].flat();
  const locking = descriptors.filter(({ pid, fd }) =>
    /^lock:.* WRITE /m.test(liveProcesses.read(`${pid}/fdinfo/${fd}`) ?? ""),
  );
  return locking.flatMap(({ pid }) => (pid === process.pid ? [] : (liveProcesses.stat(pid) ?? [])));
}
