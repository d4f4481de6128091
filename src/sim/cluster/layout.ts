import { randomBytes } from "node:crypto";
import { dirname } from "node:path";
import { range } from "../../common/collections.js";
import { shellQuote } from "../../common/text.js";
import type { Environment } from "../../host/host.js";
import { BOOTSTRAP_CONFIG, clusterVariables, identityVariables } from "../../slice/ray/node-settings.js";
import type { AcceleratorType } from "../../vendors/tpu/accelerator-type.js";
import { createSimulation } from "../simulation.js";
import { Tree } from "../tree.js";

/** Writes the simulated hosts, and all else that python/chipmux/simulated_cluster.py expects in its folder. */
export function layOutCluster(folder: string, type: AcceleratorType, slices: number, python: string): void {
  const tree = new Tree(folder);
  tree.file("/token", randomBytes(32).toString("hex"), 0o600);
  tree.file("/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n");
  tree.file(`/home/${BOOTSTRAP_CONFIG.name}`, BOOTSTRAP_CONFIG.text);
  for (const name of ["python", "python3"])
    tree.file(`/bin/${name}`, `#!/bin/sh\nexec ${shellQuote(python)} "$@"\n`, 0o755);

  const hosts = range(slices).flatMap((slice) =>
    range(type.hosts).map((workerId) => {
      const { root } = createSimulation(type.type, { folder: `${folder}/slice-${slice}/${workerId}`, workerId });
      const identity = identityOf(type, `slice-${slice}`, workerId);
      const env = {
        ...identity,
        CHIPMUX_ROOT: root,
        CHIPMUX_HISTORY_DIR: `${root}/var/tmp`,
        CHIPMUX_CACHE_DIR: `${folder}/hosts-cache`,
      };
      return { address: `127.0.${slice + 1}.${workerId + 1}`, chips: type.chipsPerHost, env };
    }),
  );
  tree.file("/hosts.json", JSON.stringify(hosts));
}

function identityOf({ type, topology }: AcceleratorType, sliceName: string, workerId: number) {
  return identityVariables({ sliceName, workerId, type, topology: topology.join("x") });
}

/** Built up from nothing, because a variable is all that it takes to turn on one of Ray's exporters. */
export function clusterEnvironment(
  folder: string,
  type: AcceleratorType,
  python: string,
  { PATH, LANG, TERM }: Environment,
) {
  return {
    ...identityOf(type, "head", type.hosts),
    PATH: [`${folder}/bin`, dirname(python), PATH].join(":"),
    LANG,
    TERM,
    HOME: `${folder}/home`,
    ...clusterVariables(folder),
    // Otherwise Ray finds its own address by connecting to a public DNS server.
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER: "0",
    // Every simulated host would take the whole machine's use of memory for its own.
    RAY_memory_monitor_refresh_ms: "0",
    GRPC_DNS_RESOLVER: "native",
    TPU_SKIP_MDS_QUERY: "1",
  };
}
