import { closeSync, existsSync, mkdirSync, openSync, readdirSync, statSync, unlinkSync } from "node:fs";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { ChipmuxError, errnoOf, orUndefined } from "../common/errors.js";
import { tryLock } from "../host/flock.js";
import { newClaimId } from "../lease/claim-file.js";
import { reserveStatus } from "./detached-status.js";
import { Helper, plainOptions } from "./helper-client.js";
import type { JobOptions } from "./options.js";
import type { Started } from "./protocol.js";

/** Where a detached job's output and outcome are kept. The log is locked for as long as the job waits or runs. */
export interface JobFiles {
  id: string;
  logPath: string;
  statusPath: string;
}

export interface Detached extends JobFiles {
  /** Its supervisor. */
  pid?: number;
  /** Absent while it waits in line. */
  devices?: string[];
}

function jobsFolder(): string {
  return resolve(process.env.XDG_STATE_HOME || join(homedir(), ".local", "state"), "chipmux", "jobs");
}

function filesOf(id: string): JobFiles {
  return { id, logPath: join(jobsFolder(), `${id}.log`), statusPath: join(jobsFolder(), `${id}.json`) };
}

/** Returns as soon as the job is running or has its place in line. */
export async function startDetached(command: readonly string[], options: JobOptions): Promise<Detached> {
  const files = filesOf(newClaimId());
  const task = { type: "detached", command, options: plainOptions(options), ...files } as const;
  const log = createFiles(files);
  const helper = new Helper({ stdio: ["ignore", log, log], detached: true }, options);
  closeSync(log);
  try {
    helper.send(task);
    const report = await helper.until("started", "waiting");
    return { ...files, pid: helper.child.pid, devices: report.type === "started" ? report.lease.devices : undefined };
  } catch (error) {
    removeFiles(files);
    throw error;
  } finally {
    helper.abandon();
  }
}

function createFiles(files: JobFiles): number {
  try {
    mkdirSync(jobsFolder(), { recursive: true, mode: 0o700 });
    reserveStatus(files.statusPath);
    const fd = openSync(files.logPath, "ax", 0o600);
    // Some network file systems have no locks. `logs` then cannot tell that the job is still running.
    orUndefined(() => tryLock(fd, "exclusive"));
    return fd;
  } catch (error) {
    removeFiles(files);
    const fix = "Set XDG_STATE_HOME to a folder that you can write.";
    throw new ChipmuxError("BAD_FILE", `cannot create the job's log ${files.logPath} (${errnoOf(error)})`, fix, {
      cause: error,
    });
  }
}

function removeFiles({ logPath, statusPath }: JobFiles): void {
  for (const path of [logPath, statusPath]) orUndefined(() => unlinkSync(path));
}

/** One of this user's detached jobs: the latest, if no id is given. */
export function findDetached(typedId: string | undefined): JobFiles {
  const id = typedId?.trim().toLowerCase() ?? latestId();
  if (id !== undefined && /^[a-z0-9]+$/.test(id) && existsSync(filesOf(id).logPath)) return filesOf(id);
  const message =
    typedId === undefined ? "you have no detached job" : `you have no detached job with the id "${typedId}"`;
  throw new ChipmuxError("NO_SUCH_LEASE", message, `Logs are kept for \`chipmux run --detach\`, in ${jobsFolder()}.`);
}

function latestId(): string | undefined {
  const ids = (orUndefined(() => readdirSync(jobsFolder())) ?? []).flatMap(
    (name) => name.match(/^(\w+)\.log$/)?.[1] ?? [],
  );
  const created = new Map(ids.map((id) => [id, statSync(filesOf(id).logPath)]));
  const timeOf = (id: string) => created.get(id)?.birthtimeMs || created.get(id)?.mtimeMs || 0;
  return ids.sort((a, b) => timeOf(b) - timeOf(a))[0];
}

/** Waits in line, then leaves a process behind that keeps the devices until the time is up or it is released. */
export async function startHold(durationMs: number, options: JobOptions): Promise<Started> {
  const task = { type: "hold", durationMs, options: plainOptions(options) } as const;
  const helper = new Helper({ stdio: ["ignore", "ignore", "ignore"], detached: true }, options);
  try {
    helper.send(task);
    return (await helper.until("started")).lease;
  } finally {
    helper.abandon();
  }
}
