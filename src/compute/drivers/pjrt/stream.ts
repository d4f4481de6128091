import { deferred } from "../../../common/async.js";
import { runLater, runNow, type Steps, step } from "../../async/steps.js";
import type { Program } from "./program.js";

/** A loop that never yields would otherwise pile up work, and the memory that it is going to free. */
const LONGEST_BACKLOG = 1024;

interface Task {
  needs?: Program;
  /** Must not throw. */
  run(): void;
}

/**
 * Keeps a client's tensor operations in order. They go straight to the plugin, unless one has to be compiled first. That
 * happens off the event loop while the later ones wait here, or at once if the caller blocks for a result.
 */
export class Stream {
  readonly #backlog: Task[] = [];
  /** Settles when the backlog is empty and nothing is being compiled. */
  draining?: Promise<void>;

  submit(run: () => void, needs?: Program): void {
    if (this.#backlog.length === 0 && (!needs || needs.isReady)) run();
    else if (this.#backlog.push({ run, needs }) > LONGEST_BACKLOG) this.drainNow();
    else this.draining ??= this.#drainLater();
  }

  /** Waits until every operation so far has been issued. */
  catchUp(needs?: Program): Steps<void> {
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
  #advance(): Program | undefined {
    for (let task = this.#backlog[0]; task; task = this.#backlog[0]) {
      if (task.needs && !task.needs.isReady) return task.needs;
      this.#backlog.shift();
      task.run();
    }
    return undefined;
  }
}
