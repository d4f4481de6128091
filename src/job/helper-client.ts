import { type ChildProcess, type IOType, spawn } from "node:child_process";
import { on } from "node:events";
import { ChipmuxError, errorFrom, orUndefined, toChipmuxError } from "../common/errors.js";
import { packagePath } from "../common/package.js";
import { liveProcesses } from "../host/processes.js";
import { pluginsFromAnywhere } from "../inventory/registry.js";
import { checkLeaseOptions, warnThrough } from "../lease/options.js";
import { withoutNodeSettings } from "./node-settings.js";
import type { JobOptions } from "./options.js";
import type { ClientNews, Instruction, PlainOptions, Report } from "./protocol.js";
import { describePostponement } from "./submission.js";

const HANG_CHECK_MS = 2000;

type Stream = IOType | number;

export interface HelperOptions {
  stdio: [Stream, Stream, Stream];
  /** A session of its own, out of reach of the terminal and its hang-up. */
  detached: boolean;
  cwd?: string;
}

export interface HelperListeners extends Pick<JobOptions, "onWait" | "onWarning"> {
  /** Called with news that is no warning. */
  onRemark?(message: string): void;
}

export function plainOptions(given: JobOptions & HelperListeners): PlainOptions {
  const { signal: _, onWait: _wait, onWarning: _warning, onRemark: _remark, ...options } = given;
  checkLeaseOptions(options);
  const env = options.env ?? process.env;
  return { ...options, env: { ...env, ...pluginsFromAnywhere(env) } };
}

/**
 * A supervisor in a process of its own. A supervisor reaps every child of its process and takes over its signals,
 * which it must not do to an application; and a detached job or a hold has to outlive the command that asked for it.
 */
export class Helper {
  readonly child: ChildProcess;
  /** Resolves when the process has ended, with its exit code or signal as text. */
  readonly exited: Promise<string>;
  readonly #reports: AsyncIterator<[Report]>;
  readonly #listeners: HelperListeners;
  #isReady = false;

  constructor({ stdio, detached, cwd }: HelperOptions, listeners: HelperListeners) {
    const env = withoutNodeSettings(process.env);
    // Each thread counts towards `ulimit -u`.
    this.child = spawn(process.execPath, ["--v8-pool-size=1", packagePath("dist", "helper.cjs")], {
      stdio: [...stdio, "ipc"],
      detached,
      cwd,
      env,
    });
    this.exited = new Promise((resolve) => {
      this.child.once("exit", (code, signal) => resolve(signal ?? `exit code ${code}`));
      this.child.once("error", (error) => resolve(error.message));
    });
    this.#reports = on(this.child, "message", { close: ["disconnect"] }) as AsyncIterator<[Report]>;
    this.#killIfItHangs();
    this.#listeners = listeners;
  }

  send(instruction: Instruction | ClientNews): void {
    // A helper that has died is reported by `until`.
    if (this.child.connected) this.child.send(instruction, () => {});
  }

  /**
   * Passes on warnings and queue positions until a report of one of these types comes. Throws what the helper threw.
   */
  async until<T extends Report["type"]>(...types: T[]): Promise<Extract<Report, { type: T }>> {
    for (;;) {
      const next = await this.#reports.next().catch((error) => Promise.reject(toChipmuxError(error)));
      if (next.done && !this.#isReady) {
        const fix = "Check this user's limits on processes, memory and open files: `ulimit -a`.";
        throw new ChipmuxError("SYSTEM_ERROR", `the job's supervisor could not start (${await this.exited})`, fix);
      }
      if (next.done) {
        const fix = "See `chipmux queue` for anything that it has left running.";
        throw new ChipmuxError("SYSTEM_ERROR", `the job's supervisor ended with ${await this.exited}`, fix);
      }
      const [report] = next.value;
      if (report.type === "failed") throw errorFrom(report.error);
      if (report.type === "warning") warnThrough(this.#listeners)(report.message);
      if (report.type === "remark") this.#listeners.onRemark?.(report.message);
      if (report.type === "submitted" && report.after.length > 0)
        this.#listeners.onRemark?.(describePostponement(report.id, report.after));
      if (report.type === "waiting") this.#listeners.onWait?.(report.status);
      if (types.includes(report.type as T)) return report as Extract<Report, { type: T }>;
    }
  }

  /** Hangs up on a helper that was not meant to outlive us, which then stops its job and exits. */
  async dismiss(): Promise<void> {
    if (this.child.connected) this.child.disconnect();
    // One that somebody has stopped would never go.
    this.child.kill("SIGCONT");
    await this.exited;
  }

  /** Hangs up and lets this process exit. A helper that was meant to outlive us goes on. */
  abandon(): void {
    if (this.child.connected) this.child.disconnect();
    this.child.unref();
  }

  /** Node sleeps for ever if it cannot create its threads. One that is merely slow is running, or keeps waking. */
  #killIfItHangs(): void {
    const pid = this.child.pid ?? 0;
    let lastSeen: string | undefined;
    const timer = setInterval(() => {
      const seen = ["State", "voluntary_ctxt_switches"]
        .map((field) => orUndefined(() => liveProcesses.statusField(pid, field)))
        .join();
      // Its report may be lying unread, if this process has been busy.
      if (seen === lastSeen && seen.startsWith("S")) setImmediate(() => this.#isReady || this.child.kill("SIGKILL"));
      lastSeen = seen;
    }, HANG_CHECK_MS).unref();
    this.child.once("message", () => {
      this.#isReady = true;
      clearInterval(timer);
    });
    void this.exited.then(() => clearInterval(timer));
  }
}
