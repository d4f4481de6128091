import { statSync } from "node:fs";
import { deferred, onAbort } from "../common/async.js";
import { orUndefined } from "../common/errors.js";
import { type Claim, type Claims, HEARTBEAT_MS, hasStalled, stateFolder } from "../inventory/claims.js";
import type { Cancellation, ClaimRecord } from "../inventory/record.js";
import type { Blocked } from "./bid.js";
import { ClaimFile } from "./claim-file.js";
import { explainObstacles } from "./explain.js";
import type { WaitStatus } from "./options.js";
import { ticketsAhead } from "./promises.js";
import type { QueueView } from "./queue-view.js";
import { haveRulesChanged, type Request } from "./request.js";
import { findHoldersAgain } from "./vacancy.js";
import { arrangeWakeUps, decisiveObstacles } from "./wake-ups.js";

const RETRY_MS = { first: 2, slowest: 1000 };
/** By then, every ticket that a clean-up had removed as we arrived has been restored. */
const BEATS_TO_SETTLE = 2;
/** The further back a waiter is, the less often it recounts its place, or a long queue would keep the host busy. */
const PLACES_PER_BEAT = 20;
/** Long enough to stay out of the way of the job that has just been granted. */
const LOOK_AHEAD_MS = 100;

/** One sleep between two bids. */
interface Sleep {
  request: Request;
  reason: string;
  /** The ids of the requests ahead, and those of them that it is waiting for. */
  ahead: string[];
  awaited: Claim[];
  wake(): void;
}

/**
 * A request in the queue: it keeps a ticket, and sleeps between bids. A bell wakes it when the claim in its way ends.
 * It looks for everything else at each heartbeat: a stopped waiter, new rules, a new hold, a deleted ticket.
 */
export class Waiter {
  readonly #id: string;
  readonly #view: QueueView;
  readonly #ticket: ClaimFile;
  readonly #onWait?: (status: WaitStatus) => void;
  readonly #heartbeat = setInterval(() => this.#beat(), HEARTBEAT_MS);
  /** When each awaited ticket was last touched. A deleted ticket gets as long to come back as a silent one does. */
  readonly #signsOfLife = new Map<string, number>();
  #sleep?: Sleep;
  #beats = 0;
  #retryMs = RETRY_MS.first;
  #folderChangedMs?: number;
  #hasLookedAhead = false;
  #reported = "";

  constructor(
    request: Request,
    id: string,
    record: ClaimRecord,
    view: QueueView,
    onWait?: (status: WaitStatus) => void,
  ) {
    this.#id = id;
    this.#view = view;
    this.#onWait = onWait;
    this.#ticket = new ClaimFile(request.machine, id, "ticket", record);
  }

  cancellation(): Cancellation | undefined {
    return this.#ticket.cancellation();
  }

  /** Keeps the place, and has those who were waiting for us look again. */
  amend(record: ClaimRecord): void {
    this.#ticket.replace(record);
  }

  leave(): void {
    clearInterval(this.#heartbeat);
    this.#ticket.withdraw();
  }

  /** Sleeps until an obstacle may have gone, or `interrupted` aborts. */
  async waitOut(request: Request, blocked: Blocked, claims: Claims, interrupted: AbortSignal): Promise<void> {
    const { promise: woken, resolve: wake } = deferred();
    const decisive = decisiveObstacles(request, blocked.obstacles);
    const awaited = [...new Set([...decisive.values()].flatMap((one) => (one.type === "promised" ? one.ticket : [])))];
    const ahead = ticketsAhead(claims, this.#ticket.record).map(({ id }) => id);
    this.#sleep = { request, reason: explainObstacles(blocked), ahead, awaited, wake };
    this.#report(this.#sleep);

    const wakeUps = arrangeWakeUps(request, decisive, decisive.size === 0 ? blocked.fullShare : undefined, wake);
    const retry = this.#scheduleRetry(wakeUps.complete, wake);
    const lookAhead = awaited.length === 0 ? this.#scheduleLookAhead(request, claims) : undefined;
    const stopListening = onAbort(interrupted, wake);
    if (!interrupted.aborted) await woken;
    stopListening();
    clearTimeout(retry);
    clearTimeout(lookAhead);
    wakeUps.cancel();
    this.#sleep = undefined;
    this.#signsOfLife.clear();
  }

  /** At random, so that two requests that have collided do not do so again. */
  #scheduleRetry(needless: boolean, wake: () => void): NodeJS.Timeout | undefined {
    this.#retryMs = needless ? RETRY_MS.first : Math.min(this.#retryMs * 1.5, RETRY_MS.slowest);
    return needless ? undefined : setTimeout(wake, this.#retryMs * (0.5 + Math.random() / 2));
  }

  /** The waiter at the front looks for holders once while it waits, so that at its turn little is left to look at. */
  #scheduleLookAhead(request: Request, { leases }: Claims): NodeJS.Timeout | undefined {
    const look = () => {
      this.#hasLookedAhead = true;
      findHoldersAgain(request, leases).catch(() => {});
    };
    return this.#hasLookedAhead ? undefined : setTimeout(look, LOOK_AHEAD_MS);
  }

  #beat(): void {
    this.#ticket.restore();
    this.#ticket.touch(new Date());
    const sleep = this.#sleep;
    // A look that fails is left to the next bid, which reports it.
    if (sleep && (orUndefined(() => this.#hasNews(sleep)) ?? true)) sleep.wake();
  }

  #hasNews(sleep: Sleep): boolean {
    const { request, awaited } = sleep;
    // Where users take turns, a newcomer can take a place ahead at any time.
    if (++this.#beats === BEATS_TO_SETTLE && !request.allowance.takesTurns) this.#view.close(this.#ticket.record);
    if (awaited.some((ticket) => this.#hasStalled(ticket))) return true;
    if (haveRulesChanged(request)) return true;

    if (this.#beats % Math.ceil((sleep.ahead.length + 1) / PLACES_PER_BEAT) !== 0) return false;
    const changedMs = statSync(stateFolder(request.machine), { throwIfNoEntry: false })?.mtimeMs;
    if (changedMs === this.#folderChangedMs) return false;
    this.#folderChangedMs = changedMs;
    const { ticketIds, hasNewHold } = this.#view.glance();
    sleep.ahead = sleep.ahead.filter((id) => ticketIds.has(id));
    this.#report(sleep);
    return hasNewHold;
  }

  #hasStalled(ticket: Claim): boolean {
    const { path } = ticket;
    const touchedMs = statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? this.#signsOfLife.get(path) ?? Date.now();
    this.#signsOfLife.set(path, touchedMs);
    return hasStalled(ticket, touchedMs);
  }

  #report({ ahead, reason }: Sleep): void {
    const status = { id: this.#ticket.record.job ?? this.#id, position: ahead.length + 1, reason };
    const summary = `${status.position} ${status.reason}`;
    if (summary !== this.#reported) this.#onWait?.(status);
    this.#reported = summary;
  }
}
