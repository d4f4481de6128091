import { lstatSync, readlinkSync } from "node:fs";
import { resolve } from "node:path";
import { orUndefined } from "../common/errors.js";
import type { DeviceList } from "../inventory/types.js";
import { TPU_ENV_FILES } from "../vendors/tpu/identity.js";
import type { Entry } from "./capture-file.js";
import type { RecordingMachine } from "./recording-machine.js";
import { linkText } from "./tree.js";

const MOST_LINK_HOPS = 40;

/** The files, folders and links that the vendors have asked about. */
export function fileEntries(machine: RecordingMachine): Record<string, Entry> {
  const entries: Record<string, Entry> = {};
  const isPrivate = (path: string) => TPU_ENV_FILES.some((file) => file === path);
  for (const path of [...machine.touched].filter((path) => !isPrivate(path))) recordPath(machine, path, entries);
  return entries;
}

/** Follows `path` a component at a time, recording each link on the way and whatever it ends in. */
function recordPath(machine: RecordingMachine, path: string, entries: Record<string, Entry>): void {
  let reached = "/";
  let rest = path.split("/").filter(Boolean);
  for (let hops = 0; rest.length > 0 && hops < MOST_LINK_HOPS; ) {
    const current = resolve(reached, rest.shift() as string);
    const stats = orUndefined(() => lstatSync(machine.root + current));
    if (!stats || current.startsWith("/run/")) return;
    if (stats.isSymbolicLink()) {
      const target = resolve(reached, readlinkSync(machine.root + current));
      entries[current] = { type: "link", target: linkText(current, target) };
      rest = [...target.split("/").filter(Boolean), ...rest];
      reached = "/";
      hops++;
    } else if (stats.isDirectory()) {
      if (rest.length === 0) entries[current] = { type: "folder" };
      reached = current;
    } else {
      const text = machine.texts.get(path);
      // A node gets this user's access as its mode, since a replay has other owners.
      const mode = current.startsWith("/dev/") ? (machine.access(current) === "ok" ? 0o666 : 0) : stats.mode & 0o666;
      if (text !== undefined) entries[current] = { type: "file", text: `${text}\n` };
      else entries[current] ??= { type: "file", text: "", mode };
      return;
    }
  }
}

/** The slice may have come from variables or the metadata server, and its real file names the project and hosts. */
export function sliceEntries({ slice }: DeviceList): Record<string, Entry> {
  if (!slice) return {};
  const settings = {
    ACCELERATOR_TYPE: slice.type,
    TOPOLOGY: slice.topology,
    HOST_BOUNDS: slice.hosts && `${slice.hosts},1,1`,
    WORKER_ID: slice.workerId,
  };
  const lines = Object.entries(settings).flatMap(([key, value]) => (value === undefined ? [] : `${key}: '${value}'\n`));
  return { [TPU_ENV_FILES[0]]: { type: "file", text: lines.join("") } };
}
