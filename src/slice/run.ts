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
import { handToFollower, noteNews, recordRun } from "./history.js";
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

  /** Submits the Ray job that drives it, and gives its records up to `ended`. To leave sooner without detaching is to stop it. */
  async *start(): AsyncGenerator<LogRecord> {
    const { signal } = this.#options;
    throwIfAborted(signal);
    // If that cannot be sent, the reader of the log meets the same trouble, and reports it.
    const forgetSignal = onAbort(signal, () => this.stop().catch(() => {}));
    const beat = () => this.#channel.send("alive", "1").catch(() => {});
    const heartbeat = "task" in this.#plan ? undefined : setInterval(beat, HEARTBEAT_MS).unref();
    this.#watchdog = new Watchdog(this.id, this.#options);
    const plan = this.#plan;
    this.#recorder = "doctor" in plan ? undefined : recordRun(plan, this.#options);
    let needsClient = true;
    try {
      await this.#submit();
      for await (const record of this.#channel.records()) {
        if (record.type === "need") await this.#upload(record.hash);
        if (record.type === "ended") this.#watchdog.dismiss();
        if (this.#recorder) noteNews(this.#recorder, record, !("task" in plan));
        needsClient &&= record.type !== "accepted" || !("task" in this.#plan);
        yield record;
      }
    } catch (error) {
      const goesOn = !needsClient && (error as ChipmuxError).code === "CLUSTER_UNREACHABLE";
      this.#recorder?.finish({
        error: messageOf(error),
        exitCode: goesOn ? undefined : toChipmuxError(error).exitCode,
      });
      if (!goesOn) throw error;
      this.#watchdog.dismiss();
      const fix = `If the cluster is up, the run goes on: see \`chipmux slice logs -f ${this.id}\`.`;
      throw new ChipmuxError("CLUSTER_UNREACHABLE", messageOf(error), fix, { cause: error });
    } finally {
      forgetSignal();
      clearInterval(heartbeat);
      this.#watchdog.trigger();
      // Only a run that has been left without an end still has its record open.
      this.#recorder?.finish({ cancelled: true });
    }
  }

  /** Gives a reservation its next task. They are numbered from 1. */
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

  async #submit(): Promise<void> {
    const { "chipmux/ray/boot.py": boot = "", ...sources } = driverSources();
    const job = {
      submission_id: SUBMISSION_PREFIX + this.id,
      entrypoint: `exec ${shellJoin(["python3", "-c", boot, `gcs://${this.#channel.keyOf("plan")}`])}`,
      metadata: runMetadata(
        "doctor" in this.#plan ? DOCTOR_COMMAND : describeTask(this.#plan.task),
        this.#plan.graceMs,
        this.#options.name,
      ),
    };
    await this.#client.text("api/jobs/", { method: "POST", body: JSON.stringify(job) });
    // Not part of the job's record, where everybody would see the values of its variables.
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
