import { type ChildProcess, type SpawnOptions, spawn } from "node:child_process";
import { expect } from "vitest";
import { liveProcesses } from "../../src/host/processes.js";

export interface Outcome {
  code: number | null;
  signal: NodeJS.Signals | null;
  stdout: string;
  stderr: string;
}

/** A real child process whose output can be watched while it runs. */
export class TestProcess {
  readonly child: ChildProcess;
  /** Resolves once it has exited and nothing has its output open. */
  readonly done: Promise<Outcome>;
  /** Resolves once it has exited, whatever it has left behind. */
  readonly exited: Promise<unknown>;
  stdout = "";
  stderr = "";

  constructor([file, ...args]: readonly string[], options: SpawnOptions) {
    this.child = spawn(file as string, args, options);
    this.child.stdin?.on("error", () => {});
    for (const name of ["stdout", "stderr"] as const) {
      this.child[name]?.setEncoding("utf8").on("data", (text) => {
        this[name] += text;
      });
    }
    this.exited = new Promise((resolve) => this.child.once("exit", resolve));
    this.done = new Promise((resolve, reject) => {
      this.child.once("error", reject);
      this.child.once("close", (code, signal) => resolve({ code, signal, stdout: this.stdout, stderr: this.stderr }));
    });
  }

  get pid(): number {
    return this.child.pid as number;
  }

  /** Waits until either stream has shown `pattern`. */
  async shows(pattern: RegExp): Promise<RegExpMatchArray> {
    try {
      await expect.poll(() => this.stdout + this.stderr).toMatch(pattern);
    } catch (error) {
      throw new Error(`${pattern} did not appear; ${this.#describe()}`, { cause: error });
    }
    return (this.stdout + this.stderr).match(pattern) as RegExpMatchArray;
  }

  #describe(): string {
    const ending = this.child.signalCode ?? this.child.exitCode;
    if (ending !== null) return `the process ended with ${ending}`;
    const tree = [this.pid, ...liveProcesses.descendants([this.pid]).map(({ pid }) => pid)];
    const describe = (pid: number) =>
      `${liveProcesses.stat(pid)?.name} ${stateOf(pid)} ${liveProcesses.read(`${pid}/wchan`)}`;
    return `still running: ${tree.map(describe).join(", ")}`;
  }

  type(text: string): void {
    this.child.stdin?.write(text);
  }

  /** Closes its input, and waits for the end. */
  finish(): Promise<Outcome> {
    this.child.stdin?.end();
    return this.done;
  }
}

export function isRunning(pid: number): boolean {
  return liveProcesses.stat(pid)?.zombie === false;
}

/** The one-letter state of proc(5): `T` is stopped. */
export function stateOf(pid: number): string | undefined {
  return liveProcesses.statusField(pid, "State")?.[0];
}

export function parseVariables(text: string): Record<string, string> {
  return Object.fromEntries(text.split("\n").flatMap((line) => (line.includes("=") ? [line.split(/=(.*)/s, 2)] : [])));
}
