import type { ErrorDescription } from "../common/errors.js";
import type { ProcessId } from "../host/processes.js";
import type { WaitStatus } from "../lease/options.js";
import type { JobOptions, JobOutcome } from "./options.js";

// What passes between a caller and its helper process. Both come from one installation, so nothing is versioned.

export type PlainOptions = Omit<JobOptions, "signal" | "onWait" | "onWarning">;

export interface SweepJob {
  command: string;
  /** Its line in the sweep's file. */
  line: number;
  logPath: string;
}

export interface ContainerTask {
  type: "container";
  options: PlainOptions;
  /** The words before `run`. */
  engine: readonly string[];
  /** For display. */
  command: string;
}

export type Task =
  /** Stopped if the caller goes away. */
  | { type: "job"; options: PlainOptions; command: readonly string[] }
  /** Outlives the caller, and leaves its outcome in `statusPath`. */
  | { type: "detached"; options: PlainOptions; command: readonly string[]; id: string; statusPath: string }
  | { type: "hold"; options: PlainOptions; durationMs: number }
  /** Outlives the caller for as long as the container that the caller starts. */
  | ContainerTask
  /** Runs the sweep's jobs one after another, as they are sent. */
  | { type: "sweep"; options: PlainOptions };

export type Instruction = Task | { type: "next"; job: SweepJob } | { type: "stop" };

/** For a container's keeper: the engine's `run` command has been started, and may have exited already. */
export interface ClientStarted {
  type: "client";
  process?: ProcessId;
}

export interface Started {
  id: string;
  devices: string[];
  env: Record<string, string>;
  unset: string[];
  untilMs?: number;
}

export type Report =
  /** Node has started. */
  | { type: "ready" }
  | { type: "waiting"; status: WaitStatus }
  | { type: "warning"; message: string }
  | { type: "started"; lease: Started }
  /** A sweep's line is about to be started. */
  | { type: "launching" }
  | { type: "finished"; result: JobOutcome }
  /** The engine's command has exited, and its container runs on. */
  | { type: "detached" }
  | { type: "released"; timedOut: boolean; cancelled: boolean }
  | { type: "failed"; error: ErrorDescription };
