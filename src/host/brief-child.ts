import { spawn } from "node:child_process";
import { once } from "node:events";
import { settlesWithin } from "../common/async.js";
import type { Environment } from "./host.js";
import { liveProcesses } from "./processes.js";
import { signalProcess } from "./signals.js";

const MOST_KEPT = 256 * 1024;

export interface BriefOutcome {
  /** Absent if it was given up on. */
  ending?: number | NodeJS.Signals;
  stdout: string;
  stderr: string;
}

/**
 * Runs a program that may hang, and keeps the end of its output. Unlike `execFile`, it does not wait for a child that
 * it has killed: one that is stuck on a dead mount may never go.
 */
export async function runBriefly(
  [file, ...args]: readonly [string, ...string[]],
  env: Environment,
  timeoutMs: number,
): Promise<BriefOutcome> {
  const child = spawn(file, args, { env, stdio: ["ignore", "pipe", "pipe"] });
  const output = { stdout: "", stderr: "" };
  for (const name of ["stdout", "stderr"] as const) {
    child[name].setEncoding("utf8").on("data", (text) => {
      output[name] = (output[name] + text).slice(-MOST_KEPT);
    });
  }
  if (await settlesWithin(once(child, "close"), timeoutMs))
    return { ...output, ending: child.signalCode ?? child.exitCode ?? undefined };

  for (const descendant of liveProcesses.descendants([child.pid as number])) signalProcess(descendant, "SIGKILL");
  child.kill("SIGKILL");
  child.stdout.destroy();
  child.stderr.destroy();
  child.unref();
  return output;
}
