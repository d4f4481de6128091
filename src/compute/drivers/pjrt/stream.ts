import { deferred } from "../../../common/async.js";
import { runLater, runNow, type Steps, step } from "../../async/steps.js";

/** A loop that never yields would otherwise pile up work, and the memory that it is going to free. */
const LONGEST_BACKLOG = 1024;

/** What a task waits for, such as a program that has yet to be compiled. It is checked once the earlier tasks have run. */
export interface Prerequisite {
  readonly isReady: boolean;
  /** Brings it closer to being ready. Must not throw. */
  prepare(): Steps<void>;
}

/** For prerequisites that cannot be listed until the earlier tasks have run. */
export function lazily(list: () => readonly (Prerequisite | undefined)[]): Prerequisite {
  const lacking = () => list().find((each) => each && !each.isReady);
  return {
    get isReady() {
      return !lacking();
    },
    *prepare() {
      yield* lacking()?.prepare() ?? [];
    },
  };
}

interface Task {
  needs?: Prerequisite;
  /** Must not throw. */
  run(): void;
}

/**
 * Keeps a client's tensor operations in order. They go straight to the plugin, unless one has to be compiled first. That
 * happens off the event loop while the later ones wait here, or at once if the caller blocks for a result.
 */
export class Stream {
  readonly #backlog: Task[] = [];
  readonly #mostWaiting: number;
  /** How many tasks of the backlog have a prerequisite. */
  #waiting = 0;
  #isAdvancing = false;
  /** Settles when the backlog is empty and nothing is being compiled. */
  draining?: Promise<void>;

  constructor(mostWaiting = LONGEST_BACKLOG) {
    this.#mostWaiting = mostWaiting;
  }

  submit(run: () => void, needs?: Prerequisite): void {
    if (this.#backlog.length === 0 && (!needs || needs.isReady)) {
      run();
      return;
    }
    this.#backlog.push({ run, needs });
    if (needs) this.#waiting++;
    if (this.#isAdvancing) return;
    // A loop that never yields must keep a mesh busy too.
    if (needs) this.#advance();
    if (this.#backlog.length > LONGEST_BACKLOG || this.#waiting > this.#mostWaiting) this.drainNow();
    else this.draining ??= this.#drainLater();
  }

  /** Waits until every operation so far has been issued. */
  catchUp(needs?: Prerequisite): Steps<void> {
    const { promise, resolve } = deferred();
    this.submit(resolve, needs);
    return step(
      () => this.drainNow(),
      () => promise,
    );
  }

  drainNow(): void {
    for (let waiting = this.#advance(); waiting; waiting = this.#advance()) runNow(waiting.prepare());
  }

  async #drainLater(): Promise<void> {
    // The caller may be about to block for the result, and would then compile the same program a second time.
    await undefined;
    for (let waiting = this.#advance(); waiting; waiting = this.#advance()) await runLater(waiting.prepare());
    this.draining = undefined;
  }

  /** Runs what can be run, and gives what the next task is waiting for. */
  #advance(): Prerequisite | undefined {
    this.#isAdvancing = true;
    try {
      for (let task = this.#backlog[0]; task; task = this.#backlog[0]) {
        if (task.needs && !task.needs.isReady) return task.needs;
        this.#backlog.shift();
        if (task.needs) this.#waiting--;
        task.run();
      }
      return undefined;
    } finally {
      this.#isAdvancing = false;
    }
  }
}
