import { sleep } from "../common/async.js";
import { findLineage } from "../host/lineage.js";
import { Machine } from "../host/machine.js";
import { exitProcess } from "../host/native.js";
import { liveProcesses, ownProcessId } from "../host/processes.js";
import { DEFAULT_GRACE_MS, signalProcess } from "../host/signals.js";
import { askAllToStop } from "../host/stopping.js";
import type { Cancellation } from "../inventory/record.js";
import { delegateStop, findClaim } from "../lease/cancel.js";
import { KeptLease } from "../lease/kept-lease.js";
import type { Will } from "./heir.js";

// Keeps the lease of a job whose supervisor has been killed. The job is not its child, so it can only poll for its end.

const POLL_MS = 100;

const { killsJob, ...estate }: Will = JSON.parse(process.env.HEIR_WILL ?? "");
const { id, record } = estate;
const machine = new Machine();
let killAtMs = killsJob ? 0 : Number.POSITIVE_INFINITY;

/** TERM now, and KILL after the grace period. A second call can only set a new grace period. */
function stop({ by, graceMs }: Cancellation = {}): void {
  const cancellation = { by, graceMs: graceMs ?? record.graceMs ?? DEFAULT_GRACE_MS };
  const isFirst = killAtMs === Number.POSITIVE_INFINITY;
  if (isFirst) askAllToStop(delegateStop(machine, findLineage(id), cancellation, id));
  if (isFirst || (graceMs !== undefined && !killsJob)) killAtMs = Date.now() + cancellation.graceMs;
}

async function keepUntilTheJobEnds(): Promise<void> {
  process.on("SIGTERM", () => stop(lease.file.cancellation()));
  const { extendedMs } = findClaim(machine, id) ?? {};
  const lease = KeptLease.inherit(machine, { ...estate, record: { ...record, extendedMs, ...ownProcessId() } });
  lease.whenTimeIsUp(() => stop());

  // While one that we know of lives, there is no need to look for others.
  for (let survivors = findLineage(id); survivors.length > 0; survivors = findLineage(id)) {
    do {
      if (Date.now() >= killAtMs) for (const survivor of findLineage(id)) signalProcess(survivor, "SIGKILL");
      await sleep(POLL_MS);
    } while (survivors.some((survivor) => liveProcesses.isRunning(survivor)));
  }
  lease.release();
}

void keepUntilTheJobEnds().then(() => exitProcess(0));
