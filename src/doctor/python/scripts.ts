import * as v from "valibot";
import { orUndefined } from "../../common/errors.js";
import { packagePath } from "../../common/package.js";

/** `-B` keeps the interpreter from writing in its environment. */
export function probeCommand(python: string, script: "describe" | "compute", ...args: string[]): [string, ...string[]] {
  return [python, "-B", packagePath("python/chipmux/probes", `${script}.py`), ...args];
}

/** A script's report is marked, because start-up hooks and vendors' libraries print too. */
export function readReport<S extends v.GenericSchema>(schema: S, stdout: string): v.InferOutput<S> | undefined {
  return orUndefined(() => v.parse(schema, JSON.parse(stdout.match(/^chipmux:(\{.*)$/m)?.[1] ?? "")));
}
