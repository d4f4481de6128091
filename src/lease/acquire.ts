import { onAbort, sleep } from "../common/async.js";
import { ChipmuxError } from "../common/errors.js";
import { truncate } from "../common/text.js";
import { ownProcessId } from "../host/processes.js";
import { ownUid } from "../host/users.js";
import { type Claims, readClaims } from "../inventory/claims.js";
import { type FoundDevice, idsOf } from "../inventory/discovery.js";
import { type Cancellation, type ClaimRecord, RECORD_FORMAT } from "../inventory/record.js";
import { pluginsFromAnywhere } from "../inventory/registry.js";
import type { Attachment } from "../vendors/vendor.js";
import { applyAttachment, attach, leaseVariable } from "./attach.js";
import { attempt, type Blocked, type Won } from "./attempt.js";
import { newClaimId } from "./claim-file.js";
import { busyError } from "./explain.js";
import { showsUse, watchForIdleness } from "./idle-watch.js";
import { KeptLease } from "./kept-lease.js";
import type { LeaseOptions } from "./options.js";
import { QueueView } from "./queue-view.js";
import { avoidUnusable, haveRulesChanged, obeyRules, type Request } from "./request.js";
import { sweepStateFolder } from "./state-folder.js";
import { lastServedMs, noteServed, orderInTurn } from "./turns.js";

const LONGEST_COMMAND = 1000;
const COLLISION_RETRIES = 5;

export interface Purpose extends Pick<LeaseOptions, "signal" | "onWait"> {
  type: ClaimRecord["type"];
  command: string;
  /** Given for a job's first attempt, whose lease has the job's id. */
  id?: string;
  job?: string;
  sweep?: string;
  /** How long the lease is meant to last. */
  durationMs?: number;
  graceMs?: number;
  /** Has the record say when the devices sit idle. */
  reportsIdleness?: boolean;
}

export interface Grant {
  id: string;
  request: Request;
  devices: FoundDevice[];
  /** The vendor's attachment, with chipmux's own variables added. */
  attachment: Attachment;
  /** A job's whole environment. */
  env: Record<string, string>;
  lease: KeptLease;
  /** Does nothing the second time. */
  release(): void;
}

/** A request that has been told to leave the line. */
export class AbortedError extends ChipmuxError {
  readonly cancelledBy?: string;

  constructor(signal: AbortSignal | undefined, cancellation?: Cancellation) {
    const message = `the request was cancelled${cancellation?.by ? ` by ${cancellation.by}` : ""}`;
    super("ABORTED", message, "Nothing is leased.", { cause: signal?.reason });
    this.cancelledBy = cancellation?.by;
  }
}

export function throwIfAborted(signal?: AbortSignal, claim?: { cancellation(): Cancellation | undefined }): void {
  if (signal?.aborted) throw new AbortedError(signal, claim?.cancellation());
}

/** Waits in line for as long as the request allows, and returns with the devices locked. */
export function acquire(request: Request, purpose: Purpose): Promise<Grant> {
  return new Acquisition(request, purpose).run();
}

/** The part of a record that says what is being run, and for how long. */
export function describeWork({ command, job, durationMs }: Pick<Purpose, "command" | "job" | "durationMs">) {
  const sinceMs = Date.now();
  const untilMs = durationMs === undefined ? undefined : sinceMs + durationMs;
  return { command: truncate(command, LONGEST_COMMAND), job, sinceMs, untilMs, extendedMs: undefined };
}

class Acquisition {
  readonly #purpose: Purpose;
  readonly #id: string;
  readonly #view: QueueView;
  /** These two change with the pool, and when a device turns out unusable. */
  #request: Request;
  #record: ClaimRecord;
  /** As the latest attempt saw them. */
  #claims: Claims = { leases: [], tickets: [] };

  constructor(request: Request, purpose: Purpose) {
    this.#request = request;
    this.#purpose = purpose;
    this.#id = purpose.id ?? newClaimId();
    this.#record = {
      format: RECORD_FORMAT,
      type: purpose.type,
      ...describeWish(request),
      within: request.parent ? [request.parent.id] : [],
      ...describeWork({ command: purpose.command, job: purpose.job }),
      sweep: purpose.sweep,
      name: request.name,
      note: request.note,
      graceMs: purpose.graceMs,
      order: orderOfArrival(),
      ...ownProcessId(),
    };
    this.#view = new QueueView(request.machine);
  }

  async run(): Promise<Grant> {
    throwIfAborted(this.#purpose.signal);
    this.#takeTurn();
    const outcome = await this.#attemptPastCollisions();
    if ("locks" in outcome) return this.#grant(outcome);
    if (this.#request.waitMs === 0) throw busyError(this.#request, outcome);
    return this.#waitInLine(outcome);
  }

  #takeTurn(): void {
    const { machine, allowance } = this.#request;
    if (!allowance.takesTurns) return;
    const arriving = { ...this.#record, order: orderOfArrival() };
    this.#record = {
      ...arriving,
      order: orderInTurn(readClaims(machine), arriving, ownUid(), lastServedMs(this.#request)),
    };
  }

  /**
   * A lock with no record, or an idle opener, is usually a listing or another request passing through. A waiter
   * tries again anyway. A request that will not wait gives it a moment, so as not to fail with devices free.
   */
  async #attemptPastCollisions(): Promise<Won | Blocked> {
    const { machine, vendor, waitMs } = this.#request;
    // Asking a driver can open its node, and an asker that has left again is one that the driver cannot call idle.
    const asksDriver = vendor.holders !== undefined;
    this.#lookAround();
    sweepStateFolder(machine, this.#claims);
    for (let retries = waitMs === 0 ? COLLISION_RETRIES : 0; ; retries--) {
      const outcome = await this.#attempt();
      if ("locks" in outcome || retries === 0) return outcome;
      const mayBePassing = [...outcome.obstacles.values()].some((obstacle) =>
        obstacle.type === "open"
          ? obstacle.holders.every(({ idle }) => idle ?? asksDriver)
          : obstacle.type === "leased" && !obstacle.lease,
      );
      if (!mayBePassing && outcome.fullShare?.leases.length !== 0) return outcome;
      await sleep(20 + Math.random() * 40);
      this.#lookAround();
    }
  }

  async #waitInLine(firstOutcome: Blocked): Promise<Grant> {
    const { signal, onWait } = this.#purpose;
    const { PlaceInLine } = await import("./waiting.js");
    // Again, since requests that a user has started together have not seen each other so far.
    this.#takeTurn();
    const place = new PlaceInLine(this.#request, this.#id, this.#record, this.#view, onWait);
    const patience = startDeadline(this.#request.waitMs, signal);
    const attemptAgain = async () => {
      const before = this.#record;
      this.#lookAround();
      const outcome = await this.#attempt();
      if (this.#record !== before && !("locks" in outcome)) place.amend(this.#record);
      return outcome;
    };
    try {
      let outcome = this.#request.allowance.takesTurns ? await attemptAgain() : firstOutcome;
      while (!("locks" in outcome)) {
        await place.waitOut(this.#request, outcome, this.#claims, patience.signal);
        throwIfAborted(signal, place);
        outcome = await attemptAgain();
        if (patience.signal.aborted && !signal?.aborted && !("locks" in outcome))
          throw busyError(this.#request, outcome);
      }
      // Recorded before the ticket goes, so that the next in line sees what has been taken.
      return await this.#grant(outcome);
    } finally {
      patience.clear();
      place.leave();
    }
  }

  #lookAround(): void {
    this.#revise(obeyRules(this.#request));
    this.#claims = this.#view.read(this.#record);
  }

  #revise(request: Request): void {
    if (request !== this.#request) this.#record = { ...this.#record, ...describeWish(request) };
    this.#request = request;
  }

  async #attempt(): Promise<Won | Blocked> {
    const outcome = await attempt(this.#request, { id: this.#id, record: this.#record }, this.#claims);
    if ("locks" in outcome) return this.#confirmRules(outcome);
    const atLimit = isAtLimit(outcome) || undefined;
    if (atLimit !== this.#record.atLimit) this.#record = { ...this.#record, atLimit };
    return this.#passOverUnusable(outcome);
  }

  /** A process can be held up for any length of time between reading the pool and taking the locks. */
  async #confirmRules(won: Won): Promise<Won | Blocked> {
    if (!haveRulesChanged(this.#request)) return won;
    won.locks.release();
    this.#lookAround();
    return this.#attempt();
  }

  async #passOverUnusable(blocked: Blocked): Promise<Won | Blocked> {
    const reasons = [...blocked.obstacles].flatMap(([id, obstacle]) =>
      obstacle.type === "unusable" ? [[id, obstacle.reason] as const] : [],
    );
    if (reasons.length === 0) return blocked;
    this.#revise(avoidUnusable(this.#request, new Map(reasons)));
    return this.#attempt();
  }

  async #grant({ devices, locks, within }: Won): Promise<Grant> {
    const [id, request, purpose] = [this.#id, this.#request, this.#purpose];
    const record = { ...this.#record, ...describeWork(purpose), devices: idsOf(devices), within, atLimit: undefined };
    const lease = new KeptLease(request.machine, id, record, locks);
    if (request.allowance.takesTurns) noteServed(request);
    const isWatched = purpose.reportsIdleness && devices.some(showsUse);
    const stopWatching = isWatched ? watchForIdleness({ request, devices }, lease.file) : undefined;
    const release = () => {
      stopWatching?.();
      lease.release();
    };
    try {
      const attachment = withLeaseVariables(
        await attach(request, devices, purpose.command),
        request,
        id,
        record.devices,
      );
      throwIfAborted(purpose.signal, lease.file);
      return {
        id,
        request,
        devices,
        attachment,
        env: applyAttachment(request.machine.env, attachment),
        lease,
        release,
      };
    } catch (error) {
      release();
      throw error;
    }
  }
}

function orderOfArrival(): number {
  return Number(process.hrtime.bigint() / 1000n);
}

/** A request that stands behind one of its user's that is at the limit must not hold others up either. */
function isAtLimit({ fullShare, obstacles }: Blocked): boolean {
  return (
    fullShare !== undefined || [...obstacles.values()].some((one) => one.type === "promised" && one.ticket.atLimit)
  );
}

function describeWish({ candidates, count }: Request): Pick<ClaimRecord, "devices" | "count"> {
  return { devices: idsOf(candidates), count };
}

function withLeaseVariables(attachment: Attachment, request: Request, id: string, devices: string[]): Attachment {
  const own = {
    CHIPMUX_DEVICES: devices.join(","),
    CHIPMUX_LEASE: id,
    ...pluginsFromAnywhere(request.machine.env),
    [leaseVariable(request.vendor.kind)]: id,
  };
  return { ...attachment, env: { ...attachment.env, ...own } };
}

/** Its signal aborts when the time is up or `signal` does. */
function startDeadline(waitMs: number, signal: AbortSignal | undefined) {
  const controller = new AbortController();
  const reach = () => controller.abort();
  const timer = Number.isFinite(waitMs) ? setTimeout(reach, waitMs) : undefined;
  const stopListening = onAbort(signal, reach);
  if (signal?.aborted) reach();
  const clear = () => {
    clearTimeout(timer);
    stopListening();
  };
  return { signal: controller.signal, clear };
}
