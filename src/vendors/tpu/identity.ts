import { product, withoutUndefined } from "../../common/collections.js";
import { messageOf } from "../../common/errors.js";
import { plural, truncate } from "../../common/text.js";
import type { Host } from "../../host/host.js";
import type { Slice } from "../vendor.js";
import { type AcceleratorType, parseAcceleratorType } from "./accelerator-type.js";
import type { Chip } from "./discover.js";
import { mayAskMetadata, metadataServer, readMetadata } from "./metadata.js";
import { platformVariables } from "./platform.js";
import { parseSides } from "./shapes.js";
import { parseHosts, parseIndex, parseTopology, parseTypeName, withoutMalformed } from "./slice-settings.js";
import { parseTpuEnv } from "./tpu-env.js";

export const TPU_ENV_FILES = ["/etc/tpu/tpu-env", "/home/tpu-runtime/tpu-env"] as const;

/** What one source says, still as text. */
type Statement = Partial<Record<"type" | "topology" | "workerId" | "workers" | "hostBounds", string>>;

/** The slice as the environment and local files describe it, key by key in that order. */
export function localSlice(host: Host, chips: Chip[]): Slice | undefined {
  return interpret(host, localStatements(host), chips);
}

/** Like `localSlice`, but turns to Compute Engine's metadata server when nothing here names the type. */
export async function findSlice(host: Host, chips: Chip[]): Promise<Slice | undefined> {
  const statements = localStatements(host);
  const isNamed = statements.some(({ type = "" }) => parseTypeName(type.trim()));
  if (!isNamed && mayAskMetadata(host)) statements.push(...(await askMetadata(host)));
  return interpret(host, statements, chips);
}

function localStatements(host: Host): Statement[] {
  const fromFiles = TPU_ENV_FILES.flatMap((path) => {
    const text = host.read(path);
    return text === undefined ? [] : fromTpuEnv(host, text, path);
  });
  const platform = withoutMalformed(host, platformVariables(host.env));
  return [fromSettings((name) => platform[`TPU_${name}`]), ...fromFiles];
}

function fromSettings(setting: (name: string) => string | undefined): Statement {
  return {
    type: setting("ACCELERATOR_TYPE"),
    topology: setting("TOPOLOGY"),
    workerId: setting("WORKER_ID"),
    workers: setting("WORKER_HOSTNAMES"),
    hostBounds: setting("HOST_BOUNDS"),
  };
}

function fromTpuEnv(host: Host, text: string, source: string): Statement {
  const { values, badLines } = parseTpuEnv(text);
  if (badLines.length > 0) {
    host.warn(`${source} is garbled: line ${badLines[0]} is not KEY: 'value'. Lines like it are ignored.`);
  }
  return fromSettings((name) => values.get(name) ?? values.get(`TPU_${name}`));
}

async function askMetadata(host: Host): Promise<Statement[]> {
  const attribute = (key: string) => readMetadata(host, `attributes/${key}`);
  try {
    const keys = ["tpu-env", "accelerator-type", "agent-worker-number", "worker-network-endpoints"];
    const [tpuEnv = "", type, workerId, workers] = await Promise.all(keys.map(attribute));
    return [fromTpuEnv(host, tpuEnv, "the metadata server's tpu-env"), { type, workerId, workers }];
  } catch (error) {
    host.warn(
      `the slice is unknown: the metadata server at ${metadataServer(host)} did not answer (${messageOf(error)})`,
    );
    return [];
  }
}

function interpret(host: Host, statements: Statement[], chips: Chip[]): Slice | undefined {
  /** The first that is well formed. */
  const parsed = <T>(key: keyof Statement, what: string, parse: (text: string) => T | undefined) => {
    for (const text of statements.flatMap((statement) => statement[key]?.trim() || [])) {
      const value = parse(text);
      if (value !== undefined) return value;
      host.warn(`ignoring the TPU ${what} "${truncate(text, 60)}"`);
    }
    return undefined;
  };

  const type = parsed("type", "type", parseTypeName);
  if (type === undefined) return undefined;
  const known = describeType(host, type);
  const topology = parsed("topology", "topology", parseTopology) ?? known?.topology;
  const hostBounds = parsed("hostBounds", "host bounds", parseSides);
  // On 7x a host can be listed once for each of its containers.
  const listedHosts = new Set(parsed("workers", "host list", parseHosts)).size;
  const slice = withoutUndefined({
    type,
    topology: topology?.join("x"),
    hosts: listedHosts || (hostBounds ? product(hostBounds) : known && countHosts(known, chips.length)),
    workerId: parsed("workerId", "worker id", parseIndex),
  });
  if (known && known.generation !== chips[0]?.generation)
    host.warn(`the TPU type is given as ${type}, but the chips are ${chips[0]?.model}`);
  if ((slice.workerId ?? 0) >= (slice.hosts ?? Number.POSITIVE_INFINITY)) {
    host.warn(`the TPU worker id is given as ${slice.workerId}, but the slice has ${plural(slice.hosts ?? 0, "host")}`);
  }
  return slice;
}

function describeType(host: Host, type: string): AcceleratorType | undefined {
  try {
    return parseAcceleratorType(type);
  } catch (error) {
    host.warn(`the slice's shape is unknown: ${messageOf(error)}`);
    return undefined;
  }
}

/** Eight chips of v5e or v6e come as one host or as two. */
function countHosts({ chips, hosts }: AcceleratorType, localChips: number): number {
  return chips === 8 && localChips === 4 ? 2 : hosts;
}
