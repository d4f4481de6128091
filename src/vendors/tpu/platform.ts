import * as v from "valibot";
import { orUndefined } from "../../common/errors.js";
import type { Environment } from "../../host/host.js";

/** In a job that runs as a single host: what the variables below were before chipmux replaced them. */
export const PLATFORM_VARIABLE = "CHIPMUX_TPU_PLATFORM";

/** The variables that say which slice and which group of processes a job belongs to. */
const PLACEMENT = [
  /^TPU_(SKIP_MDS_QUERY|ACCELERATOR_TYPE|WORKER_ID|WORKER_HOSTNAMES|TOPOLOGY(_WRAP|_ALT)?|RUNTIME_METRICS_PORTS)$/,
  /^(TPU_)?(CHIPS_PER_)?HOST_BOUNDS$/,
  /^TPU_(CHIPS_PER_PROCESS|PROCESS|MESH_CONTROLLER)_/,
  /^TORCH_TPU_(TOPOLOGY|SLICEBUILDER_ADDRESSES)$/,
  /^(MEGASCALE_.*|JAX_COORDINATOR_ADDRESS|CLOUD_TPU_TASK_ID|WRAP|ALT)$/,
];

export function placementVariables(env: Environment): Record<string, string> {
  const entries = Object.entries(env).filter(
    ([name, value]) => value !== undefined && PLACEMENT.some((pattern) => pattern.test(name)),
  );
  return Object.fromEntries(entries) as Record<string, string>;
}

/** The host's true place, even as seen from inside a job or from a shell that has taken on a hold's variables. */
export function platformVariables(env: Environment): Record<string, string> {
  const saved = env[PLATFORM_VARIABLE];
  const restored = saved && orUndefined(() => v.parse(v.record(v.string(), v.string()), JSON.parse(saved)));
  return placementVariables(restored || env);
}
