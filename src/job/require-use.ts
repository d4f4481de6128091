import { settlesWithin } from "../common/async.js";
import { formatDuration } from "../common/duration.js";
import { listChoices } from "../common/text.js";
import { idsOf } from "../inventory/discovery.js";
import type { Grant } from "../lease/grant.js";
import { lookAtUse } from "../lease/use.js";
import type { ForegroundCommand } from "./foreground.js";

/** A job may have its device open only briefly, so the looks stay close together until one has seen it. */
const LOOKS = { firstMs: 50, growth: 1.2, slowestMs: 1000 };

/**
 * Stops a job that has opened none of its devices within `limitMs`.
 * @returns Whether it has done so.
 */
export async function requireUse(grant: Grant, job: ForegroundCommand, limitMs: number): Promise<boolean> {
  const { machine } = grant.request;
  const devices = listChoices(idsOf(grant.devices));
  const deadline = performance.now() + limitMs;
  for (let pauseMs = LOOKS.firstMs; ; pauseMs = Math.min(pauseMs * LOOKS.growth, LOOKS.slowestMs)) {
    if (await settlesWithin(job.ended, Math.max(0, Math.min(pauseMs, deadline - performance.now())))) {
      const { exitCode } = await job.ended;
      if (exitCode === 0) machine.warn(`the job has ended without being seen to open ${devices}`);
      return false;
    }
    const isLast = performance.now() >= deadline;
    const { open, blind } = await lookAtUse(grant).catch(() => ({ open: false, blind: true }));
    if (open) return false;
    if (!isLast) continue;
    if (job.isEnding) return false;
    if (blind) {
      machine.warn(`cannot see whether the job has opened ${devices}, as when it runs under sudo, so it goes on`);
      return false;
    }
    machine.warn(`stopping the job: it has not opened ${devices} within ${formatDuration(limitMs)}`);
    void job.stop();
    return true;
  }
}
