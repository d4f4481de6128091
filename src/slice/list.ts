import { groupBy, range, withoutUndefined } from "../common/collections.js";
import { orUndefined } from "../common/errors.js";
import { parseAcceleratorType } from "../vendors/tpu/accelerator-type.js";
import type { SliceList, SliceStatus } from "./list-types.js";
import type { ClusterOptions } from "./options.js";
import { RayClient } from "./ray/client.js";
import { allJobs, liveNodes, placedGroups, type RayGroup, type RayNode } from "./ray/state.js";
import { describeRuns } from "./runs.js";

/** The object that `chipmux slice ls --json` prints. */
export async function listSlices(options: ClusterOptions = {}): Promise<SliceList> {
  const client = await RayClient.connect(options);
  const [nodes, groups, jobs] = await Promise.all([liveNodes(client), placedGroups(client), allJobs(client)]);
  return { schema: 1, slices: describeSlices(nodes, groups), runs: describeRuns(jobs).filter(({ active }) => active) };
}

const label = (node: RayNode, name: string) => node.labels[`ray.io/tpu-${name}`];

/** @internal */
export function describeSlices(nodes: readonly RayNode[], groups: readonly RayGroup[] = []): SliceStatus[] {
  const users = new Map(groups.flatMap((group) => group.bundles.map(({ node_id }) => [node_id, userOf(group)])));
  const tpuNodes = nodes.filter(
    (node) => node.resources_total.TPU && label(node, "slice-name") && label(node, "worker-id"),
  );
  return [...groupBy(tpuNodes, (node) => label(node, "slice-name") as string)]
    .map(([name, members]) =>
      describeSlice(name, members, members.map(({ node_id }) => users.get(node_id)).find(Boolean)),
    )
    .sort((a, b) => compareSliceNames(a.name, b.name));
}

/** `slice-2` comes before `slice-10`. */
export function compareSliceNames(a: string, b: string): number {
  return a.localeCompare(b, "en", { numeric: true });
}

/** A run's driver puts its id in the name of each placement group that it makes. */
function userOf({ name, creator_job_id }: RayGroup): string {
  return name.match(/^chipmux:(\w+):/)?.[1] ?? `Ray job ${creator_job_id}`;
}

function describeSlice(name: string, members: readonly RayNode[], usedBy: string | undefined): SliceStatus {
  const first = members[0] as RayNode;
  const labelled = label(first, "pod-type") ?? "unknown";
  const type = orUndefined(() => parseAcceleratorType(labelled));
  // GKE can split an 8-chip type over two hosts, and some Rays count a 7x chip twice.
  const mostChips = Math.max(...members.map(({ resources_total }) => resources_total.TPU ?? 0));
  const expectedHosts = type && Math.floor(type.chips / Math.min(type.chipsPerHost, mostChips));
  const hosts = members
    .map((node) => ({ worker: Number(label(node, "worker-id")), address: node.node_ip }))
    .sort((a, b) => a.worker - b.worker);
  const present = new Set(hosts.map(({ worker }) => worker));
  const missingWorkers = range(expectedHosts ?? 0).filter((worker) => !present.has(worker));
  const isBroken = missingWorkers.length > 0 || hosts.length !== (expectedHosts ?? hosts.length);
  return withoutUndefined<SliceStatus>({
    name,
    type: type?.type ?? labelled,
    topology: label(first, "topology"),
    state: isBroken ? "broken" : usedBy ? "in use" : "complete",
    expectedHosts,
    hosts,
    missingWorkers,
    usedBy,
  });
}
