import { groupBy, withoutUndefined } from "../common/collections.js";
import { isoTime } from "../common/moment.js";
import { shellJoin } from "../common/text.js";
import type { Environment } from "../host/host.js";
import { userName } from "../host/users.js";
import {
  environmentSchema,
  type JobEnding,
  type Progress,
  progressSchema,
  type Submission,
  submissionSchema,
} from "./details.js";
import type { Entry } from "./entry.js";
import type { ReadDetails, SegmentReader } from "./reader.js";
import type { JobInfo } from "./types.js";

/** A job or a sweep, as it was when it was read. */
export interface StoredJob {
  uid: number;
  isSweep: boolean;
  /** Absent if it is known from a status file. */
  location?: EntryLocation;
  info: JobInfo;
  /** These two are absent for another user's job. */
  submission?: Submission;
  ending?: JobEnding;
  environment(): Environment | undefined;
  /** Reads it again. One that has been removed since is lost. */
  refresh(): StoredJob;
  /** Tells its keeper, who looks before each attempt, that this user wants it ended. */
  markCancelled(): void;
}

/** Where an entry is. */
export interface EntryLocation {
  reader: SegmentReader;
  offset: number;
}

export function readJobs(locations: readonly EntryLocation[]): StoredJob[] {
  return [...groupBy(locations, ({ reader }) => reader)].flatMap(([reader, within]) =>
    reader.withDetails((read) => {
      const submissionOf = submissionsThrough(read);
      const offsets = within.map(({ offset }) => offset);
      return reader.mapEntries(offsets, (entry) =>
        toJob(reader, entry, submissionOf(entry), read(progressSchema, entry.progressAt, entry.id)),
      );
    }),
  );
}

/** A line is given what it shares with its sweep. */
function submissionsThrough(read: ReadDetails): (entry: Entry) => Submission | undefined {
  const sweeps = new Map<number, Submission | undefined>();
  return ({ id, submissionAt, sweepNumber }) => {
    const own = read(submissionSchema, submissionAt, id);
    if (own?.sweepAt === undefined) return own;
    if (!sweeps.has(own.sweepAt))
      sweeps.set(own.sweepAt, read(submissionSchema, own.sweepAt, sweepNumber.toString(36)));
    const { cwd, options, envAt } = sweeps.get(own.sweepAt) ?? {};
    return { ...own, cwd, options, envAt };
  };
}

function toJob(reader: SegmentReader, entry: Entry, submission?: Submission, progress?: Progress): StoredJob {
  const { name, command, cwd, type, line, after, log } = submission ?? {};
  const { signal, unused, cancelledBy, error } = progress?.ending ?? {};
  const info: JobInfo = withoutUndefined({
    id: entry.id,
    name,
    user: userName(reader.uid),
    command: Array.isArray(command) ? shellJoin(command) : command,
    cwd,
    devices: progress?.attempts.at(-1)?.devices ?? entry.devices,
    state: entry.state,
    exitCode: entry.exitCode,
    attempts: entry.attempts,
    sweep: entry.sweepNumber ? entry.sweepNumber.toString(36) : undefined,
    submittedAt: new Date(entry.submittedMs).toISOString(),
    startedAt: isoTime(entry.startedMs),
    endedAt: isoTime(entry.endedMs),
    type,
    line,
    after,
    log,
    signal,
    unused,
    cancelledBy,
    reason: error,
    attemptHistory: progress?.attempts.map(({ devices, startedMs, endedMs, exitCode, signal }) =>
      withoutUndefined({ devices, startedAt: isoTime(startedMs) ?? "", endedAt: isoTime(endedMs), exitCode, signal }),
    ),
  });
  const { offset, progressAt } = entry;
  const job: StoredJob = {
    uid: reader.uid,
    isSweep: entry.type === "sweep",
    location: { reader, offset },
    info,
    submission,
    ending: progress?.ending,
    environment: () =>
      reader.withDetails((read) => read(environmentSchema, submission?.envAt ?? 0, info.sweep ?? info.id))?.env,
    refresh() {
      // Those who wait for a job ask often.
      const isAsBefore = (now: Entry) =>
        now.id === info.id && now.state === info.state && now.progressAt === progressAt;
      if (reader.mapEntries([offset], isAsBefore)[0]) return job;
      const [fresh] = readJobs([{ reader, offset }]);
      return fresh?.info.id === info.id ? fresh : { ...job, info: { ...info, state: "lost" } };
    },
    markCancelled: () => reader.markCancelled(offset),
  };
  return job;
}
