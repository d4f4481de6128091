import { readLeases } from "../inventory/claims.js";
import { checkTimeIsAllowed } from "../lease/policy.js";
import type { Request } from "../lease/request.js";

const USUAL_HOLD_MS = 3_600_000;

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
