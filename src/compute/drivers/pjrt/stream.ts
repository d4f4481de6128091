import { toChipmuxError } from "../../../common/errors.js";
import { runLater, runNow } from "../../async/steps.js";
import type { Pointer } from "./abi.js";
import type { Compiler } from "./compiler.js";
import type { Plugin } from "./plugin.js";

/** A loop that never yields would otherwise pile up work, and the memory that it is going to free. */
const LONGEST_BACKLOG = 1024;

/** StableHLO on its way to being a loaded executable. */
export class Compilation {
  readonly code: Uint8Array;
  #outcome?: Pointer | Error;
  #destroy?: () => void;

  constructor(text: string) {
    this.code = Buffer.from(text);
  }

  get isDone(): boolean {
    return this.#outcome !== undefined;
  }

  /** Throws the compiler's error. */
  get loaded(): Pointer {
    if (typeof this.#outcome === "bigint") return this.#outcome;
    throw this.#outcome;
  }

  /** Only whichever form of compiling finishes first counts. */
  settle(plugin: Plugin, outcome: Pointer | Error): void {
    const destroy = typeof outcome === "bigint" ? plugin.owe("LoadedExecutable_Destroy", outcome) : undefined;
    if (this.isDone) destroy?.();
    else [this.#outcome, this.#destroy] = [outcome, destroy];
  }

  destroy(): void {
    this.#destroy?.();
  }
}

interface Task {
  needs?: Compilation;
  /** Must not throw. */
  run(): void;
}

/**
 * Keeps a device's tensor operations in order. They go straight to the plugin, unless one has to be compiled first. That
 * happens off the event loop while the later ones wait here, or at once if the caller blocks for a result.
 */
export class Stream {
  readonly #plugin: Plugin;
  readonly #compiler: Compiler;
  readonly #backlog: Task[] = [];
  /** Settles when the backlog is empty and nothing is being compiled. */
  draining?: Promise<void>;

  constructor(plugin: Plugin, compiler: Compiler) {
    this.#plugin = plugin;
    this.#compiler = compiler;
  }

  submit(run: () => void, needs?: Compilation): void {
    if (this.#backlog.length === 0 && (!needs || needs.isDone)) run();
    else if (this.#backlog.push({ run, needs }) > LONGEST_BACKLOG) this.drainNow();
    else this.draining ??= this.#drainLater();
  }

  drainNow(): void {
    for (let waiting = this.#advance(); waiting; waiting = this.#advance()) {
      try {
        waiting.settle(this.#plugin, runNow(this.#compiler.compile(waiting.code)));
      } catch (error) {
        waiting.settle(this.#plugin, toChipmuxError(error));
      }
    }
  }

  async #drainLater(): Promise<void> {
    // The caller may be about to block for the result, and would then compile the same program a second time.
    await undefined;
    for (let waiting = this.#advance(); waiting; waiting = this.#advance()) {
      waiting.settle(this.#plugin, await runLater(this.#compiler.compile(waiting.code)).catch(toChipmuxError));
    }
    this.draining = undefined;
  }

  /** Runs what can be run, and gives what the next task is waiting for. */
  #advance(): Compilation | undefined {
    for (let task = this.#backlog[0]; task; task = this.#backlog[0]) {
      if (task.needs && !task.needs.isDone) return task.needs;
      this.#backlog.shift();
      task.run();
    }
    return undefined;
  }
}
