import { readdirSync, readFileSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { onAbort } from "../common/async.js";
import { range } from "../common/collections.js";
import { ChipmuxError, messageOf, toChipmuxError } from "../common/errors.js";
import { packagePath } from "../common/package.js";
import { shellJoin } from "../common/text.js";
import type { JobRecorder } from "../history/job-recorder.js";
import { throwIfAborted } from "../lease/aborted.js";
import type { WorkingFolder } from "./folder.js";
import { handToFollower, recordRun, updateHistory } from "./history.js";
import { describeSlices } from "./list.js";
import type { SliceRunOptions } from "./options.js";
import type { Draft } from "./plan.js";
import type { DoctorPlan, LogRecord, Plan, Task } from "./protocol.js";
import { Channel, SUBMISSION_PREFIX } from "./ray/channel.js";
import { RayClient } from "./ray/client.js";
import { liveNodes } from "./ray/state.js";
import { DOCTOR_COMMAND, runMetadata } from "./runs.js";
import { chooseShape } from "./shape.js";
import { describeTask } from "./tasks.js";
import { Watchdog } from "./watchdog.js";

/** Well below the 100 MiB that Ray takes at once. */
const PART_BYTES = 16 * 2 ** 20;
const HEARTBEAT_MS = 30_000;

/** A run, from the client that starts it. Until it ends or is detached, the death of this process stops the run. */
export class SliceRun {
  readonly id: string;
  readonly #channel: Channel;
  readonly #client: RayClient;
  readonly #plan: Plan | DoctorPlan;
  readonly #options: SliceRunOptions;
  readonly #folder?: WorkingFolder;
  #watchdog?: Watchdog;
  /** A run of the doctor has none. */
  #recorder?: JobRecorder;

  constructor(client: RayClient, plan: Plan | DoctorPlan, options: SliceRunOptions, folder?: WorkingFolder) {
    this.id = plan.id;
    this.#channel = new Channel(client, plan.id, options.onNote);
    this.#client = client;
    this.#plan = plan;
    this.#options = options;
    this.#folder = folder;
  }

  /** Throws for a request that the cluster could never meet. Starts nothing. */
  static async from(draft: Draft, task?: Task): Promise<SliceRun> {
    const { options, folder } = draft;
    const client = await RayClient.connect(options);
    const slices = describeSlices(await liveNodes(client));
    const shape = chooseShape(slices, draft.shape, options.slices ?? 1, draft.isPatient);
    return new SliceRun(client, await draft.complete(shape, task), options, folder);
  }

  /** Submits it to Ray, and gives its records up to `ended`. Leaving sooner stops it, unless it has been detached. */
  async *start(): AsyncGenerator<LogRecord> {
    const [plan, options] = [this.#plan, this.#options];
    throwIfAborted(options.signal);
    // If the stop cannot be sent, the reader of the log meets the same trouble, and reports it.
    const forgetSignal = onAbort(options.signal, () => this.stop().catch(() => {}));
    const hasTask = "task" in plan;
    const heartbeat = hasTask ? undefined : this.#startHeartbeat();
    this.#watchdog = new Watchdog(this.id, options);
    this.#recorder = "doctor" in plan ? undefined : recordRun(plan, options);
    let needsClient = true;
    try {
      await this.#submit();
      for await (const record of this.#channel.records()) {
        if (record.type === "need") await this.#upload(record.hash);
        if (record.type === "accepted" && hasTask) needsClient = false;
        if (record.type === "ended") this.#watchdog.dismiss();
        if (this.#recorder) updateHistory(this.#recorder, record, hasTask);
        yield record;
      }
    } catch (error) {
      const { code, exitCode } = toChipmuxError(error);
      if (code === "CLUSTER_UNREACHABLE" && !needsClient) throw this.#leaveRunning(error);
      this.#recorder?.finish({ error: messageOf(error), exitCode });
      throw error;
    } finally {
      forgetSignal();
      clearInterval(heartbeat);
      this.#watchdog.trigger();
      // This changes nothing, unless the reader has left before the end.
      this.#recorder?.finish({ cancelled: true });
    }
  }

  /** Gives a run that has no task of its own the next one. They are numbered from 1. */
  call(number: number, task: Task): Promise<void> {
    return this.#channel.ask(`call_${number}`, JSON.stringify(task));
  }

  /** The run then ends in good order, with its `ended` record. */
  stop(): Promise<void> {
    return this.#channel.ask("stop", "1");
  }

  /** Lets the run outlive this process. */
  goOnInBackground(): void {
    this.#watchdog?.dismiss();
    if (this.#recorder) handToFollower(this.#recorder, this.#options);
  }

  /** A run with no task lasts only for as long as its driver hears from us. */
  #startHeartbeat(): NodeJS.Timeout {
    return setInterval(() => this.#channel.send("alive", "1").catch(() => {}), HEARTBEAT_MS).unref();
  }

  /** We have lost sight of a run that can go on without us. */
  #leaveRunning(cause: unknown): ChipmuxError {
    this.#recorder?.finish({ error: messageOf(cause) });
    this.#watchdog?.dismiss();
    const fix = `If the cluster is up, the run goes on: see \`chipmux slice logs -f ${this.id}\`.`;
    return new ChipmuxError("CLUSTER_UNREACHABLE", messageOf(cause), fix, { cause });
  }

  async #submit(): Promise<void> {
    const { "chipmux/ray/boot.py": boot = "", ...sources } = driverSources();
    const command = "doctor" in this.#plan ? DOCTOR_COMMAND : describeTask(this.#plan.task);
    const rayJob = {
      submission_id: SUBMISSION_PREFIX + this.id,
      entrypoint: `exec ${shellJoin(["python3", "-c", boot, `gcs://${this.#channel.keyOf("plan")}`])}`,
      metadata: runMetadata(command, this.#plan.graceMs, this.#options.name),
    };
    await this.#client.text("api/jobs/", { method: "POST", body: JSON.stringify(rayJob) });
    // Sent apart from the Ray job, where everybody would see the values of its variables.
    await this.#channel.send("plan", JSON.stringify({ sources, plan: this.#plan }));
  }

  async #upload(hash: string): Promise<void> {
    const isRuntime = hash === this.#plan.runtime.hash;
    if (isRuntime) this.#options.onNote?.("sending chipmux to the cluster, once");
    const content = await (isRuntime || !this.#folder
      ? readFile(this.#plan.runtime.path as string)
      : this.#folder.pack());
    const parts = range(Math.ceil(content.length / PART_BYTES));
    for (const part of parts)
      await this.#channel.send(`${hash}_${part}`, content.subarray(part * PART_BYTES, (part + 1) * PART_BYTES));
    await this.#channel.ask(hash, String(parts.length));
  }
}

function driverSources(): Record<string, string> {
  const modules = readdirSync(packagePath("python/chipmux/ray")).filter((name) => name.endsWith(".py"));
  const paths = modules.map((name) => `chipmux/ray/${name}`);
  const sources = Object.fromEntries(paths.map((path) => [path, readFileSync(packagePath("python", path), "utf8")]));
  // Left empty, so that the driver does not load the decorator.
  return { ...sources, "chipmux/__init__.py": "", "chipmux/ray/__init__.py": "" };
}
