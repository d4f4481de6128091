import { existsSync, readdirSync, readFileSync, statSync } from "node:fs";
import * as v from "valibot";
import { withoutUndefined } from "../common/collections.js";
import { orUndefined } from "../common/errors.js";
import { isoTime } from "../common/moment.js";
import { isLocked } from "../host/flock.js";
import type { Machine } from "../host/machine.js";
import { ownUid, userName } from "../host/users.js";
import { endingSchema } from "./details.js";
import { stateAfter } from "./job-recorder.js";
import { logFolder } from "./logs.js";
import type { StoredJob } from "./stored-job.js";

// Detached job status 1: ID.json beside ID.log, which says how the job ended and nothing else. It is read, not written.

const statusSchema = v.object({ format: v.literal(1), ...endingSchema.entries });

/** This user's jobs that have such a file, or whose log is all that this host knows of them. */
export function readStatusFiles(machine: Machine, isWanted: (id: string, hasStatus: boolean) => boolean): StoredJob[] {
  const folder = orUndefined(() => logFolder(machine));
  const names = new Set(folder === undefined ? [] : orUndefined(() => readdirSync(folder)));
  const ids = [...names].flatMap((name) => name.match(/^([a-z0-9]+)\.log$/)?.[1] ?? []);
  return ids
    .filter((id) => isWanted(id, names.has(`${id}.json`)))
    .flatMap((id) => orUndefined(() => readJob(id, `${folder}/${id}`)) ?? []);
}

function readJob(id: string, stem: string): StoredJob {
  const log = `${stem}.log`;
  // Asked first, because the status is written before the log is closed.
  const isRunning = orUndefined(() => isLocked(log, "shared"));
  const ending = orUndefined(() => v.parse(statusSchema, JSON.parse(readFileSync(`${stem}.json`, "utf8"))));
  const { birthtimeMs, mtimeMs } = statSync(log);
  const { exitCode, signal, unused, cancelledBy, error } = ending ?? {};
  const reason = existsSync(`${stem}.json`) ? error : "this host has its log, but no record of it";
  const job: StoredJob = {
    uid: ownUid(),
    isSweep: false,
    ending,
    info: withoutUndefined({
      id,
      user: userName(ownUid()),
      devices: [],
      state: ending ? stateAfter(ending) : isRunning ? "running" : "lost",
      exitCode,
      attempts: error ? 0 : 1,
      submittedAt: new Date(Math.min(birthtimeMs || mtimeMs, mtimeMs)).toISOString(),
      endedAt: ending && isoTime(statSync(`${stem}.json`).mtimeMs),
      log,
      signal,
      unused,
      cancelledBy,
      reason: isRunning && !ending ? undefined : reason,
    }),
    refresh: () => orUndefined(() => readJob(id, stem)) ?? { ...job, info: { ...job.info, state: "lost" } },
    environment: () => undefined,
    markCancelled() {},
  };
  return job;
}
