import { withoutUndefined } from "../../common/collections.js";
import type { ChipmuxError } from "../../common/errors.js";
import type { JobRecorder } from "../../history/job-recorder.js";
import type { JobOutcome, JobResult } from "../outcome.js";
import type { SweepLine } from "./lines.js";

export interface LineOutcome extends SweepLine, Partial<Omit<JobResult, "signal">> {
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
  readonly recorder: JobRecorder;
  retriesLeft: number;
  /** The devices of each attempt that has failed, the latest first. */
  readonly failedOn: string[][] = [];
  /** How its latest attempt has ended. */
  latest?: JobOutcome;
  /** The latest reason why it could not be started. */
  miss?: ChipmuxError;
  /** Absent while it waits or runs. */
  outcome?: LineOutcome;

  constructor(source: SweepLine, key: string, log: string, recorder: JobRecorder, retries: number) {
    this.source = source;
    this.key = key;
    this.log = log;
    this.recorder = recorder;
    this.retriesLeft = retries;
  }

  /** Whether it has failed for good, by itself. */
  get hasFailed(): boolean {
    return this.outcome?.exitCode !== undefined && this.outcome.status === "failed" && !this.outcome.cancelled;
  }

  endAs(outcome: JobOutcome): LineOutcome {
    const { exitCode, timedOut, unused, cancelled, cancelledBy, devices } = outcome;
    this.recorder.finish(outcome);
    const status = exitCode === 0 ? "succeeded" : "failed";
    return this.#end({ status, exitCode, timedOut, unused, cancelled, cancelledBy, devices, log: this.log });
  }

  /** Its supervisor has died while it ran. */
  endLost({ message: error }: ChipmuxError): LineOutcome {
    this.recorder.finish({ error });
    return this.#end({ status: "failed", error, log: this.log });
  }

  /** It was cancelled by itself, while it waited. */
  endCancelled(error: string): LineOutcome {
    this.recorder.finish({ error, cancelled: true });
    return this.#end({ status: "not run", error, cancelled: true });
  }

  /** The sweep is over before it. One that was to be tried again stands by its latest attempt. */
  endWithSweep(cancelled: boolean): LineOutcome {
    if (this.latest) return this.endAs(this.latest);
    const error = this.miss?.message;
    this.recorder.finish({ error, cancelled }, cancelled ? "cancelled" : "skipped");
    return this.#end({ status: "not run", error });
  }

  #end(end: Omit<LineOutcome, keyof SweepLine>): LineOutcome {
    this.outcome = withoutUndefined({ id: this.recorder.id, ...this.source, ...end, attempts: this.recorder.attempts });
    return this.outcome;
  }
}
