import { truncate } from "../../common/text.js";
import type { Environment, Host } from "../../host/host.js";
import { parseSides } from "./shapes.js";

// What the settings that describe a slice must look like. libtpu puts a sentence in one that it cannot work out, and a
// script that fetches one may get an error page, so a value is taken whole or not at all.

const IPV4 = String.raw`\d{1,3}(?:\.\d{1,3}){3}`;
const NAME = String.raw`(?=[\w.-]*[a-z])\w[\w.-]*`;
const IPV6 = String.raw`(?=[\da-f:]*::|(?:[\da-f]+:){7})[\da-f:]+`;
/** A host with or without a port, or the metadata server's older `name:id:address`. */
const ENDPOINT = new RegExp(
  String.raw`^(?:(${IPV4}|${NAME}|\[${IPV6}\])(?::\d{1,5})?|[\w.-]*:[\w.-]*:(${IPV4})|(${IPV6}))$`,
  "i",
);

/** The host of each entry in a list, if every entry is one. */
export function parseHosts(text: string | undefined): string[] | undefined {
  const entries = (text ?? "").split(",").flatMap((entry) => entry.trim() || []);
  const hosts = entries.flatMap((entry) => entry.match(ENDPOINT)?.slice(1).find(Boolean) ?? []);
  return hosts.length > 0 && hosts.length === entries.length ? hosts : undefined;
}

export function parseIndex(text: string): number | undefined {
  return /^\d+$/.test(text) ? Number(text) : undefined;
}

export function parseTypeName(text: string): string | undefined {
  return text.toLowerCase().match(/^[a-z0-9]+-[\dx]+(?:_twisted)?$/)?.[0];
}

export function parseTopology(text: string): number[] | undefined {
  return parseSides(text.replace(/_twisted$/, ""));
}

const FORMS: [names: RegExp, expected: string, parse: (text: string) => unknown][] = [
  [/^(TPU_WORKER_HOSTNAMES|TPU_PROCESS_ADDRESSES|TORCH_TPU_SLICEBUILDER_ADDRESSES)$/, "a list of hosts", parseHosts],
  [/^(MEGASCALE|JAX)_COORDINATOR_ADDRESS$/, "a host", (text) => (text.includes(",") ? undefined : parseHosts(text))],
  [/^(TPU_WORKER_ID|CLOUD_TPU_TASK_ID|MEGASCALE_(NUM_SLICES|SLICE_ID))$/, "a number", parseIndex],
  [/^TPU_ACCELERATOR_TYPE$/, "a TPU type", parseTypeName],
  [/^TPU_TOPOLOGY$/, "a topology", parseTopology],
  [/^TPU_HOST_BOUNDS$/, "a list of sides", parseSides],
];

export interface Malformed {
  name: string;
  /** A sentence that quotes it. */
  problem: string;
}

export function malformedVariables(env: Environment): Malformed[] {
  return Object.entries(env).flatMap(([name, value]) => {
    const [, expected, parse] = FORMS.find(([names]) => names.test(name)) ?? [];
    const text = value?.trim();
    if (!text || !parse || parse(text) !== undefined) return [];
    return { name, problem: `${name}=${truncate(text, 60)} is not ${expected}` };
  });
}

/** Warns of each that it leaves out. */
export function withoutMalformed(host: Host, variables: Record<string, string>): Record<string, string> {
  const kept = { ...variables };
  for (const { name, problem } of malformedVariables(variables)) {
    host.warn(`${problem}, and is ignored`);
    delete kept[name];
  }
  return kept;
}
