import { deferred, sleep } from "../../common/async.js";
import type { ChipmuxError, ErrorCode } from "../../common/errors.js";
import { spareTasks } from "../../host/limits.js";
import type { Slot } from "./slot.js";

/** A helper's threads, its heir, and a small job. */
const TASKS_PER_SLOT = 10;
/** A slot closes when this many lines in a row could not be started. It pauses for longer after each. */
const MOST_MISSES = 3;
const PAUSE_AFTER_MISS_MS = 200;
const LAUNCH_ERRORS: ErrorCode[] = ["SYSTEM_ERROR", "NOT_EXECUTABLE", "COMMAND_NOT_FOUND"];

/** Any other error says that the slot will get no devices, whichever line it tries. */
export function isLaunchError({ code }: ChipmuxError): boolean {
  return LAUNCH_ERRORS.includes(code);
}

/** What the slots are kept busy with. */
export interface Workload {
  hasWork(): boolean;
  /** Whether more may come. */
  isOpen(): boolean;
  /** How many lines the devices have room for now. */
  capacity(): number;
  /** Takes the next line at once. Resolves to the reason if it could not be started. */
  runNext(slot: Slot): Promise<ChipmuxError | undefined>;
  /** A number that grows for as long as the sweep gets anywhere. */
  progress(): number;
}

/** Keeps as many slots at work as there is room for, and closes those that cannot start lines. */
export class Slots {
  readonly #workload: Workload;
  readonly #create: () => Slot;
  readonly #mostSlots = Math.max(1, Math.floor(spareTasks() / TASKS_PER_SLOT));
  readonly #working = new Set<Slot>();
  readonly #idle: Slot[] = [];
  readonly #done = deferred();
  #isRunning = false;
  /** How many slots have closed after misses. They are not replaced until all have closed. */
  #closed = 0;
  #progressAtOpening = 0;

  constructor(workload: Workload, create: () => Slot) {
    this.#workload = workload;
    this.#create = create;
  }

  /** Returns when there is no work left, or none that can be started. */
  async run(): Promise<void> {
    this.#isRunning = true;
    try {
      this.fill();
      await this.#done.promise;
    } finally {
      this.#isRunning = false;
      await Promise.all([...this.#idle, ...this.#working].map((slot) => slot.close()));
    }
  }

  /** To be called when there may be more work or more room, or when no more work will come. */
  fill(): void {
    if (!this.#isRunning) return;
    const workload = this.#workload;
    if (this.#working.size === 0 && (!workload.hasWork() || workload.progress() > this.#progressAtOpening)) {
      this.#closed = 0;
      this.#progressAtOpening = workload.progress();
    }
    while (workload.hasWork() && this.#working.size + this.#closed < this.#room()) {
      const slot = this.#idle.pop() ?? this.#create();
      this.#working.add(slot);
      this.#keepBusy(slot).catch(this.#done.reject);
    }
    if (this.#working.size === 0 && (workload.hasWork() || !workload.isOpen())) this.#done.resolve();
  }

  stop(): void {
    for (const slot of this.#working) slot.stop();
    this.fill();
  }

  #room(): number {
    return Math.min(this.#mostSlots, this.#workload.capacity());
  }

  async #keepBusy(slot: Slot): Promise<void> {
    let misses = 0;
    do {
      const miss = await this.#workload.runNext(slot);
      misses = !miss ? 0 : isLaunchError(miss) ? misses + 1 : MOST_MISSES;
      if (miss && isLaunchError(miss)) await sleep(misses * PAUSE_AFTER_MISS_MS);
    } while (misses < MOST_MISSES && this.#workload.hasWork() && this.#working.size <= this.#room());

    if (misses < MOST_MISSES) this.#idle.push(slot);
    else await slot.close().then(() => this.#closed++);
    this.#working.delete(slot);
    this.fill();
  }
}
