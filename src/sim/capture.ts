import { lstatSync, readlinkSync } from "node:fs";
import { basename, resolve } from "node:path";
import { orUndefined } from "../common/errors.js";
import { packageVersion } from "../common/package.js";
import type { Environment } from "../host/host.js";
import { Machine } from "../host/machine.js";
import { discover } from "../inventory/discovery.js";
import { takeSnapshot } from "../inventory/snapshot.js";
import type { DeviceList, Holder } from "../inventory/types.js";
import { TPU_ENV_FILES } from "../vendors/tpu/identity.js";
import { CAPTURE_VERSION, type Capture, type Entry } from "./capture-file.js";
import { linkText } from "./tree.js";

const FIRST_MASKED_UID = 60_001;
const MOST_LINK_HOPS = 40;

/** Notes what the vendors ask about, so that a capture holds that and nothing else. */
class RecordingMachine extends Machine {
  readonly touched = new Set<string>();
  readonly texts = new Map<string, string>();
  readonly threads = new Map<number, number>();

  override path(hostPath: string): string {
    this.touched.add(hostPath);
    return super.path(hostPath);
  }

  override read(path: string): string | undefined {
    const text = super.read(path);
    if (text !== undefined) this.texts.set(path, text);
    return text;
  }

  override processOf(threadId: number): ReturnType<Machine["processOf"]> {
    const owner = super.processOf(threadId);
    if (owner) this.threads.set(threadId, owner.pid);
    return owner;
  }
}

/** Records this host for replay. User names, command arguments, host names and project names are left out. */
export async function captureHost(env: Environment): Promise<Capture> {
  const machine = new RecordingMachine(env);
  const listing = maskListing(await takeSnapshot(machine, {}));
  await discover(machine, ["cpu"]);

  const entries: Record<string, Entry> = {};
  const isPrivate = (path: string) => TPU_ENV_FILES.some((file) => file === path);
  for (const path of [...machine.touched].filter((path) => !isPrivate(path))) recordPath(machine, path, entries);
  Object.assign(entries, sliceEntries(listing), processEntries(listing, machine.threads));
  return { format: "chipmux-capture", version: CAPTURE_VERSION, chipmux: packageVersion(), entries, listing };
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

function maskListing(listing: DeviceList): DeviceList {
  const uids = new Map<string, string>();
  const maskUser = (name: string) => {
    if (!uids.has(name)) uids.set(name, String(name === "root" ? 0 : FIRST_MASKED_UID + uids.size));
    return uids.get(name) as string;
  };
  const program = (command: string) => basename(command.split(" ")[0] ?? "");
  const maskHolder = ({ job, ...holder }: Holder): Holder => ({
    ...holder,
    user: maskUser(holder.user),
    command: program(holder.command),
    job: job && { pid: job.pid, command: program(job.command) },
  });
  return {
    ...listing,
    // They can quote paths and file contents.
    warnings: [],
    devices: listing.devices.map(({ lease: _, details: { uuid: _uuid, ...details } = {}, ...device }) => ({
      ...device,
      details,
      holders: device.holders.map(maskHolder),
    })),
    runtimeLocks: listing.runtimeLocks.map(({ user: _user, command: _command, ...lock }) => ({
      ...lock,
      owner: maskUser(lock.owner),
    })),
  };
}

/** The slice may have come from variables or the metadata server, and its real file names the project and hosts. */
function sliceEntries({ slice }: DeviceList): Record<string, Entry> {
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

/** A `/proc` of the holders alone. With no holder there is none, and a replay can then run jobs and see them. */
function processEntries({ devices }: DeviceList, threads: Map<number, number>): Record<string, Entry> {
  const holders = devices.flatMap(({ holders, nodes }) =>
    holders.filter(({ pid }) => pid > 0).map((holder) => ({ ...holder, nodes })),
  );
  if (holders.length === 0) return {};
  const entries: Record<string, Entry> = {};
  const write = (path: string, text: string) => {
    entries[`/proc/${path}`] = { type: "file", text };
  };
  const uptime = Math.max(...holders.map(({ ageSeconds = 0 }) => ageSeconds));
  const writeProcess = (pid: number, parentPid: number, uid: string, command: string, ageSeconds = 0) => {
    write(`${pid}/stat`, `${pid} (${command}) S ${parentPid} ${"0 ".repeat(17)}${(uptime - ageSeconds) * 100}\n`);
    write(`${pid}/status`, `Tgid:\t${pid}\nUid:\t${uid}\n`);
    write(`${pid}/cmdline`, command);
  };
  write("uptime", `${uptime}\n`);
  for (const [thread, pid] of threads) write(`${thread}/status`, `Tgid:\t${pid}\n`);
  let fd = 3;
  for (const { pid, user, command, ageSeconds, job, nodes } of holders) {
    if (job) writeProcess(job.pid, 1, user, job.command);
    writeProcess(pid, job?.pid ?? 1, user, command, ageSeconds);
    for (const node of nodes) entries[`/proc/${pid}/fd/${fd++}`] = { type: "link", target: node };
  }
  return entries;
}
