import { sleep } from "../common/async.js";
import { ChipmuxError, usageError } from "../common/errors.js";
import { listChoices, truncate } from "../common/text.js";
import { ownUid, userName } from "../host/users.js";
import type { SliceRunInfo } from "./list-types.js";
import { LOG_FORMAT } from "./protocol.js";
import { Channel, SUBMISSION_PREFIX } from "./ray/channel.js";
import type { RayClient } from "./ray/client.js";
import { allJobs, hasEnded, type RayJob, readJob } from "./ray/state.js";

/** Beyond the run's own grace period. */
const ORDERLY_STOP_MS = 60_000;
/** For about this long after a run has ended, Ray still lists its job as running. */
const DRIVER_EXIT_MS = 3000;
export const DOCTOR_COMMAND = "slice doctor";

/** What marks a Ray job as a run. */
export function runMetadata(command: string, graceMs: number, name = ""): Record<string, string> {
  const user = userName(ownUid());
  return { chipmux: String(LOG_FORMAT), user, name, command: truncate(command, 1000), graceMs: String(graceMs) };
}

/** The latest first. */
export function describeRuns(jobs: readonly RayJob[]): SliceRunInfo[] {
  return jobs
    .filter(({ metadata, submission_id }) => metadata.chipmux && submission_id?.startsWith(SUBMISSION_PREFIX))
    .map((job) => ({
      id: job.submission_id?.slice(SUBMISSION_PREFIX.length) ?? "",
      ...(job.metadata.name ? { name: job.metadata.name } : {}),
      user: job.metadata.user ?? "",
      command: job.metadata.command ?? "",
      startedMs: job.start_time,
      active: !hasEnded(job),
    }))
    .sort((a, b) => b.startedMs - a.startedMs);
}

/** With no id, this user's latest run; or, if it must be `active`, the only such one. */
export async function findRun(client: RayClient, typedId: string | undefined, active = false): Promise<SliceRunInfo> {
  const isOwn = (run: SliceRunInfo) =>
    run.user === userName(ownUid()) && run.command !== DOCTOR_COMMAND && (run.active || !active);
  const look = async () => {
    const runs = describeRuns(await allJobs(client));
    return typedId === undefined ? runs.filter(isOwn) : runsKnownAs(typedId, runs, isOwn);
  };
  let found = await look();
  if (active && found.length > 1) found = await sleep(DRIVER_EXIT_MS).then(look);
  if (active && found.length > 1)
    throw usageError(`you have ${found.length} runs`, `Name one: ${listChoices(found.map((run) => run.id))}.`);
  if (found[0]) return found[0];
  const message = typedId === undefined ? `you have no ${active ? "active " : ""}run` : `there is no run "${typedId}"`;
  throw new ChipmuxError("NO_SUCH_RUN", `${message} on this cluster`, "See `chipmux slice ls`.");
}

/** A whole id comes before the name of one of the user's own runs, and that before the start of an id. */
function runsKnownAs(typed: string, runs: SliceRunInfo[], isOwn: (run: SliceRunInfo) => boolean): SliceRunInfo[] {
  const name = typed.trim().toLowerCase();
  // Ray's own tools show an id with its prefix.
  const id = name.startsWith(SUBMISSION_PREFIX) ? name.slice(SUBMISSION_PREFIX.length) : name;
  const exact = runs.filter((run) => run.id === id);
  if (exact.length > 0) return exact;
  const named = runs.filter((run) => run.name?.toLowerCase() === name && isOwn(run));
  if (named.length > 0) return named;
  const begun = runs.filter((run) => id !== "" && run.id.startsWith(id));
  if (begun.length <= 1) return begun;
  throw usageError(`"${id}" could be ${listChoices(begun.slice(0, 4).map((run) => run.id))}`, "Give more of the id.");
}

/** Asks the driver, which sees its ranks out. Ray's own stop would kill it after 3 s, so that is the last resort. */
export async function stopRun(client: RayClient, id: string): Promise<void> {
  await new Channel(client, id).send("stop", "1");
  const submission = SUBMISSION_PREFIX + id;
  const graceMs = Number((await readJob(client, submission)).metadata.graceMs) || 0;
  const deadline = performance.now() + graceMs + ORDERLY_STOP_MS;
  while (!hasEnded(await readJob(client, submission))) {
    if (performance.now() > deadline) await client.text(`api/jobs/${submission}/stop`, { method: "POST" });
    await sleep(200);
  }
}
