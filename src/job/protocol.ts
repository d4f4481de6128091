import type { ErrorDescription } from "../common/errors.js";
import type { ProcessId } from "../host/processes.js";
import type { WaitStatus } from "../lease/options.js";
import type { Avoidance } from "../lease/request.js";
import type { JobOptions } from "./options.js";
import type { JobOutcome } from "./outcome.js";
import type { SweepSource } from "./sweep/input.js";
import type { SweepOptions } from "./sweep/types.js";

// What passes between a caller and its helper process. Both come from one installation, so nothing is versioned.

export type PlainOptions = Omit<JobOptions, "signal" | "onWait" | "onWarning">;

/** One attempt at one of a sweep's lines, as a slot is given it. */
export interface Assignment {
  id: string;
  sweep: string;
  /** From 0. */
  attempt: number;
  avoidance?: Avoidance;
  /** A stricter avoidance. The slot waits for devices that satisfy it, until it is told to relax. */
  hope?: Avoidance;
  command: string;
  /** Its line in the sweep's file. */
  line: number;
  logPath: string;
}

/** Outlives the caller. Its output goes to `log`. */
export interface DetachedTask {
  type: "detached";
  /** A sweep reads its lines from the helper's input. */
  work: { command: readonly string[] } | { source: Omit<SweepSource, "fd"> };
  options: PlainOptions & Pick<SweepOptions, "logs" | "parallel" | "resume">;
  id: string;
  log?: string;
}

export type Task =
  /** Stopped if the caller goes away. */
  | { type: "job"; options: PlainOptions; command: readonly string[] }
  | DetachedTask
  /** Its `timeout` is how long it lasts. */
  | { type: "hold"; options: PlainOptions }
  /** Outlives the caller for as long as the container that the caller starts. */
  | { type: "container"; options: PlainOptions; command: readonly string[] }
  /** Runs a sweep's jobs one after another, as they are sent. */
  | { type: "slot"; options: PlainOptions };

export type Instruction = Task | { type: "next"; assignment: Assignment } | { type: "stop" } | { type: "relax" };

/** For a container's keeper: the engine's `run` command has been started, or has exited. */
export type ClientNews =
  { type: "client"; process?: ProcessId } | { type: "client exited"; exitCode: number; interrupted: boolean };

export interface Started {
  id: string;
  devices: string[];
  env: Record<string, string>;
  unset: string[];
  sinceMs: number;
  untilMs?: number;
}

export type Report =
  /** Node has started. */
  | { type: "ready" }
  | { type: "waiting"; status: WaitStatus }
  | { type: "warning" | "remark"; message: string }
  /** It is in the history. A job says so only if it has to wait for those that it follows. */
  | { type: "submitted"; id: string; after: string[] }
  | { type: "started"; lease: Started }
  /** A sweep's line is about to be started. */
  | { type: "launching"; devices: string[] }
  | { type: "finished"; result: JobOutcome }
  /** The engine's command has exited, and its container runs on. */
  | { type: "detached" }
  | { type: "released"; timedOut: boolean; cancelled: boolean }
  | { type: "failed"; error: ErrorDescription };
