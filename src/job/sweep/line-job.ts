import { withoutUndefined } from "../../common/collections.js";
import type { ChipmuxError } from "../../common/errors.js";
import type { JobRecord } from "../../history/job-record.js";
import type { JobOutcome, JobResult } from "../options.js";
import type { SweepLine } from "./lines.js";

export interface SweepOutcome extends SweepLine, Partial<Omit<JobResult, "signal">> {
  status: "succeeded" | "failed" | "not run";
  /** Why it has no exit code. */
  error?: string;
  log?: string;
}

/** One of a sweep's lines, through all its attempts. */
export class LineJob {
  readonly source: SweepLine;
  /** Its name in the ledger. */
  readonly key: string;
  /** As the user would write it. */
  readonly log: string;
  readonly record: JobRecord;
  retriesLeft: number;
  /** The devices of each attempt that has failed, the latest first. */
  readonly failedOn: string[][] = [];
  /** How its latest attempt has ended. */
  latest?: JobOutcome;
  /** The latest reason why it could not be started. */
  miss?: ChipmuxError;
  /** Absent while it waits or runs. */
  outcome?: SweepOutcome;

  constructor(source: SweepLine, key: string, log: string, record: JobRecord, retries: number) {
    this.source = source;
    this.key = key;
    this.log = log;
    this.record = record;
    this.retriesLeft = retries;
  }

  /** Whether it has failed for good, by itself. */
  get hasFailed(): boolean {
    return this.outcome?.exitCode !== undefined && this.outcome.status === "failed" && !this.outcome.cancelled;
  }

  endAs(outcome: JobOutcome): SweepOutcome {
    const { exitCode, timedOut, unused, cancelled, cancelledBy, devices } = outcome;
    this.record.finish(outcome);
    const status = exitCode === 0 ? "succeeded" : "failed";
    return this.#end({ status, exitCode, timedOut, unused, cancelled, cancelledBy, devices, log: this.log });
  }

  /** Its supervisor has died while it ran. */
  endLost({ message: error }: ChipmuxError): SweepOutcome {
    this.record.finish({ error });
    return this.#end({ status: "failed", error, log: this.log });
  }

  /** It was cancelled by itself, while it waited. */
  endCancelled(error: string): SweepOutcome {
    this.record.finish({ error, cancelled: true });
    return this.#end({ status: "not run", error, cancelled: true });
  }

  /** The sweep is over before it. One that was to be tried again stands by its latest attempt. */
  endWithSweep(cancelled: boolean): SweepOutcome {
    if (this.latest) return this.endAs(this.latest);
    const error = this.miss?.message;
    this.record.finish({ error, cancelled }, cancelled ? "cancelled" : "skipped");
    return this.#end({ status: "not run", error });
  }

  #end(end: Omit<SweepOutcome, keyof SweepLine>): SweepOutcome {
    this.outcome = withoutUndefined({ id: this.record.id, ...this.source, ...end, attempts: this.record.attempts });
    return this.outcome;
  }
}
