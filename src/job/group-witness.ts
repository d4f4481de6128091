import { requireExecutable } from "../host/executables.js";
import { liveProcesses } from "../host/processes.js";
import { maskIncludes } from "../host/signals.js";
import { Companion } from "./companion.js";

/**
 * Tells a signal sent to our whole process group, as by Ctrl-C, from one sent to us alone. The job shares our group
 * and has had the first sort already; a second SIGINT would cut its clean-up short. Node does not say who sent a
 * signal, so an idle `cat` sits in the group with these signals blocked, and its pending mask is the answer. If that
 * cannot be started, every signal is passed on, which is the safer mistake.
 */
export class GroupWitness {
  readonly #signals: readonly NodeJS.Signals[];
  readonly #witnessed = new Set<NodeJS.Signals>();
  readonly #cat: Companion;

  constructor(signals: readonly NodeJS.Signals[]) {
    this.#signals = signals;
    this.#cat = new Companion(() => ({
      file: requireExecutable("cat", {}),
      argv: ["cat"],
      env: {},
      blockedSignals: signals,
    }));
  }

  /** Whether the group was sent the signal that has just reached us. */
  saw(signal: NodeJS.Signals): boolean {
    const { pid } = this.#cat;
    const mask = pid === undefined ? undefined : liveProcesses.statusField(pid, "ShdPnd");
    const pending = this.#signals.filter((candidate) => maskIncludes(mask, candidate));
    for (const name of pending) this.#witnessed.add(name);
    // A pending signal cannot be cleared, so the next one needs a new witness.
    if (pending.length > 0) {
      this.#cat.kill();
      this.#cat.start();
    }
    return this.#witnessed.delete(signal);
  }

  dismiss(): void {
    this.#cat.dismiss();
  }
}
