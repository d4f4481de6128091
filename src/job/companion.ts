import { closeSync } from "node:fs";
import { orUndefined } from "../common/errors.js";
import { createPipe, killChild, type SpawnOptions, spawnProcess } from "../host/spawn.js";

/** The companions that this process wants. They are its children, so whatever reaps those has to know of them. */
export const companions = new Set<Companion>();

/** An idle child of a supervisor that is no part of the job. Its input ends when the supervisor does. */
export class Companion {
  readonly #describe: () => SpawnOptions;
  #running?: { pid: number; input: number };

  constructor(describe: () => SpawnOptions) {
    this.#describe = describe;
    companions.add(this);
    this.start();
  }

  /** Absent while it is not running, as when this user is out of processes. */
  get pid(): number | undefined {
    return this.#running?.pid;
  }

  start(): void {
    this.#running ??= orUndefined(() => {
      const { readEnd, writeEnd } = createPipe();
      try {
        const options = this.#describe();
        // Its output is the pipe too, so that it keeps none of the job's streams open.
        const fds = new Map([...[0, 1, 2].map((fd) => [fd, readEnd] as const), ...(options.fds ?? [])]);
        return { pid: spawnProcess({ ...options, fds }), input: writeEnd };
      } catch (error) {
        closeSync(writeEnd);
        throw error;
      } finally {
        closeSync(readEnd);
      }
    });
  }

  /** By KILL, which also ends one that somebody has stopped. It can be started again. */
  kill(): void {
    if (this.#running) killChild(this.#running.pid);
    this.forget();
  }

  /** For one that has already been reaped. */
  forget(): void {
    if (this.#running) closeSync(this.#running.input);
    this.#running = undefined;
  }

  dismiss(): void {
    companions.delete(this);
    this.kill();
  }
}
