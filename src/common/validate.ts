import * as v from "valibot";
import { usageError } from "./errors.js";
import { LATEST_DATE_MS } from "./moment.js";

/** Checks `value` against `schema`, and hands `fail` one line that names the first field that is wrong. */
export function validate<S extends v.GenericSchema>(
  schema: S,
  value: unknown,
  fail: (problem: string) => Error = (problem) => new Error(problem),
): v.InferOutput<S> {
  const result = v.safeParse(schema, value, { abortEarly: true });
  if (result.success) return result.output;
  const [issue] = result.issues;
  const field = v.getDotPath(issue);
  throw fail(field ? `${field}: ${issue.message}` : issue.message);
}

/** Throws a usage error for the first option that is wrong. */
export function validateOptions(schema: v.GenericSchema, options: unknown): void {
  validate(schema, options, (problem) => usageError(problem, "Correct that option and try again."));
}

/** A time or a duration in milliseconds, as it is stored. */
export const timeSchema = v.pipe(v.number(), v.minValue(0), v.maxValue(LATEST_DATE_MS));
