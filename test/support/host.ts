import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, inject, onTestFinished } from "vitest";
import { liveProcesses } from "../../src/host/processes.js";
import { signalProcess } from "../../src/host/signals.js";
import type { DeviceList, JobInfo, JobList, QueueList } from "../../src/index.js";
import { createSimulation } from "../../src/sim/simulation.js";
import { Tree } from "../../src/sim/tree.js";
import { type Outcome, parseVariables, TestProcess } from "./process.js";

export const installation = inject("installation");
export const CHIPMUX = [process.execPath, join(installation, "dist/chipmux.cjs")];

/** Prints its devices, and then runs until its input is closed. */
export const WAIT_FOR_INPUT = ["sh", "-c", 'echo "started on $CHIPMUX_DEVICES."; exec cat'];

/** Runs until the test writes that file. */
export const untilExists = (name: string) => `until [ -e ${name} ]; do sleep 0.02; done`;

export interface As {
  uid?: number;
  env?: Record<string, string | undefined>;
  /** A process group of its own. */
  detached?: boolean;
}

/** A simulated host for one test. Whatever was started on it is killed when the test ends. */
export class TestHost {
  readonly root: string;
  readonly tree: Tree;
  readonly env: Record<string, string>;

  constructor(profile: string) {
    const simulation = createSimulation(profile);
    this.root = simulation.root;
    this.tree = new Tree(this.root);
    this.tree.folder("/home", 0o1777);
    this.tree.file("/run/bin/chipmux", `#!/bin/sh\nexec ${CHIPMUX.join(" ")} "$@"\n`, 0o755);
    this.env = { PATH: `${this.root}/run/bin:${process.env.PATH}`, CHIPMUX_ROOT: this.root, TEST_HOST: this.root };
    onTestFinished(async () => {
      await this.killEverything();
      simulation.remove();
    });
  }

  get stateFolder(): string {
    return `${this.root}/run/lock/chipmux`;
  }

  /** Everything that this test has started and is still running, found by a variable that only it sets. */
  processes() {
    const isOurs = (pid: number) => liveProcesses.read(`${pid}/environ`)?.includes(`TEST_HOST=${this.root}\0`);
    return liveProcesses
      .pids()
      .filter(isOurs)
      .flatMap((pid) => liveProcesses.describe(pid) ?? []);
  }

  spawn(command: readonly string[], { uid, env, detached }: As = {}): TestProcess {
    // Without SHLVL, a bash whose input is a socket takes itself for a remote shell and runs ~/.bashrc.
    const own = { HOME: process.env.HOME, SHLVL: "1", XDG_STATE_HOME: `${this.root}/home/state-${uid ?? "self"}` };
    return new TestProcess(command, {
      cwd: `${this.root}/home`,
      env: { ...this.env, ...own, ...env },
      uid,
      gid: uid,
      detached,
    });
  }

  /** @param args Text is split at spaces; a list is taken as it is. */
  start(args: string | readonly string[], command: readonly string[] = [], as: As = {}): TestProcess {
    const words = typeof args === "string" ? args.split(" ").filter(Boolean) : args;
    return this.spawn([...CHIPMUX, ...words, ...(command.length > 0 ? ["--", ...command] : [])], as);
  }

  chipmux(args: string | readonly string[], command: readonly string[] = [], as: As = {}): Promise<Outcome> {
    return this.start(args, command, as).finish();
  }

  // biome-ignore lint/suspicious/noExplicitAny: the test's assertions are what checks the shape
  async json<T = any>(args: string, as: As = {}): Promise<T> {
    return JSON.parse((await this.chipmux(`${args} --json`, [], as)).stdout);
  }

  ls(as: As = {}): Promise<DeviceList> {
    return this.json("ls", as);
  }

  queue(): Promise<QueueList> {
    return this.json("queue");
  }

  async jobs(args = "", as: As = {}): Promise<JobInfo[]> {
    return (await this.json<JobList>(`jobs ${args}`, as)).jobs;
  }

  /** Starts a detached job, and gives its id. */
  async detach(flags: string, command: readonly string[], as: As = {}): Promise<string> {
    const { code, stdout, stderr } = await this.chipmux(`run --detach ${flags}`, command, as);
    expect(code, stderr).toBe(0);
    return stdout.trim();
  }

  /** As a crash of the host would. Nothing gets to act on another's death. */
  async killEverything(): Promise<void> {
    for (const target of this.processes()) signalProcess(target, "SIGSTOP");
    await expect
      .poll(() => this.processes().filter((target) => signalProcess(target, "SIGKILL") !== "gone"))
      .toEqual([]);
  }

  /** The lines of a file in the jobs' working directory. */
  linesOf(name: string): string[] {
    const path = `${this.root}/home/${name}`;
    return existsSync(path) ? readFileSync(path, "utf8").split("\n").filter(Boolean) : [];
  }

  async states(): Promise<string[]> {
    return (await this.ls()).devices.map(({ state }) => state);
  }

  /** The environment of a job that is run with these flags. */
  async jobEnv(flags: string, as: As = {}): Promise<Record<string, string>> {
    const outcome = await this.chipmux(`run ${flags}`, ["env"], as);
    expect(outcome).toMatchObject({ code: 0 });
    return parseVariables(outcome.stdout);
  }

  /** Starts a job that keeps its lease until `finish` is called. */
  async occupy(flags: string, as: As = {}): Promise<TestProcess> {
    const job = this.start(`run ${flags}`, WAIT_FOR_INPUT, as);
    await job.shows(/started on/);
    return job;
  }

  /** Starts a job that has to wait, and returns once it is in line. */
  async enqueue(flags: string, as: As = {}): Promise<TestProcess> {
    const job = this.start(`run ${flags}`, WAIT_FOR_INPUT, as);
    await job.shows(/waiting at position/);
    return job;
  }

  /** Starts a process with no lease that keeps a node open until `finish` is called. */
  async open(node: string, as: As = {}, prelude = ""): Promise<TestProcess> {
    const holder = this.spawn(["sh", "-c", `${prelude} exec 3<"$0"; echo opened; exec cat`, this.root + node], as);
    await holder.shows(/opened/);
    return holder;
  }

  /** Starts a process that locks libtpu's file as libtpu does. */
  async lockLibtpu(mode: number, as: As = {}): Promise<TestProcess> {
    const script = `
import fcntl, os, sys
fd = os.open(sys.argv[1], os.O_CREAT | os.O_RDWR)
os.fchmod(fd, ${mode})
fcntl.lockf(fd, fcntl.LOCK_EX)
os.setuid(${as.uid ?? "os.getuid()"})
print("locked", flush=True)
sys.stdin.read()`;
    const holder = this.spawn(["python3", "-c", script, `${this.root}/tmp/libtpu_lockfile`]);
    await holder.shows(/locked/);
    return holder;
  }

  /** An interactive bash on a real pseudo-terminal. */
  async terminal(): Promise<TestProcess> {
    const script =
      'import pty; pty.spawn(["env", "PS1=ready> ", "bash", "--norc", "--noprofile", "--noediting", "-i"])';
    const shell = this.spawn(["python3", "-c", script], { env: { TERM: "xterm" } });
    await shell.shows(/ready> /);
    return shell;
  }

  /** Writes a file in the jobs' working directory. */
  write(name: string, content: string | Uint8Array, mode = 0o644): string {
    const path = `${this.root}/home/${name}`;
    mkdirSync(join(path, ".."), { recursive: true });
    writeFileSync(path, content, { mode });
    return path;
  }
}

export function simulate(profile: string): TestHost {
  return new TestHost(profile);
}

export function expectRefusal({ code, stderr }: Outcome, exitCode: number, message: RegExp): void {
  expect(stderr).toMatch(message);
  expect(stderr).not.toMatch(/^\s+at /m);
  expect(code).toBe(exitCode);
}
