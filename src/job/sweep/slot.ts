import { type ChipmuxError, toChipmuxError } from "../../common/errors.js";
import { Helper, plainOptions } from "../helper-client.js";
import type { JobOptions } from "../options.js";
import type { JobOutcome } from "../outcome.js";
import type { Assignment } from "../protocol.js";

/** What has come of one attempt at a line. */
export type SlotResult =
  | { type: "finished"; outcome: JobOutcome }
  /** Its supervisor has died while it ran. */
  | { type: "lost"; error: ChipmuxError }
  | { type: "never started"; error: ChipmuxError };

/** Runs one of a sweep's lines at a time. Each slot has a helper, because a process can own only one tree. */
export class Slot {
  readonly #options: JobOptions;
  readonly #onWarning: (message: string, line?: number) => void;
  #helper?: Helper;
  #line?: number;

  constructor(options: JobOptions, onWarning: (message: string, line?: number) => void) {
    this.#options = options;
    this.#onWarning = onWarning;
  }

  async run(assignment: Assignment, onLaunch: (devices: string[]) => void): Promise<SlotResult> {
    this.#line = assignment.line;
    let launched = false;
    try {
      const helper = this.#helper?.child.connected ? this.#helper : this.#startHelper();
      helper.send({ type: "next", assignment });
      onLaunch((await helper.until("launching")).devices);
      launched = true;
      return { type: "finished", outcome: (await helper.until("finished")).result };
    } catch (thrown) {
      // A helper that is still there has reported why the shell could not be started.
      const type = launched && !this.#helper?.child.connected ? "lost" : "never started";
      return { type, error: toChipmuxError(thrown) };
    }
  }

  /** Has a line that is still waiting give up its hope. */
  relax(): void {
    this.#helper?.send({ type: "relax" });
  }

  stop(): void {
    this.#helper?.send({ type: "stop" });
  }

  async close(): Promise<void> {
    await this.#helper?.dismiss();
  }

  #startHelper(): Helper {
    const onWarning = (message: string) => this.#onWarning(message, this.#line);
    this.#helper = new Helper(
      { stdio: ["ignore", "ignore", "ignore"], detached: true },
      { ...this.#options, onWarning },
    );
    this.#helper.send({ type: "slot", options: plainOptions(this.#options) });
    return this.#helper;
  }
}
