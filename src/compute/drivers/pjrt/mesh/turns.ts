import type { Steps } from "../../../async/steps.js";
import type { Pointer } from "../api/struct.js";
import type { Completion } from "../completion.js";
import type { Prerequisite } from "../stream.js";

// The devices of a partitioned run wait for each other. They would wait for ever if two runs reached them in different
// orders, or if one device skipped a run because its part of an input had failed. So a run starts only once the one
// before it has ended on all of its devices, whichever mesh that was on, and by then every failure is known.

/** The run that each device has last been given, until it is seen to have ended. */
const latestRuns = new Map<Pointer, Completion>();

/** A mesh's turn on its devices. */
export class Turns implements Prerequisite {
  readonly #devices: readonly Pointer[];

  constructor(devices: readonly Pointer[]) {
    this.#devices = devices;
  }

  get isReady(): boolean {
    return this.#runUnderWay() === undefined;
  }

  *prepare(): Steps<void> {
    yield* this.#runUnderWay()?.outcome() ?? [];
  }

  /** For a run that has just started, in its turn. */
  take(run: Completion): void {
    for (const device of this.#devices) {
      run.uses.retain();
      latestRuns.set(device, run);
    }
  }

  /** Their events must not outlive the client. */
  forgetEndedRuns(): void {
    for (const device of this.#devices) {
      const run = latestRuns.get(device);
      if (!run?.hasEnded) continue;
      latestRuns.delete(device);
      run.uses.release();
    }
  }

  #runUnderWay(): Completion | undefined {
    this.forgetEndedRuns();
    return this.#devices.map((device) => latestRuns.get(device)).find(Boolean);
  }
}
