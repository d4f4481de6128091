import { usageError } from "../common/errors.js";
import { splitList } from "../common/text.js";
import type { Host } from "../host/host.js";

const POOL_FILE = "/etc/chipmux/pool";

/** Names the setting that keeps a device from being leased, if one does. */
export type Pool = (id: string) => string | undefined;

/** The host's file and the user's variable each narrow the pool; neither can widen what the other has left. */
export function readPool(host: Host): Pool {
  const settings = [
    { source: POOL_FILE, admits: parsePool(host.read(POOL_FILE), POOL_FILE) },
    { source: "CHIPMUX_POOL", admits: parsePool(host.env.CHIPMUX_POOL, "CHIPMUX_POOL") },
  ];
  return (id) => settings.find(({ admits }) => !admits(id))?.source;
}

/** `tpu:0-3` admits only those TPUs; `!tpu:7` admits all but that one. A kind that is not named is not limited. */
export function parsePool(text: string | undefined, source: string): (id: string) => boolean {
  const entries = splitList(text?.replace(/#.*/g, "")).map((entry) => {
    const [, negated, kind, first, last = first] =
      entry.toLowerCase().match(/^(!?)([a-z][a-z0-9]*):(\d+)(?:-(\d+))?$/) ?? [];
    if (kind && Number(first) <= Number(last)) return { negated, kind, first: Number(first), last: Number(last) };
    throw usageError(`${source} holds "${entry}", which is not a device`, "List ids such as tpu:0, tpu:4-7 or !tpu:3.");
  });
  return (id) => {
    const [kind, index] = id.split(":");
    const ofKind = entries.filter((entry) => entry.kind === kind);
    const matching = ofKind.filter(({ first, last }) => first <= Number(index) && Number(index) <= last);
    if (matching.some(({ negated }) => negated)) return false;
    return matching.length > 0 || ofKind.every(({ negated }) => negated);
  };
}
