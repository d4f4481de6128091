import { describeCancellation } from "../common/text.js";
import type { StoredJob } from "../history/stored-job.js";
import { isActive, type JobInfo } from "../history/types.js";

/** What follows a job's id in a sentence. */
export function describeEnd({ state, attempts, exitCode, signal, unused, cancelledBy, reason }: JobInfo): string {
  if (isActive(state)) return "has not ended yet";
  if (state === "lost") return `has no recorded end: ${reason ?? "its supervisor was killed, or the host went down"}`;
  if (attempts === 0)
    return `never ran: ${reason ?? (state === "cancelled" ? "it was cancelled" : "its sweep ended first")}`;
  if (state === "cancelled") return `was ${describeCancellation(cancelledBy)}`;
  if (unused) return "was stopped because it had opened none of its devices";
  if (state === "timedOut") return "was stopped at its time limit";
  const how = signal ? `was killed by ${signal}` : `exited with code ${exitCode}`;
  return reason ? `${how}: ${reason}` : how;
}

/** What a command that has waited for this job exits with. */
export function exitCodeFor({ info: { state, exitCode } }: StoredJob): number {
  return state === "succeeded" ? 0 : exitCode || 1;
}
