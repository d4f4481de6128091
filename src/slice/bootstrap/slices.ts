import { groupBy, range } from "../../common/collections.js";
import { ChipmuxError, usageError } from "../../common/errors.js";
import { plural } from "../../common/text.js";
import { parseAcceleratorType } from "../../vendors/tpu/accelerator-type.js";
import type { NodeIdentity } from "../ray/node-settings.js";
import type { HostReport } from "./protocol.js";
import type { Remote } from "./remote.js";

/** Whole slices, one after another. */
export interface HostGroup {
  remotes: Remote[];
  /** The TPU's own, where the group is one slice. */
  name?: string;
  /** For hosts that do not know theirs. They are then taken to be in worker order. */
  type?: string;
}

export type Inspected = HostReport & { remote: Remote };
export type Worker = Inspected & { identity: NodeIdentity };

/** Gives each host its place, and refuses anything but whole slices. */
export function arrangeSlices(hosts: readonly Inspected[], group: Omit<HostGroup, "remotes">): Worker[] {
  const workers: Worker[] = [];
  while (workers.length < hosts.length) workers.push(...takeSlice(hosts.slice(workers.length), group));
  return workers;
}

function takeSlice(hosts: readonly Inspected[], group: Omit<HostGroup, "remotes">): Worker[] {
  const first = hosts[0] as Inspected;
  const typeOf = ({ slice, remote, chips }: Inspected) => {
    if (chips === 0)
      throw new ChipmuxError("NO_ACCELERATOR", `${remote.name} has no TPU`, "A head with none goes in --head.");
    const type = slice?.type ?? group.type;
    if (type !== undefined) return parseAcceleratorType(type);
    throw usageError(
      `${remote.name} does not know its slice's type`,
      "Give --type, and list the hosts in worker order.",
    );
  };
  const { type, chips, topology } = typeOf(first);
  const size = first.slice?.hosts ?? Math.ceil(chips / first.chips);
  const members = hosts.slice(0, size).map((host, position) => ({ host, id: host.slice?.workerId ?? position }));
  const missing = range(size).find(
    (id) => !members.some((member) => member.id === id && typeOf(member.host).type === type),
  );
  if (missing !== undefined) {
    const message = `${first.remote.name} is in a ${type} of ${plural(size, "host")}, whose worker ${missing} was not named`;
    throw usageError(message, "Name every host of each slice, one slice after another.");
  }
  members.sort((a, b) => a.id - b.id);
  const sliceName = group.name ?? `slice-${members[0]?.host.address.replaceAll(".", "-")}`;
  const shared = { sliceName, type, topology: first.slice?.topology ?? topology.join("x") };
  return members.map(({ host, id }) => ({ ...host, identity: { ...shared, workerId: id } }));
}

/** Refuses what Ray would refuse only after a long wait, or not at all. */
export function checkAlike(head: Inspected, workers: readonly Inspected[]): void {
  const describe = ({ versions }: Inspected) => `Ray ${versions.ray} on Python ${versions.python}`;
  const odd = workers.find((worker) => describe(worker) !== describe(head));
  if (odd) {
    const message = `${odd.remote.name} has ${describe(odd)}, but ${head.remote.name} has ${describe(head)}`;
    throw new ChipmuxError("VERSION_MISMATCH", message, "Install the same on every host, or name one with --python.");
  }
  for (const [address, [one, other]] of groupBy(workers, (worker) => worker.address)) {
    if (other)
      throw usageError(`${one?.remote.name} and ${other.remote.name} are both ${address}`, "Name each host once.");
  }
}
