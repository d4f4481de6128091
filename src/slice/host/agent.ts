import { range } from "../../common/collections.js";
import { ChipmuxError } from "../../common/errors.js";
import { newId } from "../../common/ids.js";
import { packagePath } from "../../common/package.js";
import { lastLine } from "../../common/text.js";
import type { JobEnding } from "../../history/details.js";
import { JobRecorder } from "../../history/job-recorder.js";
import { requireExecutable } from "../../host/executables.js";
import type { Environment } from "../../host/host.js";
import type { Machine } from "../../host/machine.js";
import { raiseMemlockLimit } from "../../host/spawn.js";
import { idsOf } from "../../inventory/discovery.js";
import { throwIfAborted } from "../../lease/aborted.js";
import { acquire } from "../../lease/acquire.js";
import type { Grant } from "../../lease/grant.js";
import { resolveRequest } from "../../lease/request.js";
import type { Chip } from "../../vendors/tpu/discover.js";
import { hookVariables } from "../../vendors/tpu/launch-hook.js";
import { selectChips } from "../../vendors/tpu/selection.js";
import type { Coordinator, Place, Plan, Task } from "../protocol.js";
import { firstRank, rankVariables } from "../rank-variables.js";
import { describeTask } from "../tasks.js";
import { frameworkVersions } from "./framework-versions.js";
import { freePorts } from "./free-ports.js";
import { describeEnding, GuardedCommand, type Terms } from "./guarded.js";
import { Rank, type Send } from "./rank.js";
import { Workspace } from "./workspace.js";

/** Ray frees a dead driver's slices while its ranks are still in their grace period. */
const WAIT_FOR_CHIPS = "6s";
const LAST_WORDS_LENGTH = 300;
/** Ray sets these in its workers, to confine them. */
const SET_BY_RAY = ["OMP_NUM_THREADS", "CUDA_VISIBLE_DEVICES", "TPU_VISIBLE_CHIPS", "TPU_VISIBLE_DEVICES"];

/** One host's part in one attempt: its lease, its files and its ranks. */
export class Agent {
  readonly #machine: Machine;
  readonly #plan: Plan;
  readonly #place: Place;
  readonly #send: Send;
  readonly #closing = new AbortController();
  #grant?: Grant;
  #recorder?: JobRecorder;
  #setup?: GuardedCommand;
  #ranks: Rank[] = [];

  constructor(machine: Machine, plan: Plan, place: Place, send: Send) {
    this.#machine = machine;
    this.#plan = plan;
    this.#place = place;
    this.#send = send;
  }

  get #chips(): number {
    return this.#plan.shape.chips / this.#place.addresses.length;
  }

  get #firstRank(): number {
    return firstRank(this.#plan, this.#place, this.#chips);
  }

  async prepare(): Promise<void> {
    const { task, perChip } = this.#plan;
    const program = task?.type === "command" ? task.command[0] : undefined;
    const grant = await this.#lease(describeTask(task));
    const workspace = new Workspace(this.#machine, this.#plan);
    await workspace.receive(this.#plan);
    process.chdir(workspace.folder);
    const env = this.#environment(grant);
    await this.#setUpIfNeeded(workspace, grant, env);
    if (program !== undefined) requireExecutable(program, env);

    const [versions, ports] = await Promise.all([frameworkVersions(program, env), freePorts()]);
    const terms = this.#termsOf(grant);
    this.#ranks = range(perChip ? this.#chips : 1).map((local) => new Rank(this.#firstRank + local, terms, this.#send));
    await this.#send({ type: "ready", ranks: this.#ranks.length, versions, ports });
  }

  async start(task: Task, coordinator: Coordinator): Promise<void> {
    throwIfAborted(this.#closing.signal);
    const grant = this.#grant as Grant;
    const devices = grant.devices.map(({ device }) => device as Chip);
    const chips = selectChips({ devices, all: devices, isolated: false });
    const variables = rankVariables(this.#plan, this.#place, coordinator, chips, grant.env);
    const perform = (rank: Rank, local: number) => {
      const own = this.#plan.perChip ? { CHIPMUX_DEVICES: grant.devices[local]?.id } : {};
      const env = this.#environment(grant, { ...variables[local], ...own });
      if (task.type === "command") return rank.runCommand(task.command, env);
      if (task.type === "function") return rank.callFunction(task, env);
      return rank.guardActor(this.#changesIn(env));
    };
    await Promise.all(this.#ranks.map(perform));
  }

  giveNotice(): void {
    for (const rank of this.#ranks) rank.giveNotice(this.#plan.preemptSignal as NodeJS.Signals);
  }

  async stop(): Promise<void> {
    await Promise.all(this.#ranks.map((rank) => rank.stop()));
  }

  /** Ends everything that it has started, and then the lease. */
  async close(ending: JobEnding): Promise<void> {
    this.#closing.abort();
    const recorder = this.#recorder;
    // The first reason counts.
    this.#recorder = undefined;
    const graceMs = this.#grant?.lease.file.cancellation()?.graceMs;
    await Promise.allSettled([this.#setup?.stop(graceMs), ...this.#ranks.map((rank) => rank.close(graceMs))]);
    this.#grant?.release();
    recorder?.finish(ending);
  }

  async #lease(command: string): Promise<Grant> {
    const { id, graceMs } = this.#plan;
    const options = { kind: "tpu", joinSlice: true, wait: WAIT_FOR_CHIPS, note: `slice run ${id}` };
    const request = await resolveRequest(this.#machine, options);
    if (request.count !== this.#chips)
      throw new ChipmuxError(
        "SLICE_BROKEN",
        `expected ${this.#chips} chips, found ${request.count}`,
        "See `chipmux slice doctor`.",
      );
    const job = newId();
    this.#grant = await acquire(request, { type: "job", id: job, job, command, graceMs, signal: this.#closing.signal });
    this.#recorder = JobRecorder.submit(this.#machine, job, { type: "rank", command: `slice run ${id}: ${command}` });
    this.#recorder.start(idsOf(this.#grant.devices));
    raiseMemlockLimit();
    return this.#grant;
  }

  #termsOf({ id, lease }: Grant): Terms {
    const { graceMs, linger } = this.#plan;
    return {
      leaseId: id,
      graceMs,
      linger,
      // They change when a record that has been deleted is restored.
      get locks() {
        return lease.fds;
      },
    };
  }

  async #setUpIfNeeded(workspace: Workspace, grant: Grant, env: Environment): Promise<void> {
    const { id, setup } = this.#plan;
    if (!setup || [setup.hash, id].includes(workspace.recall("setup") ?? "")) return;
    const uploaded = await workspace.hashUpload();
    throwIfAborted(this.#closing.signal);
    workspace.remember("setup", "");
    await this.#runSetup(setup.command, grant, env);
    // If it has changed uploaded files, the next upload will undo that. Then it counts only for this run's retries.
    workspace.remember("setup", uploaded === (await workspace.hashUpload()) ? setup.hash : id);
  }

  async #runSetup(command: string, grant: Grant, env: Environment): Promise<void> {
    let lastOutput = "";
    this.#setup = new GuardedCommand({
      ...this.#termsOf(grant),
      command: ["sh", "-c", command],
      env,
      onOutput: (_stream, text) => {
        lastOutput = (lastOutput + text).slice(-LAST_WORDS_LENGTH);
        // None of it is the run's result.
        return this.#send({ type: "output", rank: this.#firstRank, stream: "stderr", text });
      },
    });
    const ending = await this.#setup.ended;
    if (ending.exitCode === 0) return;
    // Its output may be filtered out, or buried under that of other hosts.
    const lastWords = lastLine(lastOutput.replaceAll("\r", "\n"));
    const message = `the setup command ${describeEnding(ending)}${lastWords && `, after: ${lastWords}`}`;
    throw new ChipmuxError("SETUP_FAILED", message, "No rank was started.");
  }

  #environment({ env }: Grant, ofRank: Environment = {}): Environment {
    // Python holds back what it prints to a pipe.
    const ours = { PATH: `${env.PATH}:${packagePath("bin")}`, PWD: process.cwd(), PYTHONUNBUFFERED: "1" };
    const whole = { ...env, ...ours, ...ofRank, ...this.#plan.env };
    return { ...whole, ...hookVariables(whole) };
  }

  /** What an actor must change in order to have this environment. Null unsets. */
  #changesIn(env: Environment): Record<string, string | null> {
    const inherited = this.#machine.env;
    const changed = Object.keys({ ...inherited, ...env }).filter(
      (name) => env[name] !== inherited[name] && name !== "PWD",
    );
    // The rank finds the start-up hook by PYTHONPATH, even if Ray was started with the same.
    return Object.fromEntries([...changed, ...SET_BY_RAY, "PYTHONPATH"].map((name) => [name, env[name] ?? null]));
  }
}
