import * as v from "valibot";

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
