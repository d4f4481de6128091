import { toChipmuxError } from "../../../common/errors.js";
import type { Pointer } from "./abi.js";
import type { Compiler } from "./compiler.js";
import type { Plugin } from "./plugin.js";
import { runLater, runNow } from "./steps.js";

/** A loop that never yields would otherwise pile up work, and the memory that it is going to free. */
const LONGEST_BACKLOG = 1024;

/** StableHLO on its way to being a loaded executable. */
export class Compilation {
  /** Set once, to whichever form of compiling finishes first. */
  outcome?: Pointer | Error;
  readonly code: Uint8Array;

  constructor(text: string) {
    this.code = Buffer.from(text);
  }

  /** Throws the compiler's error. */
  get loaded(): Pointer {
    if (typeof this.outcome === "bigint") return this.outcome;
    throw this.outcome;
  }

  destroy(plugin: Plugin): void {
    if (typeof this.outcome === "bigint") plugin.call("LoadedExecutable_Destroy", this.outcome);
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
    if (this.#backlog.length === 0 && (!needs || needs.outcome)) run();
    else if (this.#backlog.push({ run, needs }) > LONGEST_BACKLOG) this.drainNow();
    else this.draining ??= this.#drainLater();
  }

  drainNow(): void {
    for (let waiting = this.#advance(); waiting; waiting = this.#advance()) {
      try {
        waiting.outcome = runNow(this.#compiler.compile(waiting.code));
      } catch (error) {
        waiting.outcome = toChipmuxError(error);
      }
    }
  }

  async #drainLater(): Promise<void> {
    // The caller may be about to block for the result, and would then compile the same program a second time.
    await undefined;
    for (let waiting = this.#advance(); waiting; waiting = this.#advance()) {
      const outcome = await runLater(this.#compiler.compile(waiting.code)).catch(toChipmuxError);
      if (waiting.outcome && typeof outcome === "bigint") this.#plugin.call("LoadedExecutable_Destroy", outcome);
      waiting.outcome ??= outcome;
    }
    this.draining = undefined;
  }

  /** Runs what can be run, and gives what the next task is waiting for. */
  #advance(): Compilation | undefined {
    for (let task = this.#backlog[0]; task; task = this.#backlog[0]) {
      if (task.needs && !task.needs.outcome) return task.needs;
      this.#backlog.shift();
      task.run();
    }
    return undefined;
  }
}
