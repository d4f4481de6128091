import { abortOnSignals } from "../../job/abort-on-signals.js";
import { openSweep } from "../../job/sweep/input.js";
import type { LineOutcome } from "../../job/sweep/line-job.js";
import { describeEnd, summarize } from "../../job/sweep/narrator.js";
import { runSweep } from "../../job/sweep/run-sweep.js";
import type { SweepOptions } from "../../job/sweep/types.js";
import type { WaitStatus } from "../../lease/options.js";
import { defineCommand, JSON_FLAG } from "../command.js";
import { detach } from "../detach.js";
import { pointToDoctor } from "../doctor-hint.js";
import { followInterrupt } from "../exit.js";
import { optionalCount } from "../flag-values.js";
import { JOB_FLAGS, jobOptions, LEASE_FLAGS, sayWaiting } from "../lease-flags.js";
import { print, printJson, say, sayError } from "../output.js";
import { printTable } from "../table.js";

const MOST_FAILURES_LISTED = 20;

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
    resume: { help: "continue the last sweep of FILE: run only the lines that have not succeeded" },
    detach: { short: "d", help: "return at once and print the sweep's id; see `jobs`, `wait` and `cancel`" },
    ...JSON_FLAG,
  },
  mostOperands: 1,
  async run(values, [file = "-"]) {
    const { logs, resume, json } = values;
    const parallel = optionalCount(values.jobs, "--jobs");
    const options: SweepOptions = { ...jobOptions(values), logs, parallel, resume };
    const { fd, ...source } = openSweep(file);
    if (values.detach) return detach({ source }, options, { json, input: fd });

    const signal = abortOnSignals(() => say("stopping the running jobs"));
    const result = await runSweep({ fd, ...source }, { ...options, onWait: sayFirstWait() }, { signal, say });
    const { exitCode, tookMs: _, logToExplain, ...report } = result;
    if (json) printJson({ schema: 1, ...report });
    else {
      printFailures(result.jobs.filter(({ status }) => status === "failed"));
      print(summarize(result));
    }
    if (logToExplain) pointToDoctor(logToExplain);
    if (result.error) sayError(result.error);
    if (result.failed + result.notRun > 0 && !json) say("to run only what has not succeeded, add --resume", "dim");
    return signal.aborted ? followInterrupt(exitCode, signal.reason) : exitCode;
  },
});

/** Once jobs are finishing, the slots that wait for each other are no news. */
function sayFirstWait(): (status: WaitStatus) => void {
  let hasSaid = false;
  return (status) => {
    if (!hasSaid) sayWaiting(status);
    hasSaid = true;
  };
}

function printFailures(failures: LineOutcome[]): void {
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
