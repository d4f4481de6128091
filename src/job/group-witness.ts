import { closeSync } from "node:fs";
import { findExecutable } from "../host/executables.js";
import { liveProcesses } from "../host/processes.js";
import { maskIncludes } from "../host/signals.js";
import { createPipe, spawnProcess } from "../host/spawn.js";

/**
 * Tells a signal sent to our whole process group, as by Ctrl-C, from one sent to us alone. The job shares our group
 * and has had the first sort already; a second SIGINT would cut its clean-up short. Node does not say who sent a
 * signal, so an idle `cat` sits in the group with these signals blocked, and its pending mask is the answer.
 */
export class GroupWitness {
  readonly #signals: readonly NodeJS.Signals[];
  readonly #witnessed = new Set<NodeJS.Signals>();
  #current?: { pid: number; stdin: number };

  constructor(signals: readonly NodeJS.Signals[]) {
    this.#signals = signals;
    this.#start();
  }

  /** Whether the group was sent the signal that has just reached us. */
  saw(signal: NodeJS.Signals): boolean {
    const mask = this.#current && liveProcesses.statusField(this.#current.pid, "ShdPnd");
    const pending = this.#signals.filter((candidate) => maskIncludes(mask, candidate));
    for (const name of pending) this.#witnessed.add(name);
    // A pending signal cannot be cleared, so the next one needs a new witness.
    if (pending.length > 0) {
      this.dismiss();
      this.#start();
    }
    return this.#witnessed.delete(signal);
  }

  /** It exits at the end of its input, which also comes if this process is killed. */
  dismiss(): void {
    if (this.#current) closeSync(this.#current.stdin);
    this.#current = undefined;
  }

  #start(): void {
    const file = findExecutable("cat", {});
    if (!file) return;
    const { readEnd, writeEnd } = createPipe();
    try {
      // Its output is the pipe too, so that it keeps none of the job's streams open.
      const fds = new Map([0, 1, 2].map((fd) => [fd, readEnd]));
      const pid = spawnProcess({ file, argv: ["cat"], env: {}, fds, blockedSignals: this.#signals });
      this.#current = { pid, stdin: writeEnd };
    } catch {
      // Out of processes: every signal is then passed on, which is the safer mistake.
      closeSync(writeEnd);
    } finally {
      closeSync(readEnd);
    }
  }
}
