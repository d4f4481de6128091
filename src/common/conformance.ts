import { messageOf } from "./errors.js";

export interface ConformanceResult {
  /** The rule, as a sentence. */
  rule: string;
  /** How it was broken. Absent if it was not. */
  problem?: string;
  /** Why it was not tried, if it was not. */
  skipped?: string;
}

/** Thrown by a rule that cannot be tried. */
export class Skipped extends Error {}

/** Tries each rule in turn. One that throws is broken. */
export async function checkRules<Check>(
  rules: Record<string, Check>,
  apply: (check: Check) => unknown,
  onResult?: (result: ConformanceResult) => void,
): Promise<ConformanceResult[]> {
  const results: ConformanceResult[] = [];
  for (const [rule, check] of Object.entries(rules)) {
    try {
      await apply(check);
      results.push({ rule });
    } catch (error) {
      results.push(error instanceof Skipped ? { rule, skipped: error.message } : { rule, problem: messageOf(error) });
    }
    onResult?.(results.at(-1) as ConformanceResult);
  }
  return results;
}
