import { basename } from "node:path";
import { withoutUndefined } from "../../common/collections.js";
import { findInterpreter } from "../../doctor/python/interpreter.js";
import type { Environment } from "../../host/host.js";

/** Ranks that disagree on one of these hang in their first collective. */
const FRAMEWORKS = ["jax", "jaxlib", "libtpu", "libtpu-nightly", "torch", "torch-xla", "torch-tpu"];

/**
 * Those of the command's own interpreter, if it is one, and otherwise of the active one.
 * @returns Nothing if the interpreter does not answer, which is not the same as having no framework.
 */
export async function frameworkVersions(
  program: string | undefined,
  env: Environment,
): Promise<Record<string, string> | undefined> {
  const named = /^python[\d.]*$/.test(basename(program ?? "")) ? program : undefined;
  const { python, finding } = await findInterpreter(env, named);
  if (finding.status === "fail") return undefined;
  const versions = FRAMEWORKS.map((name) => [name, python?.copiesOf(name)[0]?.version]);
  return withoutUndefined(Object.fromEntries(versions));
}
