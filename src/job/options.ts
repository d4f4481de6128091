import * as v from "valibot";
import { type Duration, parseDuration } from "../common/duration.js";
import { usageError } from "../common/errors.js";
import { validate } from "../common/validate.js";
import { DEFAULT_GRACE_MS } from "../host/signals.js";
import { showsUse } from "../lease/idle-watch.js";
import type { LeaseOptions } from "../lease/options.js";
import type { Request } from "../lease/request.js";

export interface JobOptions extends LeaseOptions {
  /** Stops the job once it has run this long, with exit code 124. Time in line does not count. */
  timeout?: Duration;
  /** Stops the job, with exit code 1, if it has opened none of its devices after running this long. */
  requireUse?: Duration;
  /** How long processes get between TERM and KILL. The default is 10 s. */
  grace?: Duration;
  /** Hides the nodes of other devices, with bubblewrap. */
  isolate?: boolean;
  /**
   * Whether to wait, under the lease, for the processes that the command leaves running. By default they are waited for
   * if it has succeeded, and stopped if it has not.
   */
  linger?: boolean;
  /** Starts it once these jobs have succeeded, and skips it if one does not. Each is an id, the start of one, or a name. */
  after?: readonly string[];
  /** How often to try again after a failure, on other devices where some are free. The default is never. */
  retries?: number;
}

export interface Limits {
  timeoutMs?: number;
  requireUseMs?: number;
  graceMs: number;
  /** When leftovers are waited for. The default is never. */
  linger?: "always" | "afterSuccess" | "never";
}

const MOST_RETRIES = 100;

const chainSchema = v.object({
  after: v.optional(v.array(v.string())),
  retries: v.optional(
    v.pipe(v.number(), v.integer(), v.minValue(0), v.maxValue(MOST_RETRIES, `must be at most ${MOST_RETRIES}`)),
  ),
});

/** @internal */
export function checkChainOptions(options: JobOptions): void {
  validate(chainSchema, options, (problem) => usageError(problem, "Correct that option and try again."));
}

/** @internal Attempts count from 0. A slice's rank has its own number, which a job without retries leaves alone. */
export function jobVariables(id: string, attempt: number, { retries }: JobOptions): Record<string, string> {
  return { CHIPMUX_JOB: id, ...(retries || attempt > 0 ? { CHIPMUX_ATTEMPT: String(attempt) } : {}) };
}

export function limitsOf({ timeout, requireUse, grace = DEFAULT_GRACE_MS, linger }: JobOptions): Limits {
  return {
    timeoutMs: parseLimit(timeout, "timeout"),
    requireUseMs: parseLimit(requireUse, "require-use"),
    graceMs: parseDuration(grace, "grace"),
    linger: linger === undefined ? "afterSuccess" : linger ? "always" : "never",
  };
}

function parseLimit(limit: Duration | undefined, name: string): number | undefined {
  const ms = limit === undefined ? undefined : parseDuration(limit, name);
  if (ms === 0) throw usageError(`a ${name} of 0 would stop the job at once`, "Give a time, or leave it out.");
  return ms;
}

/** @internal Refuses `requireUse` for a kind of device whose use cannot be seen. */
export function checkUseIsVisible({ requireUse }: JobOptions, { vendor, candidates }: Request): void {
  if (requireUse === undefined || candidates.some(showsUse)) return;
  throw usageError(
    `a ${vendor.kind} device is never opened, so its use cannot be required`,
    "Leave out --require-use.",
  );
}

export function checkCommand(command: readonly string[]): void {
  if (!Array.isArray(command) || command.some((word) => typeof word !== "string" || word.includes("\0"))) {
    throw usageError(
      "the command must be a list of strings, with no NUL in them",
      'For example: ["python", "train.py"]',
    );
  }
  if (command.length === 0)
    throw usageError("there is no command to run", "For example: chipmux run -- python train.py");
}
