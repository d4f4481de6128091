import { realpathSync } from "node:fs";
import { becomesTrue } from "../common/async.js";
import { ChipmuxError, orUndefined } from "../common/errors.js";
import { findLineage } from "../host/lineage.js";
import type { Machine } from "../host/machine.js";
import { liveProcesses, type ProcessStat, pidsBelow } from "../host/processes.js";
import { askToStop, DEFAULT_GRACE_MS, signalProcess } from "../host/signals.js";
import { askAllToStop } from "../host/stopping.js";
import { ownUid, userName } from "../host/users.js";
import { allClaims, type Claim, isLive, listRecords, readClaims } from "../inventory/claims.js";
import type { Cancellation } from "../inventory/record.js";
import { amendRecord } from "./claim-file.js";

/** How long a supervisor gets, beyond the grace period, to kill its job. A killed process gets as long to go. */
const SLACK_MS = 3000;

export function findClaim(machine: Machine, id: string): Claim | undefined {
  const { leases, tickets } = readClaims(
    machine,
    listRecords(machine, (name) => name.startsWith(`${id}.`)),
  );
  return leases[0] ?? tickets[0];
}

/**
 * Ends a lease or a ticket, and returns once it is really over: TERM first, and KILL after the grace period.
 * @param graceMs In place of the claim's own.
 */
export async function endClaim(machine: Machine, claim: Claim, graceMs?: number): Promise<void> {
  await endStage(machine, claim, { by: userName(ownUid()), graceMs });
  // A request can be granted while it is being cancelled.
  const granted = claim.stage === "ticket" && findClaim(machine, claim.id);
  if (granted && granted.stage === "lease") await endClaim(machine, granted, graceMs);
}

async function endStage(machine: Machine, claim: Claim, cancellation: Cancellation): Promise<void> {
  const graceMs = cancellation.graceMs ?? claim.graceMs ?? DEFAULT_GRACE_MS;
  const supervisor = findSupervisor(claim);
  const processes = findProcesses(claim);
  amendRecord(claim.path, { cancelled: cancellation });
  // A supervisor stops its own tree, and records why.
  if (supervisor) askToStop(supervisor);
  else askAllToStop(delegateStop(machine, processes, { ...cancellation, graceMs }, claim.id));

  // The record may also have been deleted, so its processes are asked about too.
  const watched = supervisor ? findLineage(claim.id) : processes;
  const isOver = () => !isLive(claim.path) && !watched.some((one) => liveProcesses.isRunning(one));
  const endsWithin = (ms: number) => becomesTrue(isOver, processes.length > 0 ? ms : 0);
  const killAllBut = (spared?: ProcessStat) => {
    for (const one of [...processes, ...findProcesses(claim)])
      if (one.pid !== spared?.pid) signalProcess(one, "SIGKILL");
  };
  if (await endsWithin(graceMs + (supervisor ? SLACK_MS : 0))) return;
  killAllBut(supervisor);
  if (await endsWithin(SLACK_MS)) return;
  killAllBut();
  if (await endsWithin(SLACK_MS)) return;
  const fix = "Its processes are in another container, belong to another user, or are stuck in a driver.";
  throw new ChipmuxError("STILL_IN_USE", `${claim.id} could not be ended`, fix);
}

/** A program's lease has none, and a job's may have been killed. */
function findSupervisor(claim: Claim): ProcessStat | undefined {
  return claim.type === "library" ? undefined : findLockers(claim).find((one) => isKeeperOf(claim, one));
}

/** All that keeps a claim alive, parents first. */
function findProcesses(claim: Claim): ProcessStat[] {
  const lineage = claim.stage === "lease" ? findLineage(claim.id) : [];
  const pids = [...findLockers(claim), ...lineage].map(({ pid }) => pid);
  return liveProcesses.families(pids).filter(({ pid }) => pid !== process.pid);
}

/**
 * Passes a stop on to the supervisors among `processes`, so that their jobs get one TERM and all of the grace.
 * @param processes Parents first.
 * @param cancellation Absent for a bare TERM, which sets no deadline.
 * @param ownId The lease that is being stopped.
 * @returns Those that still have to be sent TERM: all but what is below such a supervisor.
 */
export function delegateStop(
  machine: Machine,
  processes: ProcessStat[],
  cancellation: Cancellation | undefined,
  ownId: string,
): ProcessStat[] {
  const claims = orUndefined(() => allClaims(machine)) ?? [];
  const supervisors = new Set<number>();
  for (const claim of claims.filter(({ id, type }) => id !== ownId && type === "job")) {
    const supervisor = processes.find((one) => isKeeperOf(claim, one));
    if (supervisor && (!cancellation || amendRecord(claim.path, { cancelled: cancellation })))
      supervisors.add(supervisor.pid);
  }
  const lookedAfter = pidsBelow(supervisors, processes);
  return processes.filter(({ pid }) => !lookedAfter.has(pid));
}

/** A record gives the pid that its keeper has inside its own PID namespace. */
function isKeeperOf(claim: Claim, { pid, startTick }: ProcessStat): boolean {
  const ownPid = () => Number(liveProcesses.statusField(pid, "NSpid")?.split("\t").at(-1) ?? pid);
  return startTick === claim.startTick && (pid === claim.pid || ownPid() === claim.pid);
}

/**
 * The processes that have a record's lock: its keeper, and those that have inherited it.
 * The pid inside a record is untrusted, and so is never simply signalled.
 */
function findLockers({ path }: Claim): ProcessStat[] {
  const paths = new Set([orUndefined(() => realpathSync(path)) ?? path]);
  const descriptors = [...liveProcesses.openFiles(paths).openers.values()].flat();
  const locking = descriptors.filter(({ pid, fd }) =>
    /^lock:.* WRITE /m.test(liveProcesses.read(`${pid}/fdinfo/${fd}`) ?? ""),
  );
  return locking.flatMap(({ pid }) => (pid === process.pid ? [] : (liveProcesses.stat(pid) ?? [])));
}
