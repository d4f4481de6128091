import { spawn } from "node:child_process";
import { closeSync, openSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import * as v from "valibot";
import { becomesTrue } from "../../../common/async.js";
import { ChipmuxError, orUndefined } from "../../../common/errors.js";
import { packagePath } from "../../../common/package.js";
import { lastLine } from "../../../common/text.js";
import type { Environment } from "../../../host/host.js";
import { liveProcesses } from "../../../host/processes.js";
import { askToStop, DEFAULT_GRACE_MS, signalProcess } from "../../../host/signals.js";

const NODE_FORMAT = 1;
const LONGEST_START_MS = 180_000;
const READY = "Ray runtime started";

const recordSchema = v.object({
  format: v.literal(NODE_FORMAT),
  headAddress: v.string(),
  /** Start times count from the boot, so an earlier boot's could name somebody else's process. */
  bootId: v.optional(v.string()),
  /** Its supervisor, and `ray start` beneath that, by which the node is still found if the supervisor is killed. */
  processes: v.array(v.object({ pid: v.number(), startTick: v.number() })),
});
type NodeRecord = v.InferOutput<typeof recordSchema>;

/** One `ray start --block` on this host. It is known by its processes' ids and start times, never by their names. */
export class LocalNode {
  readonly #recordPath: string;
  readonly #logPath: string;

  constructor(folder: string, role: "head" | "worker") {
    this.#recordPath = `${folder}/${role}.json`;
    this.#logPath = `${folder}/${role}.log`;
  }

  /** The head of the cluster that it is running in, if it is running. */
  get headAddress(): string | undefined {
    return this.#running().length > 0 ? this.#read()?.headAddress : undefined;
  }

  async start(command: readonly string[], env: Environment, headAddress: string): Promise<void> {
    const log = openSync(this.#logPath, "w");
    const supervisor = spawn(process.execPath, [packagePath("dist", "slice-ray-supervisor.js"), ...command], {
      env,
      stdio: ["ignore", log, log],
      detached: true,
    });
    closeSync(log);
    const record = (pids: number[]) => {
      const processes = pids
        .flatMap((pid) => liveProcesses.stat(pid) ?? [])
        .map(({ pid, startTick }) => ({ pid, startTick }));
      writeFileSync(
        this.#recordPath,
        JSON.stringify({ format: NODE_FORMAT, headAddress, bootId: bootId(), processes } satisfies NodeRecord),
      );
    };
    const supervisorPid = supervisor.pid as number;
    record([supervisorPid]);

    const output = () => readFileSync(this.#logPath, "utf8");
    await becomesTrue(() => output().includes(READY) || this.#running().length === 0, LONGEST_START_MS);
    const [rayStart] = liveProcesses.descendants([supervisorPid]);
    if (rayStart && output().includes(READY)) return record([supervisorPid, rayStart.pid]);
    await this.stop();
    const fix = `See ${this.#logPath} there. The hosts must be able to reach each other on every TCP port.`;
    const reason = lastLine(output()).trim() || "it gave no reason";
    throw new ChipmuxError("CLUSTER_FAILED", `Ray did not start: ${reason}`, fix);
  }

  async stop(): Promise<void> {
    const roots = this.#running();
    const all = [...roots, ...liveProcesses.descendants(roots.map(({ pid }) => pid))];
    const areGone = () => !all.some((member) => liveProcesses.isRunning(member));
    for (const member of all) askToStop(member);
    if (!(await becomesTrue(areGone, 2 * DEFAULT_GRACE_MS))) {
      for (const member of all) signalProcess(member, "SIGKILL");
      if (!(await becomesTrue(areGone, DEFAULT_GRACE_MS)))
        throw new ChipmuxError("STILL_IN_USE", "some of Ray's processes cannot be killed", "See `chipmux who` there.");
    }
    rmSync(this.#recordPath, { force: true });
  }

  #read(): NodeRecord | undefined {
    return orUndefined(() => v.parse(recordSchema, JSON.parse(readFileSync(this.#recordPath, "utf8"))));
  }

  #running(): NodeRecord["processes"] {
    const record = this.#read();
    return record && record.bootId === bootId() ? record.processes.filter((one) => liveProcesses.isRunning(one)) : [];
  }
}

function bootId(): string | undefined {
  return liveProcesses.read("sys/kernel/random/boot_id")?.trim();
}
