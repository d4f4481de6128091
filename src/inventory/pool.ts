import { usageError } from "../common/errors.js";
import { splitList } from "../common/text.js";
import type { Machine } from "../host/machine.js";
import type { Vendor } from "../vendors/vendor.js";
import type { FoundDevice } from "./discovery.js";
import { readSettingsFile } from "./settings-file.js";

const POOL_FILE = "/etc/chipmux/pool";

/** Names the setting that keeps a device from being leased, if one does. */
export type Pool = (device: FoundDevice) => string | undefined;

/** The host's file, the user's variable and the vendor's each narrow the pool; none can widen what another has left. */
export function readPool(host: Machine, vendors: readonly Vendor[], poolFile = readPoolFile(host)): Pool {
  const texts = { [POOL_FILE]: poolFile, CHIPMUX_POOL: host.env.CHIPMUX_POOL };
  const settings = Object.entries(texts).map(([source, text]) => ({ source, ...parsePool(text, source) }));
  for (const { source, kinds } of settings) {
    // Not an error, because the host's file may name the kind of a plugin that this user has not loaded.
    const unknown = kinds.find((kind) => !vendors.some((vendor) => vendor.kind === kind));
    if (unknown) host.warn(`${source} names "${unknown}", which is not a kind of device, so that entry limits nothing`);
  }
  return ({ id, device }) => settings.find(({ admits }) => !admits(id))?.source ?? device.hiddenBy;
}

export function readPoolFile(machine: Machine): string {
  return readSettingsFile(machine, POOL_FILE, "pool");
}

/** `tpu:0-3` admits only those TPUs; `!tpu:7` admits all but that one. A kind that is not named is not limited. */
export function parsePool(text: string | undefined, source: string): { kinds: string[]; admits(id: string): boolean } {
  const entries = splitList(text?.replace(/#.*/g, "")).map((entry) => {
    const [, negated, kind, first, last = first] =
      entry.toLowerCase().match(/^(!?)([a-z][a-z0-9]*):(\d+)(?:-(\d+))?$/) ?? [];
    if (kind && Number(first) <= Number(last)) return { negated, kind, first: Number(first), last: Number(last) };
    throw usageError(`${source} holds "${entry}", which is not a device`, "List ids such as tpu:0, tpu:4-7 or !tpu:3.");
  });
  const admits = (id: string) => {
    const [kind, index] = id.split(":");
    const ofKind = entries.filter((entry) => entry.kind === kind);
    const matching = ofKind.filter(({ first, last }) => first <= Number(index) && Number(index) <= last);
    if (matching.some(({ negated }) => negated)) return false;
    return matching.length > 0 || ofKind.every(({ negated }) => negated);
  };
  return { kinds: entries.map(({ kind }) => kind), admits };
}
