import { groupBy, range, withoutUndefined } from "../common/collections.js";
import { ChipmuxError, orUndefined, usageError } from "../common/errors.js";
import { listChoices } from "../common/text.js";
import { parseAcceleratorType } from "../vendors/tpu/accelerator-type.js";
import type { SliceList, SliceStatus } from "./list-types.js";
import type { ClusterOptions } from "./options.js";
import { shapeOf } from "./plan.js";
import type { Shape } from "./protocol.js";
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
  const users = new Map(
    groups.flatMap(({ name, creator_job_id, bundles }) =>
      bundles.map(({ node_id }) => [node_id, name.match(/^chipmux:(\w+):/)?.[1] ?? `Ray job ${creator_job_id}`]),
    ),
  );
  const tpuNodes = nodes.filter(
    (node) => node.resources_total.TPU && label(node, "slice-name") && label(node, "worker-id"),
  );
  const slices = [...groupBy(tpuNodes, (node) => label(node, "slice-name") as string)].map(([name, members]) => {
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
    const usedBy = members.map(({ node_id }) => users.get(node_id)).find(Boolean);
    const isBroken = missingWorkers.length > 0 || hosts.length !== (expectedHosts ?? hosts.length);
    return withoutUndefined<SliceStatus>({
      name,
      type: type?.type ?? labelled,
      topology: label(first, "topology"),
      state: isBroken ? "broken" : usedBy ? "in use" : "complete",
      ...{ expectedHosts, hosts, missingWorkers, usedBy },
    });
  });
  return slices.sort((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }));
}

export function requireSlices(slices: readonly SliceStatus[]): readonly SliceStatus[] {
  if (slices.length > 0) return slices;
  const fix = "Ray must be running on the TPU hosts, with their slice's name and worker ids; see `chipmux slice up`.";
  throw new ChipmuxError("NO_SUCH_SLICE", "the cluster has no TPU slice", fix);
}

/**
 * The shape that was asked for, or else the cluster's only one. Throws if the cluster has fewer such slices.
 * @param patient Whether more may come in time. A cluster that has only other types still means a mistake.
 */
export function chooseShape(
  slices: readonly SliceStatus[],
  wanted: Shape | undefined,
  count: number,
  patient = false,
): Shape {
  if (patient && wanted && slices.length === 0) return wanted;
  const byType = groupBy(requireSlices(slices), ({ type }) => type);
  const offer = [...byType].map(([type, { length }]) => `${length} × ${type}`).join(", ");
  const types = [...byType.keys()];
  if (!wanted && types.length > 1)
    throw usageError("the cluster has slices of several types", `Choose with --type ${listChoices(types)}.`);
  const shape = wanted ?? shapeOf(types[0] as string);
  const found = byType.get(shape.type)?.filter(({ topology }) => topology === (shape.topology ?? topology)).length ?? 0;
  if (found >= (patient ? 1 : count)) return shape;
  const name = [shape.type, ...(shape.topology ? [`as ${shape.topology}`] : [])].join(" ");
  const message = found === 0 ? `the cluster has no ${name}` : `expected ${count} slices of ${name}, found ${found}`;
  throw new ChipmuxError(
    "NO_SUCH_SLICE",
    message,
    `It has ${offer}.${found > 0 ? " With --wait, a run waits for more." : ""}`,
  );
}
