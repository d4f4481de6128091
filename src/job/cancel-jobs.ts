import { sleep } from "../common/async.js";
import { ChipmuxError } from "../common/errors.js";
import type { StoredJob } from "../history/stored-job.js";
import { isActive } from "../history/types.js";
import type { Machine } from "../host/machine.js";
import { liveProcesses } from "../host/processes.js";
import { askToStop } from "../host/signals.js";
import { allClaims, type Claim } from "../inventory/claims.js";
import { endClaim } from "../lease/cancel.js";
import { requireOwner, type Target } from "./find.js";

const POLL_MS = 20;
/** How long a keeper with nothing left to stop gets to record the end. */
const RECORDING_MS = 15_000;

/**
 * Ends jobs, sweeps and leases, and returns once they are really over.
 * @param stopRemote Stops a job that runs on other hosts.
 */
export async function cancelTargets(
  machine: Machine,
  targets: readonly Target[],
  { graceMs, stopRemote }: { graceMs?: number; stopRemote(job: StoredJob): Promise<void> },
): Promise<void> {
  for (const target of targets) requireOwner(target, "end it");
  // All of them first, so that none starts on the devices that another gives up.
  for (const { job } of targets) if (job && isActive(job.info.state)) job.markCancelled();
  const claims = allClaims(machine);
  await Promise.all(
    targets.map(async (target) => {
      if (target.job?.info.type === "slice") await stopRemote(target.job);
      await end(machine, target, claims, graceMs);
    }),
  );
}

/** Whether there is anything of it left to stop. A lost job's processes can live on. */
export function isStoppable(machine: Machine, target: Target): boolean {
  const { job, claim } = target;
  if (claim || (job && isActive(job.info.state))) return true;
  // A slice run does not depend on the client that has lost sight of it.
  return (job?.info.type === "slice" && job.info.state === "lost") || claimsOf(target, allClaims(machine)).length > 0;
}

function claimsOf({ id, uid }: Target, claims: readonly Claim[]): Claim[] {
  return claims.filter((claim) => claim.uid === uid && [claim.job ?? claim.id, claim.sweep].includes(id));
}

/** A job can be granted, or join the queue, while it is being cancelled. So this looks until it has ended. */
async function end(machine: Machine, target: Target, firstClaims: Claim[], graceMs?: number): Promise<void> {
  let { job } = target;
  let claims = claimsOf(target, firstClaims);
  const hadClaims = claims.length > 0;
  const endClaims = () => Promise.all(claims.map((claim) => endClaim(machine, claim, graceMs)));
  // The lines hear first, so that they know who has cancelled them and how long they have.
  const firstEnded = endClaims();
  if (job && isActive(job.info.state) && (job.isSweep || !hadClaims)) askKeeperToStop(job);
  await firstEnded;
  for (let deadline = Date.now() + RECORDING_MS; job; await sleep(POLL_MS)) {
    job = job.refresh();
    if (!isActive(job.info.state)) return;
    claims = claimsOf(target, allClaims(machine));
    if (claims.length > 0) deadline = await endClaims().then(() => Date.now() + RECORDING_MS);
    if (Date.now() < deadline) continue;
    // Its processes have gone, but its sweep is suspended, and records that when it is continued.
    if (hadClaims) return;
    const fix = "It will not start. Its supervisor is in another container, or is suspended.";
    throw new ChipmuxError("STILL_IN_USE", `${target.id} could not be ended`, fix);
  }
}

/** The pid in a record is untrusted, so it must be that of the same process, and the owner's. */
function askKeeperToStop({ uid, submission }: StoredJob): void {
  const keeper = submission?.keeper;
  if (keeper && liveProcesses.describe(keeper.pid)?.uid === uid) askToStop(keeper);
}
