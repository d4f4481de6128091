import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { expect } from "vitest";
import { range } from "../../src/common/collections.js";
import { liveProcesses } from "../../src/host/processes.js";
import { listDevices, listSlices } from "../../src/index.js";
import { asSimulated, onHead, type SimulatedCluster as Simulated } from "../../src/sim/cluster/lifecycle.js";
import { recallCluster } from "../../src/slice/ray/remembered.js";
import { CHIPMUX } from "../support/host.js";
import { type Outcome, TestProcess } from "../support/process.js";
import { rayPython } from "./peers.js";

/** Every run starts several Pythons, which a busy machine makes slow. */
export function eventually<T>(look: () => T | Promise<T>) {
  return expect.poll(look, { timeout: 120_000, interval: 250 });
}

/** Real Ray on two v4-16 slices of two hosts each, as `slice up --sim` starts it. */
export class SimulatedCluster {
  readonly #home = mkdtempSync(join(tmpdir(), "chipmux-slices-"));
  /** The clients' working directory. */
  readonly project = join(this.#home, "project");
  readonly env = {
    PATH: process.env.PATH,
    XDG_STATE_HOME: this.#home,
    CHIPMUX_HISTORY_DIR: join(this.#home, "history"),
    CHIPMUX_CACHE_DIR: join(this.#home, "cache"),
  };
  folder = "";

  /** Also starts again any host that has died. */
  async up(): Promise<void> {
    mkdirSync(this.project, { recursive: true });
    const python = rayPython();
    const outcome = await this.chipmux([..."slice up --sim v4-16 --slices 2 --json --python".split(" "), python]);
    expect(outcome.code, outcome.stderr).toBe(0);
    this.folder = JSON.parse(outcome.stdout).folder;
  }

  async down(): Promise<void> {
    await this.chipmux("slice down");
    rmSync(this.#home, { recursive: true, force: true });
  }

  /** @param args Text is split at spaces; a list is taken as it is. */
  start(args: string | readonly string[], command: readonly string[] = [], env = {}): TestProcess {
    const words = [...(typeof args === "string" ? args.split(" ") : args), ...(command.length > 0 ? ["--"] : [])];
    return new TestProcess([...CHIPMUX, ...words, ...command], { cwd: this.project, env: { ...this.env, ...env } });
  }

  chipmux(...args: Parameters<SimulatedCluster["start"]>): Promise<Outcome> {
    return this.start(...args).finish();
  }

  /** Runs a command in the cluster's own namespaces. */
  async inside(...command: string[]): Promise<void> {
    const { file, argv, env } = onHead(asSimulated(recallCluster(this.env)) as Simulated, command, this.env);
    expect(await new TestProcess([file, ...argv.slice(1)], { env }).finish()).toMatchObject({ code: 0 });
  }

  write(name: string, content: string): void {
    mkdirSync(dirname(join(this.project, name)), { recursive: true });
    writeFileSync(join(this.project, name), content);
  }

  rootOf(slice: number, worker: number): string {
    return `${this.folder}/slice-${slice}/${worker}`;
  }

  /** The cluster's processes whose command line matches. Whatever Ray or chipmux starts there names its folder. */
  processes(pattern: RegExp): number[] {
    return liveProcesses.pids().filter((pid) => {
      const commandLine = liveProcesses.read(`${pid}/cmdline`)?.replaceAll("\0", " ") ?? "";
      return pattern.test(commandLine) && (commandLine + liveProcesses.read(`${pid}/environ`)).includes(this.folder);
    });
  }

  kill(pattern: RegExp, signal: NodeJS.Signals = "SIGKILL"): void {
    const pids = this.processes(pattern);
    expect(pids).toHaveLength(1);
    process.kill(pids[0] as number, signal);
  }

  async states(): Promise<string[]> {
    return (await listSlices({ settings: this.env })).slices.map(({ state }) => state);
  }

  /** The processes of runs, the chips that are not free and the slices that are reserved. */
  async leftovers(): Promise<string[]> {
    const roots = range(4).map((host) => this.rootOf(host >> 1, host % 2));
    const listings = await Promise.all(roots.map((root) => listDevices({ env: { CHIPMUX_ROOT: root } })));
    const isRank = (pid: number) => liveProcesses.read(`${pid}/environ`)?.includes("CHIPMUX_RANK=");
    const pids = [...this.processes(/./).filter(isRank), ...this.processes(/slice-(agent|guard)\.cjs/)];
    const { slices } = await listSlices({ settings: this.env });
    return [
      ...pids.map((pid) => `${pid} ${liveProcesses.describe(pid)?.command}`),
      ...listings.flatMap(({ devices }) => devices.filter(({ state }) => state !== "free").map(({ id }) => id)),
      ...slices.filter(({ usedBy }) => usedBy).map(({ name }) => name),
    ];
  }
}
