import { existsSync, readFileSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { ChipmuxError, errnoOf, usageError } from "../../common/errors.js";
import type { Environment } from "../../host/host.js";
import { DASHBOARD_PORT, GCS_PORT } from "./node-settings.js";
import { recallCluster } from "./remembered.js";

const RAY_CLIENT_PORT = 10001;

export interface Endpoint {
  /** For messages. */
  name: string;
  url: URL;
  socketPath?: string;
  tokenPath?: string;
  reopen?: string[];
}

/** Looks where Ray's own command line does, with the cluster of `slice up` ahead of one that `ray start` has left. */
export function findEndpoint(address: string | undefined, env: Environment): Endpoint {
  const given = address ?? (env.RAY_API_SERVER_ADDRESS || env.RAY_ADDRESS || undefined);
  if (given !== undefined) return parseAddress(given);
  const remembered = recallCluster(env);
  if (remembered) return { ...parseAddress(remembered.address), ...remembered };
  if (existsSync(join(env.RAY_TMPDIR || "/tmp", "ray", "ray_current_cluster"))) return parseAddress("auto");
  const fix =
    "Give --address, set RAY_ADDRESS, or start one with `chipmux slice up`. To try it: chipmux slice up --sim v4-16";
  throw new ChipmuxError("NO_CLUSTER", "no Ray cluster is known", fix);
}

export function parseAddress(typed: string): Endpoint {
  const text = typed.trim();
  if (text.startsWith("/")) return { name: text, url: new URL("http://localhost/"), socketPath: text };
  const isHttp = /^https?:\/\//i.test(text);
  const spelled = isHttp ? text : `http://${text.replace(/^ray:\/\//i, "").replace(/^auto$/i, "127.0.0.1")}`;
  if (!URL.canParse(spelled) || spelled.lastIndexOf("://") > "https".length)
    throw usageError(`"${typed}" is not the address of a Ray dashboard`, `Write it as http://HOST:${DASHBOARD_PORT}.`);
  const url = new URL(spelled.replace(/\/?$/, "/"));
  // `RAY_ADDRESS` often has no port, or that of another of Ray's servers.
  const port = Number(text.match(/:(\d+)(\/|$)/)?.[1] ?? GCS_PORT);
  if (!isHttp && [GCS_PORT, RAY_CLIENT_PORT].includes(port)) url.port = String(DASHBOARD_PORT);
  return { name: url.origin, url };
}

export interface Token {
  value: string;
  source: string;
}

export function findToken({ name, tokenPath }: Endpoint, env: Environment): Token {
  const inVariable = env.RAY_AUTH_TOKEN?.trim();
  const source = inVariable
    ? "RAY_AUTH_TOKEN"
    : env.RAY_AUTH_TOKEN_PATH || tokenPath || join(env.HOME || homedir(), ".ray", "auth_token");
  const refuse = (why: string) =>
    new ChipmuxError(
      "PERMISSION_DENIED",
      `the cluster at ${name} needs a token, and ${source} ${why}`,
      "Set RAY_AUTH_TOKEN or RAY_AUTH_TOKEN_PATH to the cluster's.",
    );
  let value: string;
  try {
    value = inVariable || readFileSync(source, "utf8").trim();
  } catch (error) {
    throw refuse(`cannot be read (${errnoOf(error)})`);
  }
  if (!/^[!-~]+$/.test(value)) throw refuse("does not hold one");
  return { value, source };
}
