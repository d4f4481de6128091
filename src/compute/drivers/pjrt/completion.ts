import { Uses } from "../../async/lifetime.js";
import type { Steps } from "../../async/steps.js";
import type { Plugin } from "./api/plugin.js";
import type { Pointer } from "./api/struct.js";

/** The end of a run, which has an event on each of its devices. Several callers may wait for it at once. */
export class Completion {
  readonly uses: Uses;
  readonly #plugin: Plugin;
  readonly #events: readonly Pointer[];

  constructor(plugin: Plugin, events: readonly Pointer[]) {
    this.#plugin = plugin;
    this.#events = events;
    this.uses = new Uses(() => {
      for (const event of events) plugin.call("Event_Destroy", { event });
    });
  }

  get hasEnded(): boolean {
    return this.#events.every((event) => this.#plugin.isReady(event));
  }

  /** Waits for every device, and gives the first failure. */
  *outcome(): Steps<unknown> {
    this.uses.retain();
    const errors = yield* failuresOf(this.#events.map((event) => this.#plugin.await(event)));
    this.uses.release();
    return errors[0];
  }

  /** Waits for it, throws its failure, and ends one of its uses. */
  *finish(): Steps<void> {
    const error = yield* this.outcome();
    this.uses.release();
    if (error) throw error;
  }
}

/** Goes through every wait, even after one has failed. */
export function* failuresOf(waits: readonly Steps<void>[]): Steps<unknown[]> {
  const errors: unknown[] = [];
  for (const wait of waits) {
    try {
      yield* wait;
    } catch (error) {
      errors.push(error);
    }
  }
  return errors;
}
