import { formatDuration } from "../common/duration.js";
import type { DeviceList, Holder, LeaseInfo, RuntimeLock } from "../inventory/types.js";
import type { Slice } from "../vendors/vendor.js";
import { print, say, warn } from "./output.js";

export function formatGib(bytes: number): string {
  return String(Number((bytes / 2 ** 30).toFixed(1)));
}

/** A holder outside our PID namespace has none. */
export function formatPid({ pid }: Holder): string {
  return pid > 0 ? String(pid) : "?";
}

export function formatAge({ ageSeconds }: Holder): string | undefined {
  return ageSeconds === undefined ? undefined : formatDuration(ageSeconds * 1000);
}

/** How long ago an ISO 8601 time was. */
export function formatSince(time: string): string {
  return formatDuration(Date.now() - Date.parse(time));
}

/** How long it is until an ISO 8601 time. */
export function formatUntil(time: string): string {
  return formatDuration(Date.parse(time) - Date.now());
}

/** `tpu:0,1,2,3`, for devices of one kind. */
export function formatIds(ids: readonly string[]): string {
  return ids.map((id, index) => (index === 0 ? id : id.split(":")[1])).join(",");
}

export function withIdleness(state: string, lease: LeaseInfo | undefined): string {
  return lease?.idleSince ? `${state}, idle ${formatSince(lease.idleSince)}` : state;
}

export function describeSlice({ type, topology, hosts = 1, workerId }: Slice): string {
  const place = hosts > 1 && `worker ${workerId ?? "?"} of ${hosts} hosts`;
  return [`Slice ${type}`, topology, place].filter(Boolean).join(", ");
}

export function formatCommand({ command, job, idle, presumed }: Holder): string {
  const remarks = [
    job && `started by pid ${job.pid}: ${job.command}`,
    idle && "open but idle",
    presumed && "presumed: it has the runtime's lock",
  ].filter(Boolean);
  return remarks.length > 0 ? `${command} (${remarks.join("; ")})` : command;
}

export function describeLock({
  name,
  path,
  kind,
  state,
  owner,
  blocksOthers,
  pid,
  user,
  command,
}: RuntimeLock): string {
  const subject = `${name}'s lock, ${path},`;
  if (state === "unknown") return `${subject} belongs to ${owner} and cannot be examined from this PID namespace.`;
  if (state === "live") {
    const holder = pid === undefined ? "a process that cannot be seen from here" : `pid ${pid}`;
    return `${subject} is live: held by ${holder}${command ? ` (${user}: ${command})` : ""}.`;
  }
  if (!blocksOthers) return `${subject} is stale and harmless: nobody holds it, and anybody can use it.`;
  return `${subject} is stale: left by ${owner}, and shuts out other users. \`chipmux free ${kind}:0\` clears it.`;
}

export function printSimulated({ simulated }: { simulated?: boolean }): void {
  if (simulated) print("This host is simulated.", "dim");
}

/** What the reader should know about a listing's limits. */
export function sayCaveats({ warnings, holdersIncompleteReason }: DeviceList): void {
  for (const warning of warnings) warn(warning);
  if (holdersIncompleteReason) say(`partial view: ${holdersIncompleteReason}`, "dim");
}

export function noDevices(kind: string | undefined): string {
  return kind === undefined ? "No accelerator found on this host." : `No ${kind} device found on this host.`;
}
