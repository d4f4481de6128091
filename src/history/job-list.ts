import { groupBy, withoutUndefined } from "../common/collections.js";
import { usageError } from "../common/errors.js";
import { listChoices } from "../common/text.js";
import type { Machine } from "../host/machine.js";
import { ownUid } from "../host/users.js";
import { readLeases } from "../inventory/claims.js";
import type { Entry } from "./entry.js";
import { idNumber } from "./entry-format.js";
import { spanOf, usersNamed } from "./query.js";
import { readHistory, type SegmentReader } from "./reader.js";
import { readStatusFiles } from "./status-files.js";
import { type EntryLocation, readJobs, type StoredJob } from "./stored-job.js";
import {
  isActive,
  JOB_STATES,
  type JobInfo,
  type JobList,
  type JobQuery,
  type JobState,
  type SweepInfo,
} from "./types.js";

export const DEFAULT_LIMIT = 500;

/** @param foldsSweeps Leaves out the lines that have never started, for which their sweep's counts stand. */
export function queryJobs(machine: Machine, query: JobQuery, foldsSweeps = false): JobList {
  const { limit = DEFAULT_LIMIT, user = ownUid() === 0 ? "all" : String(ownUid()) } = query;
  if (!(limit >= 0)) throw usageError(`limit is "${limit}", which is not a count`, "Give a number, or Infinity.");
  const isWantedUser = usersNamed(user);
  const matches = filterOf(query);
  const readers = readHistory(machine, isWantedUser);
  const isFolded = (entry: Entry) => foldsSweeps && entry.sweepNumber !== 0 && entry.attempts === 0;
  const { locations, total } = findLatest(readers, limit, (entry) => !isFolded(entry) && matches(entry));
  const older = readStatusFiles(machine, (_, hasStatus) => hasStatus && isWantedUser(ownUid())).filter(
    ({ info: { state, submittedAt, endedAt = submittedAt } }) =>
      matches({
        state,
        submittedMs: Date.parse(submittedAt),
        lastedUntil: (ms) => isActive(state) || Date.parse(endedAt) >= ms,
      }),
  );
  const jobs = inOrder([...older, ...readJobs(locations)]);
  const shown = jobs.filter(({ info }, index) => index >= jobs.length - limit || isAtWork(info.state, info.sweep));
  return toList(machine, shown, total + older.length - shown.length);
}

/** Such a job is listed whatever the limit. A sweep's waiting lines are not, since there can be 100,000. */
function isAtWork(state: JobState, sweep: unknown): boolean {
  return state === "running" || (state === "waiting" && !sweep);
}

function filterOf(query: JobQuery): (job: Pick<Entry, "state" | "submittedMs" | "lastedUntil">) => boolean {
  const states = query.states?.map(parseState);
  const { sinceMs, untilMs } = spanOf(query, Date.now());
  const hasEnd = query.until !== undefined;
  return (job) =>
    (!states || states.includes(job.state)) && job.lastedUntil(sinceMs) && !(hasEnd && job.submittedMs > untilMs);
}

function parseState(typed: string): JobState {
  const plain = (name: string) =>
    name
      .toLowerCase()
      .replace(/[^a-z]/g, "")
      .replace("canceled", "cancelled");
  const state = JOB_STATES.find((known) => plain(known) === plain(typed));
  if (state) return state;
  throw usageError(`there is no state "${typed}"`, `Use ${listChoices(JOB_STATES)}.`);
}

/** Each user's latest matches, and all that are at work. Only these are then read whole. */
function findLatest(readers: SegmentReader[], limit: number, matches: (entry: Entry) => boolean) {
  const locations: EntryLocation[][] = [];
  const counts = new Map<number, number>();
  let total = 0;
  for (const reader of readers.toReversed()) {
    const offsets: number[] = [];
    const atWork: number[] = [];
    reader.scan((entry) => {
      if (!matches(entry)) return;
      offsets.push(entry.offset);
      if (entry.isUnfinished && isAtWork(entry.state, entry.sweepNumber)) atWork.push(entry.offset);
    });
    const taken = counts.get(reader.uid) ?? 0;
    const latest = offsets.slice(Math.max(0, offsets.length - Math.max(0, limit - taken)));
    locations.unshift([...new Set([...atWork, ...latest])].map((offset) => ({ reader, offset })));
    counts.set(reader.uid, taken + offsets.length);
    total += offsets.length;
  }
  return { locations: locations.flat(), total };
}

function inOrder(jobs: StoredJob[]): StoredJob[] {
  const compare = (a: string, b: string) => (a < b ? -1 : a > b ? 1 : 0);
  return jobs.sort(
    ({ info: a }, { info: b }) => compare(a.submittedAt, b.submittedAt) || (a.line ?? 0) - (b.line ?? 0),
  );
}

/** These jobs, and the lines of the sweeps among them that are in one of `states`. */
export function listWhole(machine: Machine, jobs: readonly StoredJob[], states?: readonly string[]): JobList {
  const matches = filterOf({ states });
  const lines: EntryLocation[] = [];
  scanLines(jobs, (reader, line) => {
    if (matches(line)) lines.push({ reader, offset: line.offset });
  });
  const byId = new Map([...jobs, ...readJobs(lines)].map((job) => [job.info.id, job]));
  return toList(machine, [...byId.values()]);
}

/** A sweep's lines come after it, in its own segment. */
function scanLines(jobs: readonly StoredJob[], visit: (reader: SegmentReader, line: Entry) => void): void {
  const sweeps = jobs.filter(({ isSweep }) => isSweep);
  const numbers = new Set(sweeps.map(({ info }) => idNumber(info.id)));
  const locations = sweeps.flatMap(({ location }) => location ?? []);
  for (const [reader, within] of groupBy(locations, ({ reader }) => reader)) {
    const first = within.reduce((least, { offset }) => Math.min(least, offset), Number.POSITIVE_INFINITY);
    reader.scan((entry) => numbers.has(entry.sweepNumber) && visit(reader, entry), first);
  }
}

export function toList(machine: Machine, jobs: readonly StoredJob[], omitted = 0): JobList {
  const sweeps = new Map<number, SweepInfo>();
  for (const { isSweep, info, submission } of jobs)
    if (isSweep) sweeps.set(idNumber(info.id), withoutUndefined({ ...info, logs: submission?.logs, lines: {} }));
  scanLines(jobs, (_, { sweepNumber, state }) => {
    const { lines } = sweeps.get(sweepNumber) as SweepInfo;
    lines[state] = (lines[state] ?? 0) + 1;
  });
  return withoutUndefined({
    schema: 1,
    simulated: machine.simulated || undefined,
    jobs: jobs.flatMap(({ isSweep, info }) => (isSweep ? [] : info)).map(markSurvivors(machine)),
    sweeps: [...sweeps.values()],
    omitted,
    warnings: machine.warnings,
  });
}

function markSurvivors(machine: Machine): (job: JobInfo) => JobInfo {
  let leased: Set<string> | undefined;
  return (info) => {
    if (info.state !== "lost") return info;
    leased ??= new Set(readLeases(machine).map(({ id, job = id }) => job));
    return leased.has(info.id) ? { ...info, stillRunning: true } : info;
  };
}
