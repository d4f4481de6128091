import { basename } from "node:path";
import type { ProcessTable } from "../host/processes.js";
import type { DeviceList, Holder } from "../inventory/types.js";

// What keeps a capture from saying whose host it was, who uses it and for what.

const FIRST_MASKED_UID = 60_001;
const UUID = /[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}/gi;
const NAMES_A_SERIAL = /serial|uuid|guid/i;
/** A shorter one would also be found in ids and addresses, by chance. */
const SHORTEST_SERIAL = 6;

/** Gives each user a made-up uid, and the same one each time. */
export function userMask(): (name: string) => string {
  const mask = aliases((count) => String(FIRST_MASKED_UID + count));
  return (name) => (name === "root" ? "0" : mask(name));
}

/** A process's program, without its folder or arguments. */
export function programOf(processes: ProcessTable, pid: number): string {
  const [first = ""] = processes.read(`${pid}/cmdline`)?.split("\0") ?? [];
  // With a space, it could be a path or a title that holds arguments. The kernel's name is neither, but may be cut short.
  return /^\S+$/.test(first) ? basename(first) : (processes.stat(pid)?.name.split(" ")[0] ?? "unknown");
}

/** Of a process's variable, only a choice of devices is kept. Of any other, it is enough that it was set. */
export function maskVariable(name: string, value: string): string {
  return /_(DEVICES|DEVICE_ORDER)$/.test(name) ? value : "";
}

export function maskListing(
  listing: DeviceList,
  processes: ProcessTable,
  maskUser: (name: string) => string,
): DeviceList {
  const maskHolder = ({ job, ...holder }: Holder): Holder => ({
    ...holder,
    user: maskUser(holder.user),
    command: programOf(processes, holder.pid),
    job: job && { pid: job.pid, command: programOf(processes, job.pid) },
  });
  return {
    ...listing,
    // They can quote paths and file contents.
    warnings: [],
    devices: listing.devices.map(({ lease: _, ...device }) => ({ ...device, holders: device.holders.map(maskHolder) })),
    runtimeLocks: listing.runtimeLocks.map(({ user: _user, command: _command, ...lock }) => ({
      ...lock,
      owner: maskUser(lock.owner),
    })),
  };
}

/** The texts of the devices' details, and of the files, whose names say that they are serial numbers. */
export function findSerials({ devices }: DeviceList, texts: ReadonlyMap<string, string>): string[] {
  const named = [...devices.flatMap(({ details = {} }) => Object.entries(details)), ...texts];
  return named
    .flatMap(([name, value]) => (NAMES_A_SERIAL.test(basename(name)) ? String(value) : []))
    .filter((serial) => serial.length >= SHORTEST_SERIAL && serial.search(UUID) < 0);
}

/**
 * Replaces each UUID and each of `serials`, in every key and text of some JSON data. One gets the same made-up value
 * everywhere, so that what referred to it still does, and one of the same length, so that binary answers keep their layout.
 */
export function maskIdentifiers<T>(data: T, serials: readonly string[]): T {
  const maskUuid = aliases((count) => `${String(count + 1).padStart(8, "0")}-0000-0000-0000-000000000000`);
  const maskSerial = aliases((count) => String(count + 1));
  const longestFirst = serials.toSorted((a, b) => b.length - a.length);
  const maskText = (text: string) =>
    longestFirst.reduce(
      (masked, serial) => masked.replaceAll(serial, maskSerial(serial).padStart(serial.length, "X")),
      text.replace(UUID, (uuid) => maskUuid(uuid.toLowerCase())),
    );
  return JSON.parse(JSON.stringify(data), (_key, value) => {
    if (typeof value === "string") return maskText(value);
    if (typeof value === "number") return serials.includes(String(value)) ? 0 : value;
    if (typeof value !== "object" || value === null || Array.isArray(value)) return value;
    return Object.fromEntries(Object.entries(value).map(([key, field]) => [maskText(key), field]));
  });
}

/** @param invent Makes the alias of a new name, given how many came before it. */
function aliases(invent: (count: number) => string): (name: string) => string {
  const known = new Map<string, string>();
  return (name) => {
    const alias = known.get(name) ?? invent(known.size);
    known.set(name, alias);
    return alias;
  };
}
