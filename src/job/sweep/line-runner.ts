import { closeSync, openSync } from "node:fs";
import { overlap } from "../../common/collections.js";
import { orUndefined, toChipmuxError } from "../../common/errors.js";
import { hasTickets } from "../../inventory/claims.js";
import { idsOf } from "../../inventory/discovery.js";
import { throwIfAborted } from "../../lease/aborted.js";
import type { Grant } from "../../lease/grant.js";
import type { WaitStatus } from "../../lease/options.js";
import { haveRulesChanged } from "../../lease/request.js";
import { jobVariables } from "../options.js";
import type { JobOutcome } from "../outcome.js";
import type { Assignment } from "../protocol.js";
import type { Supervisor } from "../supervisor.js";
import { shellForLines } from "./shell.js";

/**
 * While nobody is waiting, lines that start within this time share one lease. Leasing costs more than a short line
 * does.
 */
const SHARED_LEASE_MS = 1000;
/** How long a lease is kept for the next line. That comes at once, unless the sweep has been stopped with Ctrl-Z. */
const IDLE_MS = 200;

export interface RunnerListeners {
  onWait(status: WaitStatus): void;
  /** Called just before a line's shell is started. */
  onLaunch(devices: string[]): void;
}

/**
 * Runs one slot's lines, inside its helper. It goes to the back of the queue between them, so that others get their
 * turn.
 */
export class LineRunner {
  readonly #supervisor: Supervisor;
  readonly #listeners: RunnerListeners;
  #shell?: string[];
  #kept?: { grant: Grant; sinceMs: number };
  #hoping?: AbortController;
  #idle?: NodeJS.Timeout;
  #current: Promise<unknown> = Promise.resolve();

  constructor(supervisor: Supervisor, listeners: RunnerListeners) {
    this.#supervisor = supervisor;
    this.#listeners = listeners;
  }

  run(assignment: Assignment): Promise<JobOutcome> {
    clearTimeout(this.#idle);
    const result = this.#leaseAndRun(assignment).finally(() => {
      if (this.#mayKeepLease()) this.#idle = setTimeout(() => this.#release(), IDLE_MS);
      else this.#release();
      this.#supervisor.relay.reset();
    });
    this.#current = result.catch(() => {});
    return result;
  }

  relax(): void {
    this.#hoping?.abort();
  }

  async finish(): Promise<void> {
    await this.#current;
    this.#release();
  }

  async #leaseAndRun(assignment: Assignment): Promise<JobOutcome> {
    const { id, attempt, command, line, logPath } = assignment;
    const grant = await this.#leaseFor(assignment);
    const log = openSync(logPath, "a");
    try {
      const fds = new Map([1, 2].map((fd) => [fd, log]));
      const env = { ...jobVariables(id, attempt, this.#supervisor.options), CHIPMUX_BATCH_LINE: String(line) };
      const script = this.#supervisor.lingers ? withBackgroundCollected(command, grant.request.isolated) : command;
      this.#shell ??= shellForLines(grant.env);
      this.#listeners.onLaunch(idsOf(grant.devices));
      const outcome = await this.#supervisor.execute(grant, [...this.#shell, script], {
        fds,
        env,
      });
      // A line's work may all be in the background.
      return { ...outcome, exitCode: outcome.exitCode || (outcome.leftoverExitCode ?? 0) };
    } finally {
      closeSync(log);
    }
  }

  async #leaseFor(assignment: Assignment): Promise<Grant> {
    const { id, command, avoidance } = assignment;
    throwIfAborted(this.#supervisor.relay.abortSignal, this.#kept?.grant.lease.file);
    const avoided = avoidance ? [...avoidance.shunned.flat(), ...avoidance.disfavoured] : [];
    const isUnfit = ({ request, devices }: Grant) => haveRulesChanged(request) || overlap(idsOf(devices), avoided);
    if (this.#kept && isUnfit(this.#kept.grant)) this.#release();
    if (this.#kept) this.#supervisor.reassign(this.#kept.grant, { job: id, command });
    this.#kept ??= { grant: await this.#acquire(assignment), sinceMs: performance.now() };
    return this.#kept.grant;
  }

  async #acquire({ id, sweep, command, avoidance, hope }: Assignment): Promise<Grant> {
    const purpose = { type: "job", job: id, sweep, command, onWait: this.#listeners.onWait } as const;
    if (hope) {
      this.#hoping = new AbortController();
      try {
        return await this.#supervisor.acquire({ ...purpose, signal: this.#hoping.signal }, hope);
      } catch (error) {
        const hasRelaxed = this.#hoping.signal.aborted && !this.#supervisor.relay.abortSignal.aborted;
        if (!hasRelaxed && toChipmuxError(error).code !== "DEVICES_BUSY") throw error;
      }
    }
    return this.#supervisor.acquire(purpose, avoidance);
  }

  #mayKeepLease(): boolean {
    // A signal comes from `cancel`, which waits for the lease to end.
    if (!this.#kept || this.#supervisor.relay.received) return false;
    if (performance.now() - this.#kept.sinceMs > SHARED_LEASE_MS) return false;
    const { request } = this.#kept.grant;
    return !haveRulesChanged(request) && orUndefined(() => hasTickets(request.machine)) === false;
  }

  #release(): void {
    this.#kept?.grant.release();
    this.#kept = undefined;
  }
}

/**
 * Has the shell wait for what the line has put in the background, and fail if that has. The supervisor cannot see such
 * an exit if it comes before the shell's own, or inside a sandbox. The codes that are passed over are dismissals.
 */
function withBackgroundCollected(line: string, isolated: boolean): string {
  const endsInBackground = /(?<![&\\])&$/.test(line);
  if (!endsInBackground && !(isolated && line.includes("&"))) return line;
  return `${line}
status=$?; [ $status = 0 ] || exit $status
for job in $(jobs -p) ${endsInBackground ? "$!" : ""}; do
  wait $job; code=$?
  case $code in 0|129|130|141|143) ;; *) status=$code ;; esac
done
exit $status`;
}
