import { type Duration, parseDuration } from "../common/duration.js";
import { usageError } from "../common/errors.js";
import { DEFAULT_GRACE_MS } from "../host/signals.js";
import { readLeases } from "../inventory/claims.js";
import { checkTimeIsAllowed } from "../lease/policy.js";
import type { Request } from "../lease/request.js";
import type { JobOptions } from "./options.js";

const USUAL_HOLD_MS = 3_600_000;

export interface Limits {
  timeoutMs?: number;
  requireUseMs?: number;
  graceMs: number;
  /** When leftovers are waited for. The default is never. */
  linger?: "always" | "afterSuccess" | "never";
}

/** The limits as they were asked for, before the policy has its say. */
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

/** How long a job may run: what it has asked for, if the policy allows that, or else the policy's default. */
export function jobTimeLimit({ machine, allowance }: Request, askedMs: number | undefined): number | undefined {
  if (askedMs !== undefined) checkTimeIsAllowed(allowance, askedMs, "a timeout");
  if (askedMs !== undefined || allowance.defaultMs === undefined) return askedMs;
  // It ends with the job that it is part of, which may have been given longer.
  const isInsideJob = readLeases(machine).some(({ id, type }) => id === machine.env.CHIPMUX_LEASE && type === "job");
  return isInsideJob ? undefined : allowance.defaultMs;
}

export function holdTimeLimit({ allowance }: Request, askedMs: number | undefined): number {
  if (askedMs !== undefined) checkTimeIsAllowed(allowance, askedMs, "a hold");
  return askedMs ?? Math.min(USUAL_HOLD_MS, allowance.defaultMs ?? USUAL_HOLD_MS);
}
