import type { JobPlan } from "../stand-ins/tpu-job.js";
import { TestHost } from "./host.js";
import type { TestProcess } from "./process.js";
import { buildTpuJob, onFreePort } from "./tpu-job.js";

/** A simulated TPU host whose jobs serve metrics. */
export class WatchedHost extends TestHost {
  readonly job = buildTpuJob(`${this.root}/run/bin/train.cjs`);

  /** Starts such a job on a free port: under a lease with these flags, or else with none. */
  async serve(plan: JobPlan, flags?: string): Promise<TestProcess> {
    const command = await onFreePort(this.job(plan));
    const job = flags === undefined ? this.spawn(command) : this.start(`run ${flags}`, command);
    await job.shows(/serving/);
    return job;
  }

  async readings() {
    return (await this.ls()).devices.map(({ readings }) => readings);
  }

  async nodesOf(...indices: number[]): Promise<string[]> {
    const { devices } = await this.ls();
    return indices.flatMap((index) => devices[index]?.nodes ?? []);
  }
}
