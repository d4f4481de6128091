/** Ray's control store, which workers join. */
export const GCS_PORT = 6379;
export const DASHBOARD_PORT = 8265;

/** A node's place in its slice. */
export interface NodeIdentity {
  sliceName: string;
  workerId: number;
  type: string;
  /** Such as `2x2x4`. */
  topology: string;
}

/** In the head's `HOME`. Without this file, Ray's dashboard asks three clouds' metadata servers where it is. */
export const BOOTSTRAP_CONFIG = { name: "ray_bootstrap_config.yaml", text: "{}\n" } as const;

/** Ray asks the metadata server for any of these that is unset, even on a node with no TPU. */
export function identityVariables({ sliceName, workerId, type, topology }: NodeIdentity): Record<string, string> {
  return { TPU_NAME: sliceName, TPU_WORKER_ID: String(workerId), TPU_ACCELERATOR_TYPE: type, TPU_TOPOLOGY: topology };
}

/** For every node of a cluster that keeps its sockets, its logs and its `token` in `folder`. */
export function clusterVariables(folder: string): Record<string, string> {
  return {
    RAY_TMPDIR: folder,
    RAY_AUTH_MODE: "token",
    RAY_AUTH_TOKEN_PATH: `${folder}/token`,
    RAY_USAGE_STATS_ENABLED: "0",
    // Ray posts one report even then. With no such scheme, it opens no socket.
    RAY_USAGE_STATS_REPORT_URL: "disabled:",
  };
}
