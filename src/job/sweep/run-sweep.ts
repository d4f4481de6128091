import { accessSync, constants, mkdirSync } from "node:fs";
import { join, resolve } from "node:path";
import { ChipmuxError, errnoOf, orUndefined } from "../../common/errors.js";
import { newId } from "../../common/ids.js";
import { shellJoin } from "../../common/text.js";
import { privateFolder } from "../../history/folders.js";
import { Machine } from "../../host/machine.js";
import { warnThrough } from "../../lease/options.js";
import { prepareJob } from "../prepare.js";
import { submit } from "../submission.js";
import { readSweep, type SweepSource } from "./input.js";
import { Ledger } from "./ledger.js";
import type { SweepLine } from "./lines.js";
import { describeResume, lastingOptions, withEarlierOptions } from "./resume.js";
import { Sweep } from "./sweep.js";
import type { SweepHooks, SweepOptions, SweepResult } from "./types.js";

/** Runs each line as a job of its own. Throws, with nothing started or recorded, for what is wrong from the outset. */
export async function runSweep(source: SweepSource, given: SweepOptions, hooks: SweepHooks): Promise<SweepResult> {
  const { id = newId(), log, signal, say } = hooks;
  const machine = new Machine(given.env, warnThrough(given));
  const input = readSweep(source);
  const firstLines = await awaitFirstLines(input, signal);

  const ledger = openLedger(machine, source, firstLines, given);
  const earlier = ledger.earlierSweeps.at(-1);
  const settled = withEarlierOptions(given, earlier);
  const { logs: chosenLogs, parallel: _, resume, ...options } = settled;
  const { request } = await prepareJob(machine, options);
  if (resume) say(describeResume(earlier));

  // Nothing has been written up to here.
  const logs = createLogFolder(machine, chosenLogs, id);
  const submitted = await submit(machine, id, options, describeSubmission(source, log, logs));
  const lasting = lastingOptions(settled);
  ledger.begin(id, lasting);

  const sweep = new Sweep({ ...hooks, ...submitted, request, options, lasting, ledger, logs });
  sweep.add(firstLines);
  hooks.onSubmitted?.(id, submitted.awaited);
  return sweep.run(input);
}

/** All of a file's lines, or the first that a pipe gives. A pipe may never give any, so `signal` ends the wait. */
function awaitFirstLines(input: AsyncGenerator<SweepLine[]>, signal: AbortSignal): Promise<SweepLine[]> {
  return new Promise((resolve, reject) => {
    const abort = () =>
      reject(new ChipmuxError("ABORTED", "the sweep was stopped before its first line", "Nothing was run."));
    if (signal.aborted) abort();
    signal.addEventListener("abort", abort);
    input.next().then(({ value }) => resolve(value), reject);
  });
}

function openLedger(
  machine: Machine,
  { path }: SweepSource,
  firstLines: SweepLine[],
  { resume }: SweepOptions,
): Ledger {
  const commands = firstLines.map(({ command }) => command);
  return new Ledger(machine, { path, cwd: process.cwd(), commands }, resume === true);
}

function describeSubmission({ path = "-" }: SweepSource, log: string | undefined, logs: string) {
  return { type: "sweep", command: shellJoin(["batch", path]), log, logs: resolve(logs) } as const;
}

/** A folder that was not asked for must not keep the sweep from running, as where the home is read-only. */
function createLogFolder(machine: Machine, chosen: string | undefined, id: string): string {
  const name = `${new Date().toISOString().slice(0, 10)}-${id}`;
  const folder = chosen ?? join("chipmux-logs", name);
  try {
    mkdirSync(folder, { recursive: true });
    accessSync(folder, constants.W_OK);
    return folder;
  } catch (error) {
    const message = `cannot write logs in ${folder}`;
    const instead = chosen === undefined ? orUndefined(() => privateFolder(machine, `logs/${name}`)) : undefined;
    if (!instead)
      throw new ChipmuxError("BAD_FILE", `${message} (${errnoOf(error)})`, "Name another folder with --logs.", {
        cause: error,
      });
    machine.warn(`${message}, so they go to ${instead}`);
    return instead;
  }
}
