import { closeSync, rmSync } from "node:fs";
import type { Duration } from "../common/duration.js";
import { newId } from "../common/ids.js";
import { createLog } from "../history/logs.js";
import { Machine } from "../host/machine.js";
import { warnThrough } from "../lease/options.js";
import { Helper, type HelperListeners, plainOptions } from "./helper-client.js";
import type { JobOptions } from "./options.js";
import type { DetachedTask, Started } from "./protocol.js";

export interface Detached {
  id: string;
  /** Absent if no log could be created. */
  log?: string;
  /** Its supervisor. */
  pid?: number;
  /** Absent while it waits, and for a sweep. */
  devices?: string[];
  /** It waits for other jobs to succeed. */
  isPostponed: boolean;
}

/**
 * Returns as soon as the job or the sweep is running or waiting.
 * @param input What a sweep reads its lines from.
 */
export async function startDetached(
  work: DetachedTask["work"],
  options: JobOptions & HelperListeners,
  input?: number,
): Promise<Detached> {
  const id = newId();
  const plain = plainOptions(options);
  const log = createLog(new Machine(options.env, warnThrough(options)), id);
  const output = log?.fd ?? "ignore";
  const helper = new Helper({ stdio: [input ?? "ignore", output, output], detached: true }, options);
  if (log) closeSync(log.fd);
  try {
    helper.send({ type: "detached", work, options: plain, id, log: log?.path });
    const report = await helper.until("started", "waiting", "submitted");
    const devices = report.type === "started" ? report.lease.devices : undefined;
    const isPostponed = report.type === "submitted" && report.after.length > 0;
    return { id, log: log?.path, pid: helper.child.pid, devices, isPostponed };
  } catch (error) {
    if (log) rmSync(log.path, { force: true });
    throw error;
  } finally {
    helper.abandon();
  }
}

/** Waits in the queue, then leaves a process behind that keeps the devices until the time is up or it is released. */
export async function startHold(duration: Duration | undefined, options: JobOptions): Promise<Started> {
  const task = { type: "hold", options: plainOptions({ ...options, timeout: duration }) } as const;
  const helper = new Helper({ stdio: ["ignore", "ignore", "ignore"], detached: true }, options);
  try {
    helper.send(task);
    return (await helper.until("started")).lease;
  } finally {
    helper.abandon();
  }
}
