import { withinTime } from "../common/async.js";
import { withoutUndefined } from "../common/collections.js";
import { messageOf } from "../common/errors.js";
import type { Check, Exam, Finding } from "../vendors/checkup.js";
import type { CheckResult } from "./types.js";

const DEFAULT_TIMEOUT_MS = 5000;

export type Result = CheckResult & Pick<Finding, "outcome">;
export type Results = ReadonlyMap<string, Result>;

/** A check, bound to what it looks at. */
export interface BoundCheck extends Omit<Check, "run"> {
  timeoutMs?: number;
  run(earlier: Results): ReturnType<Check["run"]>;
}

export function bindCheck(check: Check, exam: Exam): BoundCheck {
  return { ...check, run: () => check.run(exam) };
}

/** Runs each id once, in order. A check is skipped if one that it comes after has failed, or was skipped in that way. */
export async function runChecks(checks: readonly BoundCheck[]): Promise<Results> {
  const results = new Map<string, Result>();
  for (const check of checks) {
    if (results.has(check.id)) continue;
    const earlier = (check.after ?? []).flatMap((id) => results.get(id) ?? []);
    const cause = earlier.map(({ id, status, cause }) => (status === "fail" ? id : cause)).find(Boolean);
    const finding = cause
      ? ({ status: "skip", summary: `Not checked, because ${cause} has failed`, cause } as const)
      : await runCheck(check, results);
    if (finding) results.set(check.id, withoutUndefined({ id: check.id, ...finding }));
  }
  return results;
}

/** One check that throws or hangs must not cost the others. */
async function runCheck(check: BoundCheck, earlier: Results): Promise<Finding | undefined> {
  try {
    return await withinTime(check.run(earlier), check.timeoutMs ?? DEFAULT_TIMEOUT_MS);
  } catch (error) {
    const fix = "If the cause is not on this host, report it with the file that `chipmux capture` writes.";
    return { status: "warn", summary: `The check could not be made: ${messageOf(error)}`, fix };
  }
}
