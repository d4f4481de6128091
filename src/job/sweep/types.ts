import type { ChipmuxError } from "../../common/errors.js";
import type { JobOptions } from "../options.js";
import type { LineOutcome } from "./line-job.js";

export type Say = (message: string, tone?: "red" | "yellow") => void;

export interface SweepOptions extends JobOptions {
  /** The folder for the lines' logs. */
  logs?: string;
  /** At most this many jobs at once. The default is as many as the devices allow. */
  parallel?: number;
  /** Leaves out the lines that have succeeded since the file was last run without this. */
  resume?: boolean;
}

export interface SweepHooks {
  id?: string;
  /** The file that `say` writes to. */
  log?: string;
  /** Stops the sweep. Its reason is a signal's name. */
  signal: AbortSignal;
  say: Say;
  /** Called once the sweep and its first lines are in the history, with the jobs that it has to wait for. */
  onSubmitted?(id: string, awaited: string[]): void;
}

export interface SweepResult {
  id: string;
  exitCode: number;
  succeeded: number;
  failed: number;
  notRun: number;
  succeededBefore: number;
  setAside: string[];
  logs: string;
  tookMs: number;
  /** In the file's order. */
  jobs: LineOutcome[];
  /** Why some lines were not run or not read, unless the sweep was stopped. */
  error?: ChipmuxError;
  /** The log of a line that has failed on an accelerator. */
  logToExplain?: string;
}
