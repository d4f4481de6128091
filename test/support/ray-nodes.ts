import { range } from "../../src/common/collections.js";
import type { RayNode } from "../../src/slice/ray/state.js";
import { parseAcceleratorType } from "../../src/vendors/tpu/accelerator-type.js";

/** As Ray's State API lists the hosts of a slice. The default is all of them. */
export function nodesOfSlice(name: string, type: string, workers?: readonly number[]): RayNode[] {
  const { hosts, chipsPerHost, topology } = parseAcceleratorType(type);
  return (workers ?? range(hosts)).map((worker, index) => ({
    node_id: `${name}-${index}`,
    node_ip: `198.18.${index >> 8}.${index & 255}`,
    resources_total: { TPU: chipsPerHost },
    labels: {
      "ray.io/tpu-slice-name": name,
      "ray.io/tpu-worker-id": String(worker),
      "ray.io/tpu-pod-type": type,
      "ray.io/tpu-topology": topology.join("x"),
    },
  }));
}
