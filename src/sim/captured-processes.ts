import { userName } from "../host/users.js";
import type { FoundDevice } from "../inventory/discovery.js";
import { nodesToWatch } from "../inventory/holders.js";
import { findOpeners } from "../inventory/openers.js";
import type { DeviceList } from "../inventory/types.js";
import type { Entry } from "./capture-file.js";
import { maskVariable, programOf } from "./masking.js";
import type { RecordingMachine } from "./recording-machine.js";

interface CapturedProcess {
  pid: number;
  parentPid?: number;
  user: string;
  command: string;
  ageSeconds?: number;
  nodes?: readonly string[];
}

/**
 * A `/proc` of the holders, and of the processes that a vendor has asked about, such as a driver's daemons. With none
 * there is no `/proc`, and a replay then sees live processes.
 */
export function processEntries(
  machine: RecordingMachine,
  found: readonly FoundDevice[],
  listing: DeviceList,
  maskUser: (name: string) => string,
): Record<string, Entry> {
  const processes = [...askedAbout(machine, found), ...holdersIn(listing, found)];
  if (processes.length === 0) return {};
  const entries: Record<string, Entry> = {};
  const write = (path: string, text: string) => {
    entries[`/proc/${path}`] = { type: "file", text };
  };
  const uptime = Math.max(...processes.map(({ ageSeconds = 0 }) => ageSeconds));
  write("uptime", `${uptime}\n`);
  for (const [thread, pid] of machine.threads) write(`${thread}/status`, `Tgid:\t${pid}\n`);
  let fd = 3;
  for (const { pid, parentPid = 1, user, command, ageSeconds = 0, nodes = [] } of processes) {
    const program = programOf(command);
    const variables = Object.entries(machine.variables.get(pid) ?? {});
    write(`${pid}/stat`, `${pid} (${program}) S ${parentPid} ${"0 ".repeat(17)}${(uptime - ageSeconds) * 100}\n`);
    write(`${pid}/status`, `Tgid:\t${pid}\nUid:\t${maskUser(user)}\n`);
    write(`${pid}/cmdline`, program);
    write(`${pid}/environ`, variables.map(([name, value]) => `${name}=${maskVariable(name, value)}\0`).join(""));
    for (const node of nodes) entries[`/proc/${pid}/fd/${fd++}`] = { type: "link", target: node };
  }
  return entries;
}

function askedAbout(machine: RecordingMachine, found: readonly FoundDevice[]): CapturedProcess[] {
  const pids = [...new Set(machine.threads.values())];
  const { byNode } = findOpeners(machine, found.flatMap(nodesToWatch), pids);
  return pids
    .flatMap((pid) => machine.processes.describe(pid) ?? [])
    .map(({ pid, uid, command }) => {
      const nodes = [...byNode].flatMap(([node, openers]) => (openers.has(pid) ? node : []));
      return { pid, user: userName(uid), command, nodes };
    });
}

/** Each comes after the program that has started it, if it is only a helper. */
function holdersIn({ devices }: DeviceList, found: readonly FoundDevice[]): CapturedProcess[] {
  return devices.flatMap(({ id, holders }) => {
    const nodes = found.filter((device) => device.id === id).flatMap(nodesToWatch);
    return holders
      .filter(({ pid }) => pid > 0)
      .flatMap(({ job, ...holder }) => [
        ...(job ? [{ ...job, user: holder.user }] : []),
        { ...holder, parentPid: job?.pid, nodes },
      ]);
  });
}
