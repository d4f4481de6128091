import { createReadStream } from "node:fs";
import { join } from "node:path";
import { formatDuration } from "../../common/duration.js";
import { errnoOf, usageError } from "../../common/errors.js";
import { plural, truncate } from "../../common/text.js";
import { signalExitCode } from "../../host/signals.js";
import { isTerminal } from "../../host/terminal.js";
import { startedWithHangupIgnored } from "../../job/signal-relay.js";
import { runSweep, type SweepOutcome } from "../../job/sweep.js";
import { LARGEST_SWEEP_BYTES, parseSweep, type SweepLine } from "../../job/sweep-file.js";
import { newClaimId } from "../../lease/claim-file.js";
import type { WaitStatus } from "../../lease/options.js";
import { defineCommand, JSON_FLAG, parseCount } from "../command.js";
import { pointToDoctor } from "../doctor-hint.js";
import { followInterrupt } from "../exit.js";
import { JOB_FLAGS, jobOptions, LEASE_FLAGS, sayWaiting } from "../lease-flags.js";
import { print, printJson, say, sayError } from "../output.js";
import { describeCancellation } from "../render.js";
import { printTable } from "../table.js";

const MOST_FAILURES_LISTED = 20;
/** In a longer sweep, successes that come faster than anybody reads are only counted. */
const MOST_JOBS_ALL_SHOWN = 100;
const PROGRESS_INTERVAL_MS = 200;

export const command = defineCommand({
  usage: "[FILE] [OPTIONS]",
  details:
    "Each line of FILE, or of stdin, is run by bash with --chips devices. Blank lines and # comments are skipped.\n" +
    "The exit code is 0 only if every job succeeded.",
  flags: {
    ...LEASE_FLAGS,
    ...JOB_FLAGS,
    jobs: { value: "N", short: "j", help: "run at most this many at once" },
    logs: { value: "FOLDER", help: "where the logs go (default: a new folder in ./chipmux-logs)" },
    ...JSON_FLAG,
  },
  mostOperands: 1,
  async run(values, [file = "-"]) {
    const options = jobOptions(values);
    const parallel = values.jobs === undefined ? undefined : parseCount(values.jobs, "--jobs");
    const lines = await readSweep(file);
    const logFolder = values.logs ?? join("chipmux-logs", `${new Date().toISOString().slice(0, 10)}-${newClaimId()}`);
    const interruption = abortOnSignals();
    const startedMs = Date.now();

    let done = 0;
    let lastSaidMs = 0;
    let logToExplain: string | undefined;
    const onOutcome = (outcome: SweepOutcome, needsDiagnosis: boolean) => {
      done++;
      if (needsDiagnosis) logToExplain ??= outcome.log;
      const routine = outcome.status === "succeeded" && done < lines.length && lines.length > MOST_JOBS_ALL_SHOWN;
      if (routine && Date.now() - lastSaidMs < PROGRESS_INTERVAL_MS) return;
      lastSaidMs = Date.now();
      const place = outcome.devices ? ` on ${outcome.devices.join(",")}` : "";
      const message = `[${done}/${lines.length}] ${describeEnd(outcome)}${place}: ${truncate(outcome.command, 80)}`;
      say(message, outcome.status === "failed" ? "red" : undefined);
    };
    // Once jobs are finishing, the slots that wait for each other are no news.
    let toldOfWait = false;
    const onWait = (status: WaitStatus) => {
      if (!toldOfWait) sayWaiting(status);
      toldOfWait = true;
    };
    const { outcomes, error } = await runSweep(lines, {
      ...options,
      logFolder,
      parallel,
      onOutcome,
      onWait,
      signal: interruption,
    });

    const count = (status: SweepOutcome["status"]) => outcomes.filter((outcome) => outcome.status === status).length;
    const totals = { succeeded: count("succeeded"), failed: count("failed"), notRun: count("not run") };
    if (values.json) printJson({ schema: 1, ...totals, logs: logFolder, jobs: outcomes, error });
    else {
      printFailures(outcomes.filter(({ status }) => status === "failed"));
      const notRun = totals.notRun > 0 ? `, ${totals.notRun} not run` : "";
      const took = formatDuration(Date.now() - startedMs);
      print(
        `${plural(lines.length, "job")} in ${took}: ${totals.succeeded} succeeded, ${totals.failed} failed${notRun}. Logs: ${logFolder}`,
      );
    }
    if (logToExplain) pointToDoctor(logToExplain);
    if (error) sayError(error);
    if (interruption.aborted) return followInterrupt(signalExitCode(interruption.reason), interruption.reason);
    return totals.failed > 0 ? 1 : (error?.exitCode ?? Math.min(1, totals.notRun));
  },
});

async function readSweep(file: string): Promise<SweepLine[]> {
  const source = file === "-" ? "the input" : file;
  if (file === "-" && isTerminal(0)) throw usageError("batch needs commands", "Name a file of them, or pipe them in.");
  const chunks: Buffer[] = [];
  let bytes = 0;
  try {
    for await (const chunk of file === "-" ? process.stdin : createReadStream(file)) {
      chunks.push(chunk);
      bytes += chunk.length;
      if (bytes > LARGEST_SWEEP_BYTES) break;
    }
  } catch (error) {
    const reason = errnoOf(error) === "ENOENT" ? "there is no such file" : errnoOf(error);
    throw usageError(`cannot read ${source}: ${reason}`, "Name a text file with one command a line.");
  }
  if (bytes > LARGEST_SWEEP_BYTES) throw usageError(`${source} is larger than 16 MiB`, "Split it up.");
  return parseSweep(Buffer.concat(chunks), source);
}

/** Aborts with the signal's name as its reason. */
function abortOnSignals(): AbortSignal {
  const controller = new AbortController();
  const nohup = startedWithHangupIgnored();
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"] as const) {
    process.on(signal, () => {
      if (signal === "SIGHUP" && nohup) return;
      say("stopping the running jobs");
      controller.abort(signal);
    });
  }
  return controller.signal;
}

function describeEnd(outcome: SweepOutcome): string {
  const { status, exitCode, timedOut, unused, cancelled, error } = outcome;
  if (status === "succeeded") return "ok";
  if (cancelled && !error) return describeCancellation(outcome);
  if (unused) return "opened no device";
  return timedOut ? "timed out" : (error ?? `exit ${exitCode}`);
}

function printFailures(failures: SweepOutcome[]): void {
  if (failures.length === 0) return;
  printTable(failures.slice(0, MOST_FAILURES_LISTED), [
    { title: "LINE", cell: ({ line }) => String(line) },
    { title: "FAILURE", cell: describeEnd },
    { title: "LOG", cell: ({ log }) => log },
    { title: "COMMAND", cell: ({ command }) => command },
  ]);
  if (failures.length > MOST_FAILURES_LISTED)
    print(`and ${failures.length - MOST_FAILURES_LISTED} more; --json lists them all`);
}
