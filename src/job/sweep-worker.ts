import { closeSync, openSync } from "node:fs";
import { listStateFolder, stateFolder } from "../inventory/claims.js";
import { type Grant, throwIfAborted } from "../lease/acquire.js";
import type { WaitStatus } from "../lease/options.js";
import type { JobOutcome } from "./options.js";
import type { SweepJob } from "./protocol.js";
import type { Supervisor } from "./supervisor.js";

/** Jobs so short that leasing would cost more than they do share a lease this long, provided that nobody is waiting. */
const SHARED_LEASE_MS = 1000;
/** The next job comes at once, unless the sweep has been stopped with Ctrl-Z. */
const IDLE_MS = 200;

/** Runs a sweep's jobs one at a time. It goes to the back of the line between them, so others get their turn. */
export class SweepWorker {
  readonly #supervisor: Supervisor;
  readonly #onWait: (status: WaitStatus) => void;
  #held?: { grant: Grant; sinceMs: number };
  #idle?: NodeJS.Timeout;
  #current: Promise<unknown> = Promise.resolve();

  constructor(supervisor: Supervisor, onWait: (status: WaitStatus) => void) {
    this.#supervisor = supervisor;
    this.#onWait = onWait;
  }

  run(job: SweepJob): Promise<JobOutcome> {
    clearTimeout(this.#idle);
    const result = this.#leaseAndRun(job).finally(() => {
      if (this.#mayKeepLease()) this.#idle = setTimeout(() => this.#release(), IDLE_MS);
      else this.#release();
      this.#supervisor.relay.reset();
    });
    this.#current = result.catch(() => {});
    return result;
  }

  async finish(): Promise<void> {
    await this.#current;
    this.#release();
  }

  async #leaseAndRun({ command, line, logPath }: SweepJob): Promise<JobOutcome> {
    throwIfAborted(this.#supervisor.relay.abortSignal);
    this.#held ??= {
      grant: await this.#supervisor.acquire({ type: "job", command, onWait: this.#onWait }),
      sinceMs: performance.now(),
    };
    const log = openSync(logPath, "a");
    try {
      const fds = new Map([1, 2].map((fd) => [fd, log]));
      const env = { CHIPMUX_BATCH_LINE: String(line) };
      return await this.#supervisor.execute(this.#held.grant, ["/bin/sh", "-c", command], { fds, env });
    } finally {
      closeSync(log);
    }
  }

  #mayKeepLease(): boolean {
    // A signal comes from `cancel`, which waits for the lease to end.
    if (!this.#held || this.#supervisor.relay.received) return false;
    if (performance.now() - this.#held.sinceMs > SHARED_LEASE_MS) return false;
    const { machine } = this.#held.grant.request;
    return !listStateFolder(machine, stateFolder(machine)).some((name) => name.endsWith(".ticket"));
  }

  #release(): void {
    this.#held?.grant.release();
    this.#held = undefined;
  }
}
