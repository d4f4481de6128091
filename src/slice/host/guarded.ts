import { type ChildProcess, spawn } from "node:child_process";
import { closeSync } from "node:fs";
import { Socket } from "node:net";
import type { Duplex } from "node:stream";
import { deferred } from "../../common/async.js";
import { packagePath } from "../../common/package.js";
import type { Environment } from "../../host/host.js";
import { stopLineage } from "../../host/lineage.js";
import { signalExitCode } from "../../host/signals.js";
import { createPipe } from "../../host/spawn.js";
import type { RankEnding, Stream } from "../protocol.js";
import { sendOrder } from "./guard-orders.js";

/** Where a command that takes calls finds them. The guard's own channel comes before it, and the locks after. */
export const CALLS_FD = 4;

export interface Launch {
  command: readonly string[];
  env: Environment;
  /** The lease's. The command has copies, so that its chips stay taken for as long as any of it lives. */
  locks: readonly number[];
  leaseId: string;
  graceMs: number;
  /** Whether what a successful command leaves running is waited for. */
  linger: boolean;
  takesCalls?: boolean;
  /** No more is read until it resolves, so a rank that floods is slowed down and loses nothing. */
  onOutput(stream: Stream, text: string): Promise<void>;
}

/** What all the commands under one lease have in common. */
export type Terms = Pick<Launch, "locks" | "leaseId" | "graceMs" | "linger">;

/** A command under a guard, which is a process of its own because one process can supervise only one tree. */
export class GuardedCommand {
  /** Resolves when its first process fails, or else when its whole tree has ended. */
  readonly exited: Promise<RankEnding>;
  /** Resolves when its whole tree has ended, and its output has been passed on. */
  readonly ended: Promise<RankEnding>;
  readonly #guard: ChildProcess;

  constructor({ command, env, locks, leaseId, graceMs, linger, takesCalls, onOutput }: Launch) {
    // Node's own "pipes" are sockets, through which a script cannot write to /dev/stderr.
    const pipes = { stdout: createPipe(), stderr: createPipe() };
    const passed = [...locks, pipes.stdout.readEnd, pipes.stderr.readEnd];
    const guard = spawn(process.execPath, [packagePath("dist", "slice-guard.cjs")], {
      stdio: ["ignore", pipes.stdout.writeEnd, pipes.stderr.writeEnd, "ipc", takesCalls ? "pipe" : "ignore", ...passed],
      env: {},
      detached: true,
    });
    this.#guard = guard;
    for (const { writeEnd } of Object.values(pipes)) closeSync(writeEnd);
    const relayed = (["stdout", "stderr"] as const).map((stream) => relay(pipes[stream].readEnd, stream, onOutput));
    const inGuard = passed.map((_, index) => CALLS_FD + 1 + index);
    const [lockFds, outputFds] = [inGuard.slice(0, locks.length), inGuard.slice(locks.length)];
    const fds = takesCalls ? [CALLS_FD, ...lockFds] : lockFds;
    sendOrder(guard, { type: "run", command, env, fds, outputFds, leaseId, graceMs, linger });

    const exit = deferred<RankEnding>();
    const gone = deferred();
    guard.once("message", exit.resolve).once("error", exit.reject);
    guard.once("close", (code, signal) => {
      exit.resolve(signal ? { exitCode: signalExitCode(signal), signal } : { exitCode: code || 1 });
      // With its guard killed, the lease's lineage is all that is left to go by.
      void (code === 0 ? Promise.resolve() : stopLineage(leaseId, graceMs)).then(gone.resolve, gone.reject);
    });
    this.exited = exit.promise;
    this.ended = Promise.all([exit.promise, gone.promise, ...relayed]).then(([ending]) => ending);
  }

  get calls(): Duplex {
    return this.#guard.stdio[CALLS_FD] as Duplex;
  }

  giveNotice(signal: NodeJS.Signals): void {
    sendOrder(this.#guard, { type: "notice", signal });
  }

  /** TERM to the whole tree, and KILL after the grace period. */
  stop(graceMs?: number): Promise<RankEnding> {
    sendOrder(this.#guard, { type: "stop", graceMs });
    return this.ended;
  }
}

async function relay(fd: number, stream: Stream, onOutput: Launch["onOutput"]): Promise<void> {
  for await (const text of new Socket({ fd, writable: false }).setEncoding("utf8")) await onOutput(stream, text);
}

export function describeEnding({ exitCode, signal }: RankEnding): string {
  return signal ? `was killed by ${signal}` : `exited with code ${exitCode}`;
}
