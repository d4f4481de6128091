import type { Environment } from "../host/host.js";

// The history as programs get it, from the library and as JSON. Fields may be added, but none changed or removed.

/** The history stores a state as its position here, so a new one goes at the end. */
export const JOB_STATES = [
  "waiting",
  "running",
  "succeeded",
  "failed",
  "timedOut",
  "cancelled",
  "skipped",
  "lost",
] as const;

export type JobState = (typeof JOB_STATES)[number];

export function isActive(state: JobState): boolean {
  return state === "waiting" || state === "running";
}

export interface AttemptInfo {
  devices: string[];
  /** An ISO 8601 time. */
  startedAt: string;
  endedAt?: string;
  exitCode?: number;
  signal?: string;
}

/** The name, the command and all that follows `endedAt` are shown only to the job's owner and to root. */
export interface JobInfo {
  id: string;
  name?: string;
  user: string;
  command?: string;
  cwd?: string;
  /** Those of its latest attempt. */
  devices: string[];
  state: JobState;
  exitCode?: number;
  /** How often it has been started. */
  attempts: number;
  /** The id of the sweep that it is a line of. */
  sweep?: string;
  /** An ISO 8601 time. */
  submittedAt: string;
  startedAt?: string;
  endedAt?: string;
  /** A `rank` is one host's part in a slice run. */
  type?: "run" | "sweep" | "line" | "container" | "slice" | "rank";
  /** Its number in the sweep's file. */
  line?: number;
  /** The ids of the jobs that must succeed first. */
  after?: string[];
  /** The file that has its output, unless that went to a terminal or a program. */
  log?: string;
  signal?: string;
  /** Present when `requireUse` has stopped it. */
  unused?: boolean;
  cancelledBy?: string;
  /** Present for a lost job whose processes live on, under its lease. */
  stillRunning?: boolean;
  /** Why it never ran, or how it was lost. */
  reason?: string;
  attemptHistory?: AttemptInfo[];
}

export interface SweepInfo extends JobInfo {
  /** How many of its lines are in each state. */
  lines: Partial<Record<JobState, number>>;
  /** The folder of its lines' logs. */
  logs?: string;
}

export interface JobList {
  schema: 1;
  /** Present when `CHIPMUX_ROOT` is set. */
  simulated?: boolean;
  /** The oldest first. A sweep's lines are jobs too. */
  jobs: JobInfo[];
  sweeps: SweepInfo[];
  /** How many older ones the limit has left out. */
  omitted: number;
  warnings: string[];
}

/** A time is a `Date`, text such as `"2026-01-05"` or `"yesterday"`, or how long ago, such as `"7d"`. */
export interface Period {
  since?: Date | string;
  until?: Date | string;
}

export interface JobQuery extends Period {
  /** A name, a uid or `"all"`. The default is this user, or everybody for root. */
  user?: string;
  states?: readonly string[];
  /** How many of the latest to list, besides those that are running or waiting. The default is 500. */
  limit?: number;
  /** Where chipmux's settings are read from. The default is `process.env`. */
  env?: Environment;
}

export interface UsageQuery extends Period {
  /** A name or a uid. The default is everybody. */
  user?: string;
  kind?: string;
  env?: Environment;
}

export interface UsageRow {
  user: string;
  kind: string;
  /** How long the user had each device leased, added up. A job inside a hold or another job adds nothing. */
  deviceSeconds: number;
  /** How many ran in the period. */
  jobs: number;
  holds: number;
}

export interface Usage {
  schema: 1;
  simulated?: boolean;
  /** An ISO 8601 time. */
  since: string;
  until: string;
  /** The largest first. */
  usage: UsageRow[];
  warnings: string[];
}
