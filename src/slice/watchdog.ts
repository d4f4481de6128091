import { type ChildProcess, spawn } from "node:child_process";
import { commandScript } from "../common/package.js";
import type { ClusterOptions } from "./options.js";

/**
 * A shell that waits on a pipe from this process, and stops a run when that closes. Unlike a heartbeat, it tells a
 * client that has been killed from one that is asleep or cut off, whose run should go on.
 */
export class Watchdog {
  readonly #shell: ChildProcess;

  constructor(id: string, { address, settings = process.env }: ClusterOptions) {
    const stop = [process.execPath, commandScript(), "slice", "stop", id, ...(address ? ["--address", address] : [])];
    this.#shell = spawn("/bin/sh", ["-c", 'read _ || exec "$@"', "sh", ...stop], {
      env: settings,
      stdio: ["pipe", "ignore", "ignore"],
      detached: true,
    });
    this.#shell.unref();
  }

  dismiss(): void {
    this.#shell.kill("SIGKILL");
  }

  /** Has it stop the run now, unless it has been dismissed. */
  trigger(): void {
    this.#shell.stdin?.destroy();
  }
}
