import { availableParallelism, cpus } from "node:os";
import { Machine } from "../../../../host/machine.js";
import { setenv } from "../../../../host/native.js";
import { cpuQuota } from "../../../../vendors/cpu/quota.js";

// What a plugin needs of the process that it runs in.

/** libtpu starts profiling timers, whose signal kills Node as it exits, unless it had a listener before they started. */
export function ignoreProfilingSignal(): void {
  if (process.listenerCount("SIGPROF") === 0) process.on("SIGPROF", () => {});
}

/** XLA on the CPU would start a thread for every core, whatever a cgroup's quota allows. */
export function keepWithinCpuQuota(): void {
  const quota = cpuQuota(new Machine({}));
  if (quota < cpus().length) setDefault("PJRT_NPROC", String(Math.min(quota, availableParallelism())));
}

/** Sets a variable in C's environment, which a worker's `process.env` does not reach. */
export function setDefault(name: string, value: string): void {
  setenv(name, value, { overwrite: false });
}
