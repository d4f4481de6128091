import { deferred, sleep } from "../common/async.js";
import { ChipmuxError } from "../common/errors.js";
import { truncate } from "../common/text.js";
import { liveProcesses } from "../host/processes.js";
import { type ClaimRecord, RECORD_FORMAT } from "../inventory/claims.js";
import { type FoundDevice, idsOf } from "../inventory/discovery.js";
import { pluginsFromAnywhere } from "../inventory/registry.js";
import type { Attachment } from "../vendors/vendor.js";
import { applyAttachment, attach, leaseVariable, UNRECORDED } from "./attach.js";
import { attempt, type Blocked, type Won } from "./attempt.js";
import { newClaimId, publishClaim, sweepStateFolder } from "./claim-file.js";
import { busyError } from "./explain.js";
import { showsUse, watchForIdleness } from "./idle-watch.js";
import type { LeaseOptions } from "./options.js";
import type { Request } from "./request.js";
import type { PlaceInLine } from "./waiting.js";

const LONGEST_COMMAND = 1000;
const COLLISION_RETRIES = 5;

export interface Purpose extends Pick<LeaseOptions, "signal" | "onWait"> {
  type: ClaimRecord["type"];
  command: string;
  /** Given when something, such as a log file, has been named after the lease beforehand. */
  id?: string;
  /** How long the lease is meant to last, for display. */
  durationMs?: number;
  graceMs?: number;
  /** Has the record say when the devices sit idle. */
  reportsIdleness?: boolean;
  onQueued?: (place: PlaceInLine) => void;
}

export interface Grant {
  id: string;
  request: Request;
  devices: FoundDevice[];
  /** The vendor's attachment, with chipmux's own variables added. */
  attachment: Attachment;
  /** A job's whole environment. */
  env: Record<string, string>;
  /** Whoever inherits these keeps the lease alive. */
  fds: number[];
  untilMs?: number;
  /** False if the state folder could not be written. */
  recorded: boolean;
  /** Does nothing the second time. */
  release(): void;
}

/** Waits in line for as long as the request allows, and returns with the devices locked. */
export async function acquire(request: Request, purpose: Purpose): Promise<Grant> {
  const id = purpose.id ?? newClaimId();
  const record: ClaimRecord = {
    format: RECORD_FORMAT,
    type: purpose.type,
    devices: idsOf(request.candidates),
    count: request.count,
    within: request.parent ? [request.parent.id] : [],
    command: truncate(purpose.command, LONGEST_COMMAND),
    note: request.note,
    sinceMs: Date.now(),
    graceMs: purpose.graceMs,
    order: Number(process.hrtime.bigint() / 1000n),
    pid: process.pid,
    startTick: liveProcesses.stat(process.pid)?.startTick ?? 0,
  };
  throwIfAborted(purpose.signal);
  let outcome = await attemptPastCollisions(request, record);
  sweepStateFolder(request.machine);
  if ("locks" in outcome) return grant(request, purpose, id, record, outcome);
  if (request.waitMs === 0) throw busyError(request, outcome);

  const { PlaceInLine } = await import("./waiting.js");
  const place = new PlaceInLine(request, id, record, purpose.onWait);
  const deadline = startDeadline(request.waitMs, purpose.signal);
  try {
    purpose.onQueued?.(place);
    while (!("locks" in outcome)) {
      if (deadline.passed) throw busyError(request, outcome);
      await place.waitOut(outcome, deadline.reached);
      throwIfAborted(purpose.signal);
      outcome = await attempt(request, record);
    }
    // Recorded before the ticket goes, so that the next in line sees what has been taken.
    return await grant(request, purpose, id, record, outcome);
  } finally {
    deadline.clear();
    place.leave();
  }
}

/**
 * A lock with no record, or an idle opener, is usually a listing or another request passing through. A waiter is
 * woken when that ends. A request that will not wait gives it a moment instead, so as not to fail with devices free.
 */
async function attemptPastCollisions(request: Request, record: ClaimRecord): Promise<Won | Blocked> {
  // Asking a driver can open its node, and an asker that has left again is one that the driver cannot call idle.
  const asksDriver = request.vendor.holders !== undefined;
  for (let retries = request.waitMs === 0 ? COLLISION_RETRIES : 0; ; retries--) {
    const outcome = await attempt(request, record);
    if ("locks" in outcome || retries === 0) return outcome;
    const mayBePassing = [...outcome.obstacles.values()].some((obstacle) =>
      obstacle.type === "open"
        ? obstacle.holders.every(({ idle }) => idle ?? asksDriver)
        : obstacle.type === "leased" && !obstacle.lease,
    );
    if (!mayBePassing) return outcome;
    await sleep(20 + Math.random() * 40);
  }
}

async function grant(request: Request, purpose: Purpose, id: string, ticket: ClaimRecord, won: Won): Promise<Grant> {
  const { devices, locks, within } = won;
  const sinceMs = Date.now();
  const untilMs = purpose.durationMs === undefined ? undefined : sinceMs + purpose.durationMs;
  const record = { ...ticket, devices: idsOf(devices), within, sinceMs, untilMs };
  let file = publishClaim(request.machine, id, "lease", record);
  const own = {
    CHIPMUX_DEVICES: record.devices.join(","),
    CHIPMUX_LEASE: id,
    ...pluginsFromAnywhere(request.machine.env),
    [leaseVariable(request.vendor.kind)]: file ? id : UNRECORDED,
  };
  const fds = [...locks.fds, ...(file ? [file.fd] : [])];
  const isWatched = purpose.reportsIdleness && devices.some(showsUse);
  const stopWatching = file && isWatched ? watchForIdleness({ request, devices }, file.fd) : undefined;
  const release = () => {
    stopWatching?.();
    // The record goes first: a job may join this lease's locks only while the record says that they are ours.
    file?.withdraw();
    file = undefined;
    locks.release();
  };
  try {
    const vendors = await attach(request, devices, purpose.command);
    throwIfAborted(purpose.signal);
    const attachment = { ...vendors, env: { ...vendors.env, ...own } };
    const env = applyAttachment(request.machine.env, attachment);
    return { id, request, devices, attachment, env, fds, untilMs, recorded: file !== undefined, release };
  } catch (error) {
    release();
    throw error;
  }
}

/** `reached` resolves when the time is up or the signal aborts. */
function startDeadline(waitMs: number, signal: AbortSignal | undefined) {
  const { promise: reached, resolve } = deferred();
  const reach = () => {
    deadline.passed = true;
    resolve();
  };
  const timer = Number.isFinite(waitMs) ? setTimeout(reach, waitMs) : undefined;
  const clear = () => {
    clearTimeout(timer);
    signal?.removeEventListener("abort", reach);
  };
  const deadline = { passed: false, reached, clear };
  signal?.addEventListener("abort", reach);
  if (signal?.aborted) resolve();
  return deadline;
}

export function throwIfAborted(signal: AbortSignal | undefined): void {
  if (!signal?.aborted) return;
  throw new ChipmuxError("ABORTED", "the request was cancelled", "Nothing is leased.", { cause: signal.reason });
}
