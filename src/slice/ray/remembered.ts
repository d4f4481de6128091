import { closeSync, mkdirSync, openSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import * as v from "valibot";
import { becomesTrue } from "../../common/async.js";
import { ChipmuxError, messageOf, orUndefined } from "../../common/errors.js";
import { validate } from "../../common/validate.js";
import { tryLock } from "../../host/flock.js";
import type { Environment } from "../../host/host.js";
import { stateHome } from "../../host/state-home.js";

const CLUSTER_FORMAT = 1;

const schema = v.object({
  format: v.literal(CLUSTER_FORMAT),
  /** For messages, such as `2 simulated v4-16 slices`. */
  name: v.string(),
  /** The dashboard: a URL, or the absolute path of a Unix socket that leads to it. */
  address: v.string(),
  tokenPath: v.string(),
  /** A command that opens the way to `address` and then exits. It is run when nothing answers there. */
  reopen: v.optional(v.array(v.string())),
  /** What `slice down` needs. The rest of it belongs to whatever started the cluster. */
  started: v.looseObject({ by: v.string() }),
});

/** The cluster that `slice up` has started, which later commands use unless they are given another. */
export type RememberedCluster = v.InferOutput<typeof schema>;

export function rememberedPath(env: Environment): string {
  return join(stateHome(env), "cluster.json");
}

export function recallCluster(env: Environment): RememberedCluster | undefined {
  const path = rememberedPath(env);
  const text = orUndefined(() => readFileSync(path, "utf8"));
  try {
    return text === undefined ? undefined : validate(schema, JSON.parse(text));
  } catch (error) {
    const fix = "Delete it, and run `chipmux slice up` again.";
    throw new ChipmuxError("BAD_FILE", `${path} does not describe a cluster (${messageOf(error)})`, fix);
  }
}

export function rememberCluster(env: Environment, cluster: Omit<RememberedCluster, "format">): void {
  const path = rememberedPath(env);
  mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
  writeFileSync(`${path}.${process.pid}`, JSON.stringify({ format: CLUSTER_FORMAT, ...cluster }), { mode: 0o600 });
  renameSync(`${path}.${process.pid}`, path);
}

/** Two at once would each start a cluster, of which only one could be remembered and so stopped. */
export async function startInTurn<T>(
  env: Environment,
  say: (message: string) => void,
  start: () => Promise<T>,
): Promise<T> {
  const path = `${rememberedPath(env)}.lock`;
  mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
  const fd = openSync(path, "w", 0o600);
  try {
    if (!tryLock(fd, "exclusive")) say("waiting for another `chipmux slice up`");
    await becomesTrue(() => tryLock(fd, "exclusive"), Number.POSITIVE_INFINITY);
    return await start();
  } finally {
    closeSync(fd);
  }
}

export function forgetCluster(env: Environment): void {
  rmSync(rememberedPath(env), { force: true });
}
