import { sleep, startDeadline } from "../common/async.js";
import { newId } from "../common/ids.js";
import { ownProcessId } from "../host/processes.js";
import { ownUid } from "../host/users.js";
import { type Claims, readClaims } from "../inventory/claims.js";
import { idsOf } from "../inventory/discovery.js";
import { type ClaimRecord, RECORD_FORMAT } from "../inventory/record.js";
import type { Vendor } from "../vendors/vendor.js";
import { throwIfAborted } from "./aborted.js";
import { type Blocked, bid, isWon, type Obstacle, type Won } from "./bid.js";
import { busyError } from "./explain.js";
import { type Grant, grant } from "./grant.js";
import { describeWork, type Purpose } from "./purpose.js";
import { QueueView } from "./queue-view.js";
import { avoidUnusable, haveRulesChanged, obeyRules, type Request } from "./request.js";
import { tidyStateFolder } from "./state-folder.js";
import { lastServedMs, orderInTurn } from "./turns.js";
import type { Waiter } from "./waiter.js";

const COLLISION_RETRIES = 5;

/** Waits in the queue for as long as the request allows, and returns with the devices locked. */
export function acquire(request: Request, purpose: Purpose): Promise<Grant> {
  return new Acquisition(request, purpose).run();
}

/** One request's way to its grant: a bid, and if that is blocked, a ticket and further bids. */
class Acquisition {
  readonly #purpose: Purpose;
  readonly #id: string;
  readonly #view: QueueView;
  /** These two change with the pool, and when a device turns out unusable. */
  #request: Request;
  #record: ClaimRecord;
  /** As the latest bid saw them. */
  #claims: Claims = { leases: [], tickets: [] };

  constructor(request: Request, purpose: Purpose) {
    this.#request = request;
    this.#purpose = purpose;
    this.#id = purpose.id ?? newId();
    this.#record = {
      format: RECORD_FORMAT,
      type: purpose.type,
      ...describeDemand(request),
      within: request.enclosing ? [request.enclosing.id] : [],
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
    const outcome = await this.#bidPastCollisions();
    if (isWon(outcome)) return this.#grant(outcome);
    if (this.#request.waitMs === 0) throw busyError(this.#request, outcome);
    return this.#waitInQueue(outcome);
  }

  /** Under a policy that has users take turns, a request need not join the queue at its end. */
  #takeTurn(): void {
    const { machine, allowance } = this.#request;
    if (!allowance.takesTurns) return;
    const arriving = { ...this.#record, order: orderOfArrival() };
    this.#record = {
      ...arriving,
      order: orderInTurn(readClaims(machine), arriving, ownUid(), lastServedMs(this.#request)),
    };
  }

  /** A request that will not wait bids a few times over, so that a passing collision does not fail it. */
  async #bidPastCollisions(): Promise<Won | Blocked> {
    const { machine, vendor, waitMs } = this.#request;
    this.#lookAround();
    tidyStateFolder(machine, this.#claims);
    for (let retries = waitMs === 0 ? COLLISION_RETRIES : 0; ; retries--) {
      const outcome = await this.#bid();
      if (isWon(outcome) || retries === 0 || !mayBeCollision(outcome, vendor)) return outcome;
      await sleep(20 + Math.random() * 40);
      this.#lookAround();
    }
  }

  async #waitInQueue(firstOutcome: Blocked): Promise<Grant> {
    const { signal, onWait } = this.#purpose;
    const { Waiter } = await import("./waiter.js");
    // Once more, because requests that started together had no tickets to see the first time.
    this.#takeTurn();
    const waiter = new Waiter(this.#request, this.#id, this.#record, this.#view, onWait);
    const patience = startDeadline(this.#request.waitMs, signal);
    try {
      let outcome = this.#request.allowance.takesTurns ? await this.#bidAgain(waiter) : firstOutcome;
      while (!isWon(outcome)) {
        await waiter.waitOut(this.#request, outcome, this.#claims, patience.signal);
        throwIfAborted(signal, waiter);
        outcome = await this.#bidAgain(waiter);
        const hasTimedOut = patience.signal.aborted && !signal?.aborted;
        if (hasTimedOut && !isWon(outcome)) throw busyError(this.#request, outcome);
      }
      // The lease is recorded before the ticket goes, so that the next waiter sees what has been taken.
      return await this.#grant(outcome);
    } finally {
      patience.clear();
      waiter.leave();
    }
  }

  async #bidAgain(waiter: Waiter): Promise<Won | Blocked> {
    const before = this.#record;
    this.#lookAround();
    const outcome = await this.#bid();
    if (this.#record !== before && !isWon(outcome)) waiter.amend(this.#record);
    return outcome;
  }

  #lookAround(): void {
    this.#revise(obeyRules(this.#request));
    this.#claims = this.#view.read(this.#record);
  }

  #revise(request: Request): void {
    if (request !== this.#request) this.#record = { ...this.#record, ...describeDemand(request) };
    this.#request = request;
  }

  async #bid(): Promise<Won | Blocked> {
    const outcome = await bid(this.#request, { id: this.#id, record: this.#record }, this.#claims);
    if (isWon(outcome)) return this.#confirmRules(outcome);
    const atLimit = isAtLimit(outcome) || undefined;
    if (atLimit !== this.#record.atLimit) this.#record = { ...this.#record, atLimit };
    return this.#passOverUnusable(outcome);
  }

  /** A process can be delayed for any length of time between reading the pool and taking the locks. */
  async #confirmRules(won: Won): Promise<Won | Blocked> {
    if (!haveRulesChanged(this.#request)) return won;
    won.locks.release();
    this.#lookAround();
    return this.#bid();
  }

  async #passOverUnusable(blocked: Blocked): Promise<Won | Blocked> {
    const reasons = [...blocked.obstacles].flatMap(([id, obstacle]) =>
      obstacle.type === "unusable" ? [[id, obstacle.reason] as const] : [],
    );
    if (reasons.length === 0) return blocked;
    this.#revise(avoidUnusable(this.#request, new Map(reasons)));
    return this.#bid();
  }

  #grant(won: Won): Promise<Grant> {
    return grant(this.#request, this.#purpose, { id: this.#id, record: this.#record }, won);
  }
}

function orderOfArrival(): number {
  return Number(process.hrtime.bigint() / 1000n);
}

/** A lock with no record, or an idle holder, is usually just a listing or another request's bid. */
function mayBeCollision({ obstacles, fullShare }: Blocked, vendor: Vendor): boolean {
  // Asking a driver can open its node. Once the asker has gone, the driver cannot say that it was idle.
  const asksDriver = vendor.holders !== undefined;
  const mayBePassing = (obstacle: Obstacle) =>
    obstacle.type === "open"
      ? obstacle.holders.every(({ idle }) => idle ?? asksDriver)
      : obstacle.type === "leased" && !obstacle.lease;
  return [...obstacles.values()].some(mayBePassing) || fullShare?.leases.length === 0;
}

/** Other users pass a ticket whose user is at their limit. That includes one behind such a ticket of the same user. */
function isAtLimit({ fullShare, obstacles }: Blocked): boolean {
  return (
    fullShare !== undefined || [...obstacles.values()].some((one) => one.type === "promised" && one.ticket.atLimit)
  );
}

function describeDemand({ candidates, count }: Request): Pick<ClaimRecord, "devices" | "count"> {
  return { devices: idsOf(candidates), count };
}
