import { setTimeout as pause } from "node:timers/promises";
import { ChipmuxError } from "../common/errors.js";
import type { StoredJob } from "../history/stored-job.js";
import { isActive, type JobInfo } from "../history/types.js";
import { throwIfAborted } from "../lease/aborted.js";

const POLL = { firstMs: 20, growth: 1.5, slowestMs: 250 };

/** Looks at some jobs until `isEnough` or `signal` says so, and gives them as they were then. */
export async function watchJobs(
  jobs: readonly StoredJob[],
  isEnough: (jobs: readonly JobInfo[]) => boolean,
  signal?: AbortSignal,
): Promise<StoredJob[]> {
  let latest = [...jobs];
  for (let pauseMs = POLL.firstMs; ; pauseMs = Math.min(pauseMs * POLL.growth, POLL.slowestMs)) {
    if (isEnough(latest.map(({ info }) => info)) || signal?.aborted) return latest;
    await pause(pauseMs, undefined, { signal }).catch(() => {});
    latest = latest.map((job) => (isActive(job.info.state) ? job.refresh() : job));
  }
}

export function haveEnded(jobs: readonly JobInfo[]): boolean {
  return !jobs.some(({ state }) => isActive(state));
}

/** Returns once all have succeeded, and throws as soon as one has not. */
export async function requireSuccess(jobs: readonly StoredJob[], signal: AbortSignal): Promise<void> {
  const isSetback = ({ state }: JobInfo) => !isActive(state) && state !== "succeeded";
  const latest = await watchJobs(jobs, (all) => haveEnded(all) || all.some(isSetback), signal);
  throwIfAborted(signal);
  const setback = latest.find(({ info }) => isSetback(info))?.info;
  if (!setback) return;
  const how = { failed: "has failed", timedOut: "has timed out" }[setback.state as string] ?? `was ${setback.state}`;
  const subject = setback.name ? `${setback.name} (${setback.id})` : setback.id;
  const fix = `This job is skipped. See \`chipmux jobs ${setback.id}\`.`;
  throw new ChipmuxError("SKIPPED", `${subject}, which it was to follow, ${how}`, fix);
}
