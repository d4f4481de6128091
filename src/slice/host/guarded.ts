import { type ChildProcess, spawn } from "node:child_process";
import { closeSync } from "node:fs";
import { Socket } from "node:net";
import type { Duplex } from "node:stream";
import { deferred } from "../../common/async.js";
import { orUndefined } from "../../common/errors.js";
import { packagePath } from "../../common/package.js";
import type { Environment } from "../../host/host.js";
import { signalExitCode } from "../../host/signals.js";
import { createPipe } from "../../host/spawn.js";
import type { RankEnding, Stream } from "../protocol.js";

export type GuardOrder =
  | { type: "run"; command: readonly string[]; env: Environment; fds: number[]; outputFds: number[]; graceMs: number }
  | { type: "notice"; signal: NodeJS.Signals }
  | { type: "stop" };

/** Where a command that takes calls finds them. The guard's own channel comes before it, and the locks after. */
export const CALLS_FD = 4;

export interface Launch {
  command: readonly string[];
  env: Environment;
  /** The lease's. The command has copies, so that its chips stay taken for as long as any of it lives. */
  locks: readonly number[];
  graceMs: number;
  takesCalls?: boolean;
  /** No more is read until it resolves, so a rank that floods is slowed down and loses nothing. */
  onOutput(stream: Stream, text: string): Promise<void>;
}

/** A command under a guard, which is a process of its own because one process can supervise only one tree. */
export class GuardedCommand {
  /** Resolves when its first process ends. */
  readonly exited: Promise<RankEnding>;
  /** Resolves when its whole tree has ended, and its output has been passed on. */
  readonly ended: Promise<RankEnding>;
  readonly #guard: ChildProcess;

  constructor({ command, env, locks, graceMs, takesCalls, onOutput }: Launch) {
    // Node's own "pipes" are sockets, through which a script cannot write to /dev/stderr.
    const pipes = { stdout: createPipe(), stderr: createPipe() };
    const passed = [...locks, pipes.stdout.readEnd, pipes.stderr.readEnd];
    const guard = spawn(process.execPath, [packagePath("dist", "slice-guard.cjs")], {
      stdio: ["ignore", pipes.stdout.writeEnd, pipes.stderr.writeEnd, "ipc", takesCalls ? "pipe" : "ignore", ...passed],
      env: {},
      detached: true,
    });
    this.#guard = guard;
    const relayed = Object.entries(pipes).map(async ([stream, { readEnd, writeEnd }]) => {
      closeSync(writeEnd);
      for await (const text of new Socket({ fd: readEnd, writable: false }).setEncoding("utf8"))
        await onOutput(stream as Stream, text);
    });
    const numbers = passed.map((_, index) => CALLS_FD + 1 + index);
    const fds = [...(takesCalls ? [CALLS_FD] : []), ...numbers.slice(0, locks.length)];
    this.#order({ type: "run", command, env, fds, outputFds: numbers.slice(locks.length), graceMs });

    const exit = deferred<RankEnding>();
    const gone = deferred();
    guard.once("message", exit.resolve).once("error", exit.reject);
    guard.once("close", (code, signal) => {
      // With its guard killed, the process group is all that is left to go by.
      if (code !== 0) orUndefined(() => process.kill(-(guard.pid as number), "SIGKILL"));
      exit.resolve(signal ? { exitCode: signalExitCode(signal), signal } : { exitCode: code || 1 });
      gone.resolve();
    });
    this.exited = exit.promise;
    this.ended = Promise.all([exit.promise, gone.promise, ...relayed]).then(([ending]) => ending);
  }

  get calls(): Duplex {
    return this.#guard.stdio[CALLS_FD] as Duplex;
  }

  giveNotice(signal: NodeJS.Signals): void {
    this.#order({ type: "notice", signal });
  }

  /** TERM to the whole tree, and KILL after the grace period. */
  stop(): Promise<RankEnding> {
    this.#order({ type: "stop" });
    return this.ended;
  }

  #order(order: GuardOrder): void {
    if (this.#guard.connected) this.#guard.send(order, () => {});
  }
}

export function describeEnding({ exitCode, signal }: RankEnding): string {
  return signal ? `was killed by ${signal}` : `exited with code ${exitCode}`;
}
