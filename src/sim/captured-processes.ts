import { groupBy } from "../common/collections.js";
import { userName } from "../host/users.js";
import type { FoundDevice } from "../inventory/discovery.js";
import { type HolderScan, nodesToWatch } from "../inventory/holders.js";
import { findOpeners } from "../inventory/openers.js";
import type { Entry } from "./capture-file.js";
import { maskVariable, programOf } from "./masking.js";
import type { RecordingMachine } from "./recording-machine.js";

/** A process that belongs in the capture, and a node that it has open. */
interface Mention {
  pid: number;
  node?: string;
}

/**
 * A `/proc` of the holders, and of the processes that a vendor has asked about, such as a driver's daemons. With none
 * there is no `/proc`, and a replay then sees live processes.
 */
export function processEntries(
  machine: RecordingMachine,
  found: readonly FoundDevice[],
  scan: HolderScan,
  maskUser: (name: string) => string,
): Record<string, Entry> {
  const mentions = groupBy([...holdersIn(scan, found), ...askedAbout(machine, found)], ({ pid }) => pid);
  const seen = [...scan.byDevice.values()].flat().flatMap(({ process }) => process ?? []);
  // A holder may have exited since the drivers named it.
  const describe = (pid: number) => seen.find((process) => process.pid === pid) ?? machine.processes.describe(pid);
  const processes = [...mentions.keys()].flatMap((pid) => describe(pid) ?? []);
  if (processes.length === 0) return {};

  const entries: Record<string, Entry> = {};
  const write = (path: string, text: string) => {
    entries[`/proc/${path}`] = { type: "file", text };
  };
  const uptime = Math.max(...processes.map(({ ageSeconds = 0 }) => ageSeconds));
  write("uptime", `${uptime}\n`);
  for (const [thread, pid] of machine.threads) write(`${thread}/status`, `Tgid:\t${pid}\n`);
  for (const { pid, parentPid, uid, ageSeconds = 0 } of processes) {
    const program = programOf(machine.processes, pid);
    const parent = mentions.has(parentPid) ? parentPid : 1;
    const variables = Object.entries(machine.variables.get(pid) ?? {});
    const nodes = new Set(mentions.get(pid)?.flatMap(({ node }) => node ?? []));
    write(`${pid}/stat`, `${pid} (${program}) S ${parent} ${"0 ".repeat(17)}${(uptime - ageSeconds) * 100}\n`);
    write(`${pid}/status`, `Tgid:\t${pid}\nUid:\t${maskUser(userName(uid))}\n`);
    write(`${pid}/cmdline`, program);
    write(`${pid}/environ`, variables.map(([name, value]) => `${name}=${maskVariable(name, value)}\0`).join(""));
    for (const [index, target] of [...nodes].entries())
      entries[`/proc/${pid}/fd/${3 + index}`] = { type: "link", target };
  }
  return entries;
}

/** With the programs that have started those that are only helpers. */
function holdersIn({ byDevice }: HolderScan, found: readonly FoundDevice[]): Mention[] {
  return found.flatMap((device) =>
    (byDevice.get(device.id) ?? []).flatMap(({ pid, jobPid }) => [
      { pid },
      ...nodesToWatch(device).map((node) => ({ pid, node })),
      ...(jobPid ? [{ pid: jobPid }] : []),
    ]),
  );
}

function askedAbout(machine: RecordingMachine, found: readonly FoundDevice[]): Mention[] {
  const pids = [...machine.threads.values()];
  const { byNode } = findOpeners(machine, found.flatMap(nodesToWatch), pids);
  const openings = [...byNode].flatMap(([node, openers]) => Array.from(openers, (pid) => ({ pid, node })));
  return [...pids.map((pid) => ({ pid })), ...openings];
}
