import { sleep } from "../../common/async.js";
import { ChipmuxError } from "../../common/errors.js";

const RECONNECT_EVERY_MS = 1000;
/** The driver is as patient with a client that it needs. */
const RECONNECT_FOR_MS = 300_000;

/** A spell in which the dashboard cannot be reached. */
export class Outage {
  readonly #onNote: (message: string) => void;
  #since?: number;

  constructor(onNote: (message: string) => void) {
    this.#onNote = onNote;
  }

  /** Waits to try again, or throws if that is hopeless. */
  async endure(error: unknown): Promise<void> {
    if (!(error instanceof ChipmuxError) || error.code !== "CLUSTER_UNREACHABLE") throw error;
    if (this.#since === undefined) this.#onNote(`${error.message}; trying again`);
    this.#since ??= performance.now();
    if (performance.now() - this.#since > RECONNECT_FOR_MS) throw error;
    await sleep(RECONNECT_EVERY_MS);
  }

  end(): void {
    if (this.#since !== undefined) this.#onNote("connected again");
    this.#since = undefined;
  }
}
