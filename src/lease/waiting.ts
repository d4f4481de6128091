import { type FSWatcher, type WatchEventType, watch } from "node:fs";
import { type Backoff, type Deferred, deferred, pollWithBackoff } from "../common/async.js";
import { orUndefined } from "../common/errors.js";
import { type AwaitedLock, waitForAnyLock } from "../host/lock-wait.js";
import { type ClaimRecord, readClaims, stateFolder } from "../inventory/claims.js";
import { findHolders } from "../inventory/holders.js";
import type { Blocked } from "./attempt.js";
import { type ClaimFile, publishClaim } from "./claim-file.js";
import { explainObstacles } from "./explain.js";
import type { WaitStatus } from "./options.js";
import { ownHolds, ticketsAhead } from "./promises.js";
import type { Request } from "./request.js";

const RECOUNT_DELAY_MS = 300;
const CLOSE_POLL: Backoff = { firstMs: 25, growth: 2, slowestMs: 1000 };

/** A request's ticket in the queue, and its sleep between attempts. */
export class PlaceInLine {
  readonly #request: Request;
  readonly #id: string;
  readonly #record: ClaimRecord;
  readonly #onWait?: (status: WaitStatus) => void;
  readonly #watcher?: FSWatcher;
  #ticket?: ClaimFile;
  #recount?: NodeJS.Timeout;
  #waiting?: { blocked: Blocked; holdsChanged: Deferred<void> };
  #reported = "";

  constructor(request: Request, id: string, record: ClaimRecord, onWait?: (status: WaitStatus) => void) {
    this.#request = request;
    this.#id = id;
    this.#record = record;
    this.#onWait = onWait;
    this.stepBackIn();
    // No lock announces a move up the line or a new hold. Neither is on the way from one job to the next.
    const scheduleRecount = (event: WatchEventType) => {
      // Records come and go by name. A mere change is a keeper noting when its devices were last used.
      if (event === "rename") this.#recount ??= setTimeout(() => this.#review(), RECOUNT_DELAY_MS);
    };
    this.#watcher = orUndefined(() => watch(stateFolder(request.machine), scheduleRecount).on("error", () => {}));
  }

  /** Lets others pass while this process is stopped. Its place is kept. */
  stepAside(): void {
    this.#ticket?.withdraw();
    this.#ticket = undefined;
  }

  stepBackIn(): void {
    this.#ticket ??= publishClaim(this.#request.machine, this.#id, "ticket", this.#record);
  }

  leave(): void {
    this.#watcher?.close();
    clearTimeout(this.#recount);
    this.stepAside();
  }

  /** Sleeps until an obstacle may have gone, or `interrupted` resolves. */
  async waitOut(blocked: Blocked, interrupted: Promise<unknown>): Promise<void> {
    const holdsChanged = deferred();
    this.#waiting = { blocked, holdsChanged };
    this.#review();
    const locks = new Map<string, AwaitedLock>();
    for (const obstacle of blocked.decisive.values()) {
      if (obstacle.type === "leased") locks.set(obstacle.lock.path, obstacle.lock);
      if (obstacle.type === "promised") locks.set(obstacle.ticket.path, { path: obstacle.ticket.path, mode: "shared" });
    }
    const closing = this.#pollForClose(blocked);
    try {
      const cue = Promise.race([interrupted, closing.closed, holdsChanged.promise]);
      await (locks.size > 0 ? waitForAnyLock([...locks.values()], cue) : cue);
    } finally {
      closing.stop();
    }
  }

  /** The kernel announces nothing when a process without a lease closes a device, so those processes are polled. */
  #pollForClose({ decisive }: Blocked): { closed: Promise<void>; stop(): void } {
    const { machine, all } = this.#request;
    const open = [...decisive].flatMap(([id, obstacle]) => (obstacle.type === "open" ? { id, ...obstacle } : []));
    const pids = [...new Set(open.flatMap(({ holders }) => holders.map(({ pid }) => pid)))];
    const { promise: closed, resolve } = deferred();
    if (open.length === 0) return { closed, stop: () => {} };
    const stop = pollWithBackoff(CLOSE_POLL, async () => {
      const { byDevice } = await findHolders(machine, all, readClaims(machine).leases, pids);
      const someClosed = open.some(({ id, holders }) => (byDevice.get(id)?.length ?? 0) < holders.length);
      if (someClosed) resolve();
      return !someClosed;
    });
    return { closed, stop };
  }

  #review(): void {
    clearTimeout(this.#recount);
    this.#recount = undefined;
    if (!this.#waiting) return;
    const { blocked, holdsChanged } = this.#waiting;
    const claims = readClaims(this.#request.machine);
    if (ownHolds(claims).some(({ id }) => !blocked.knownHolds.includes(id))) holdsChanged.resolve();

    const status = {
      id: this.#id,
      position: ticketsAhead(claims, this.#record).length + 1,
      reason: explainObstacles(blocked),
    };
    const summary = `${status.position} ${status.reason}`;
    if (summary !== this.#reported) this.#onWait?.(status);
    this.#reported = summary;
  }
}
