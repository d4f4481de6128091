import { formatDuration } from "../common/duration.js";
import { formatMoment } from "../common/moment.js";
import { describeCancellation } from "../common/text.js";
import {
  type AttemptInfo,
  isActive,
  JOB_STATES,
  type JobInfo,
  type JobState,
  type SweepInfo,
} from "../history/types.js";
import { describeEnd } from "./job-end.js";
import type { Style } from "./output.js";
import { formatIds } from "./render.js";
import { type Column, printPairs, printTable } from "./table.js";

type Row = JobInfo | SweepInfo;

const STYLES: Partial<Record<JobState, Style>> = {
  waiting: "yellow",
  running: "cyan",
  succeeded: "green",
  failed: "red",
  timedOut: "red",
  lost: "red",
};

function stateWords(state: JobState): string {
  return state === "timedOut" ? "timed out" : state;
}

function stateInFull({ state, stillRunning }: JobInfo): string {
  return stillRunning ? "lost, still running" : stateWords(state);
}

function describeLines({ lines }: SweepInfo): string {
  return (
    JOB_STATES.flatMap((state) => (lines[state] ? `${lines[state]} ${stateWords(state)}` : [])).join(", ") || "no lines"
  );
}

/** How long it has run. Nobody knows that of a lost job. */
function timeTaken({ startedAt, endedAt, state }: JobInfo): string | undefined {
  const endMs = state === "running" ? Date.now() : endedAt && Date.parse(endedAt);
  return startedAt && endMs ? formatDuration(endMs - Date.parse(startedAt)) : undefined;
}

export function printJobs(rows: readonly Row[], { showsUser = true, showsSweep = true } = {}): void {
  const columns: Column<Row>[] = [
    { title: "ID", cell: ({ id }) => id },
    { title: "NAME", cell: ({ name }) => name },
    { title: "USER", cell: ({ user }) => (showsUser ? user : undefined) },
    { title: "STATE", cell: stateInFull, style: ({ state }) => STYLES[state] },
    { title: "EXIT", cell: ({ exitCode }) => exitCode?.toString() },
    { title: "TRIES", cell: ({ attempts }) => (attempts > 1 ? String(attempts) : undefined) },
    { title: "DEVICES", cell: ({ devices }) => formatIds(devices) },
    { title: "SUBMITTED", cell: ({ submittedAt }) => formatMoment(submittedAt).slice(5, -3) },
    { title: "TIME", cell: timeTaken },
    showsSweep
      ? { title: "SWEEP", cell: ({ sweep, line }) => sweep && [sweep, line ?? []].flat().join(":") }
      : { title: "LINE", cell: ({ line }) => line?.toString() },
    {
      title: "COMMAND",
      cell: (row) => ("lines" in row ? `[${describeLines(row)}] ${row.command ?? "batch"}` : row.command),
    },
  ];
  printTable(rows, columns);
}

/** All that is known of one job or sweep. */
export function printWhole(job: Row): void {
  const { id, name, user, state, command, cwd, devices, sweep, line, after, log, attemptHistory = [] } = job;
  const moment = (time?: string) => time && formatMoment(time);
  const isSweep = "lines" in job;
  const pairs: [string, string | undefined][] = [
    [isSweep ? "Sweep" : "Job", id],
    ["Name", name],
    ["User", user],
    ["State", describeState(job)],
    ["Command", command ?? (job.type ? undefined : "not known here, or shown only to its owner and root")],
    ["Folder", cwd],
    ["Line", sweep && `${line ?? "one"} of sweep ${sweep}`],
    ["After", after?.join(", ")],
    ["Devices", devices.join(",")],
    ["Submitted", moment(job.submittedAt)],
    ["Started", moment(job.startedAt)],
    ["Ended", moment(job.endedAt)],
    [state === "running" ? "Running for" : "Ran for", timeTaken(job)],
    ["Lines", isSweep ? describeLines(job) : undefined],
    ...(attemptHistory.length > 1 ? attemptHistory : []).map((attempt, index): [string, string] => [
      `Attempt ${index + 1}`,
      describeAttempt(attempt),
    ]),
    ["Log", job.attempts > 0 || !sweep ? log : undefined],
    ["Logs", isSweep ? job.logs : undefined],
  ];
  printPairs(pairs.flatMap(([term, value]) => (value ? [[term, value] as const] : [])));
}

function describeAttempt({ devices, startedAt, endedAt, exitCode }: AttemptInfo): string {
  const took = endedAt ? `for ${formatDuration(Date.parse(endedAt) - Date.parse(startedAt))}` : [];
  const place = devices.length > 0 ? `on ${devices.join(",")}` : [];
  return (
    [formatMoment(startedAt), place, took].flat().join(" ") + (exitCode === undefined ? "" : `, exit code ${exitCode}`)
  );
}

function describeState(job: JobInfo): string {
  const { state, attempts, cancelledBy } = job;
  if (state === "cancelled" && attempts > 0) return describeCancellation(cancelledBy);
  return isActive(state) || state === "succeeded" ? state : `${stateInFull(job)}: it ${describeEnd(job)}`;
}
