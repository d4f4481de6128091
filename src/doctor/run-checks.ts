import { withoutUndefined } from "../common/collections.js";
import { messageOf, usageError } from "../common/errors.js";
import { listChoices, splitList } from "../common/text.js";
import { withinTime } from "../inventory/vendor-call.js";
import type { Check, Finding } from "../vendors/checkup.js";
import type { CheckResult } from "./types.js";

const DEFAULT_TIMEOUT_MS = 5000;

export type Result = CheckResult & Pick<Finding, "outcome">;
export type Results = ReadonlyMap<string, Result>;

/** A check, bound to what it looks at. */
export interface BoundCheck extends Omit<Check, "run"> {
  timeoutMs?: number;
  run(earlier: Results): ReturnType<Check["run"]>;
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

/**
 * Reads `jax`, `JAX.*` and `jax.libtpu` alike, as an id or its beginning.
 * @param known Every id, whether or not it applies on this host.
 */
export function idMatcher(typed: readonly string[], known: readonly string[]): (id: string) => boolean {
  const prefixes = typed.flatMap(splitList).map((text) => text.toLowerCase().replace(/\.?\*?$/, ""));
  const begins = (id: string, prefix: string) => `${id}.`.startsWith(`${prefix}.`);
  const unknown = prefixes.length === 0 ? "" : prefixes.find((prefix) => !known.some((id) => begins(id, prefix)));
  if (unknown !== undefined) {
    const siblings = known.filter((id) => begins(id, unknown.split(".")[0] ?? ""));
    const choices = siblings.length > 0 ? siblings : known.map((id) => id.split(".")[0] ?? "");
    throw usageError(`there is no check "${unknown}"`, `Use ${listChoices([...new Set(choices)].sort())}.`);
  }
  return (id) => prefixes.some((prefix) => begins(id, prefix));
}
