import { once } from "node:events";
import { type AddressInfo, createServer } from "node:net";
import { basename } from "node:path";
import { withoutUndefined } from "../../common/collections.js";
import { findInterpreter } from "../../doctor/python/interpreter.js";
import type { Environment } from "../../host/host.js";
import type { Ports } from "../protocol.js";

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

/** Chosen anew for each attempt, so that a straggler from the last one cannot join. */
export async function freePorts(): Promise<Ports> {
  const servers = [createServer(), createServer()];
  await Promise.all(servers.map((server) => once(server.listen(0), "listening")));
  const [jax = 0, torch = 0] = servers.map((server) => (server.address() as AddressInfo).port);
  for (const server of servers) server.close();
  return { jax, torch };
}
