import { sleep } from "../../common/async.js";
import { ChipmuxError, usageError } from "../../common/errors.js";
import type { StoredJob } from "../../history/stored-job.js";
import { isActive } from "../../history/types.js";
import { Machine } from "../../host/machine.js";
import { isLive } from "../../inventory/claims.js";
import { findJobs, findLatestDetached, requireOwner } from "../../job/find.js";
import { defineCommand } from "../command.js";
import { dispatch } from "../dispatch.js";
import { pointToDoctor } from "../doctor-hint.js";
import { optionalCount, refuseBoth } from "../flag-values.js";
import { describeEnd, exitCodeFor } from "../job-end.js";
import { LogReader } from "../log-reader.js";
import { printJson, STDERR, STDOUT, say, warn, write } from "../output.js";

const FOLLOW_INTERVAL_MS = 100;

export const command = defineCommand({
  usage: "[ID] [OPTIONS]",
  details: "With no id it takes your latest detached job or sweep. It also says on stderr how the job ended.",
  flags: {
    follow: { short: "f", help: "keep printing until the job ends, and exit with its code" },
    tail: { value: "N", short: "n", help: "begin with the last N lines" },
    json: { help: "print its state and output as JSON" },
  },
  mostOperands: 1,
  offers: "jobs with logs",
  async run({ follow, tail, json }, typed) {
    refuseBoth({ follow, json }, "follow", "json");
    const lastLines = optionalCount(tail, "--tail", 0);
    let job = chooseJob(new Machine(process.env, warn), typed);
    if (job.info.type === "slice") return showSliceRun(job, { follow, json, tail });
    const path = logOf(job);
    const reader = new LogReader(path, lastLines);
    // Asked before each read, so that the last read comes after the job's last write.
    let active = mayWrite(job, path);
    if (json) {
      const { id, state } = job.info;
      const { needsDiagnosis: _, error: reason, ...outcome } = { exitCode: job.info.exitCode, ...job.ending };
      printJson({
        schema: 1,
        id,
        state,
        active,
        ...outcome,
        reason,
        log: path,
        output: Buffer.concat([...reader.read()]).toString(),
      });
      return 0;
    }

    for (;;) {
      for (const chunk of reader.read()) write(STDOUT, chunk);
      if (!follow || !active) break;
      await sleep(FOLLOW_INTERVAL_MS);
      job = job.refresh();
      active = mayWrite(job, path);
    }
    if (reader.isMidLine) write(STDERR, "\n");
    if (!reader.wasFound && job.info.attempts > 0) warn(`${path} has been removed`);
    say(`${job.info.id} ${describeEnd(job.info)}`, "dim");
    if (job.ending?.needsDiagnosis) pointToDoctor(path);
    return follow ? exitCodeFor(job) : 0;
  },
});

function chooseJob(machine: Machine, typed: string[]): StoredJob {
  const [job, ...others] = typed.length > 0 ? findJobs(machine, typed) : [findLatestDetached(machine)];
  if (others.length > 0) throw usageError("logs takes one id", "Ask for one at a time.");
  if (!job)
    throw new ChipmuxError("NO_SUCH_LEASE", "you have no detached job", "Logs are kept for `chipmux run --detach`.");
  requireOwner({ id: job.info.id, uid: job.uid }, "read its log");
  return job;
}

function logOf({ isSweep, info: { id, log } }: StoredJob): string {
  if (log !== undefined) return log;
  const fix = isSweep
    ? `Each of its lines has one: see \`chipmux jobs ${id}\`.`
    : "Logs are kept for `chipmux run --detach`.";
  throw new ChipmuxError("NO_SUCH_LEASE", `${id} has no log, because its output went to whoever started it`, fix);
}

/** A lost job's processes can live on, and they keep its log locked. */
function mayWrite({ info: { state } }: StoredJob, path: string): boolean {
  return isActive(state) || (state === "lost" && isLive(path));
}

function showSliceRun({ info, submission }: StoredJob, flags: { follow?: boolean; json?: boolean; tail?: string }) {
  if (flags.tail !== undefined)
    throw usageError("--tail cannot be used for a slice run", "Pipe its log through `tail`.");
  const address = submission?.options?.address;
  const words = [flags.follow && "--follow", flags.json && "--json", address && `--address=${address}`];
  return dispatch(["slice", "logs", info.id, ...words.filter((word) => typeof word === "string")]);
}
