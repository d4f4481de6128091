import { messageOf } from "./errors.js";

export interface ConformanceResult {
  /** The rule, as a sentence. */
  rule: string;
  /** How it was broken. Absent if it was not. */
  problem?: string;
  /** Why it was not tried, if it was not. */
  skipped?: string;
  /** The operators that it covers and the device has refused, which therefore went unchecked. */
  refused?: string[];
}

/** What a rule may tell besides that it holds. */
export class Findings {
  readonly details: Omit<ConformanceResult, "rule">;

  constructor(details: Omit<ConformanceResult, "rule">) {
    this.details = details;
  }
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
      const outcome = await apply(check);
      results.push({ rule, ...(outcome instanceof Findings && outcome.details) });
    } catch (error) {
      results.push(error instanceof Skipped ? { rule, skipped: error.message } : { rule, problem: messageOf(error) });
    }
    onResult?.(results.at(-1) as ConformanceResult);
  }
  return results;
}
