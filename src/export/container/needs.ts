import { statSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { withoutUndefined } from "../../common/collections.js";
import { orUndefined, usageError } from "../../common/errors.js";
import { Machine } from "../../host/machine.js";
import { discoverKind, type FoundDevice, kindOf, pickDevices } from "../../inventory/discovery.js";
import { loadVendors, vendorOfKind } from "../../inventory/registry.js";
import { attach, leaseVariable } from "../../lease/attach.js";
import { PORT_VARIABLES, RENDEZVOUS_VARIABLE } from "../../lease/rendezvous.js";
import type { Attachment, Vendor } from "../../vendors/vendor.js";

export interface ContainerPath {
  hostPath: string;
  containerPath: string;
}

/** What a container needs in order to use some devices and no others. It never needs to be privileged. */
export interface ContainerNeeds {
  devices: string[];
  /** To be readable and writable. */
  nodes: ContainerPath[];
  env: Record<string, string>;
  mounts: (ContainerPath & { readOnly: boolean })[];
  /** Its limit on locked memory must be lifted. */
  locksMemory: boolean;
  /** The groups through which a user other than root may open the nodes. */
  groups: number[];
  /** Why it must share the host's network, if it must. */
  hostNetwork?: string;
  /** If it cannot: the variables to set to `HOST_ADDRESS:PORT` instead. */
  hostPorts: Record<string, number>;
  /** The logical CPUs to bind it to. */
  cpus?: number[];
}

export interface NeedsOptions {
  joinSlice?: boolean;
  /** `false` keeps the names that the nodes have on the host. */
  isolated?: boolean;
  /** The container is known to get no other devices. */
  sealed?: boolean;
}

/** Vendors add to these, but the caller's values mean nothing to another image's programs. */
const NOT_INHERITED = ["PYTHONPATH", ...PORT_VARIABLES];

/** The host's devices, with a container's folders. */
class ContainerView extends Machine {
  constructor(host: Machine) {
    const env = Object.fromEntries(Object.entries(host.env).filter(([name]) => !NOT_INHERITED.includes(name)));
    super(env, (message) => host.warn(message));
  }

  override canWriteIn(): boolean {
    return false;
  }

  override scratchFolder(name: string): string {
    return `/tmp/${name}`;
  }
}

/**
 * Takes no lock, and does not ask whether the devices are usable or can work together. So it also answers inside a
 * container that lacks their nodes.
 */
export async function containerNeeds(
  machine: Machine,
  ids: readonly string[],
  options: NeedsOptions = {},
): Promise<ContainerNeeds> {
  if (ids.length === 0) throw usageError("the list of devices is empty", "Name at least one, such as tpu:0.");
  const known = await loadVendors(machine);
  const vendors = [...new Set(ids.map(kindOf))].map((kind) => vendorOfKind(known, kind));
  // Where two kinds set one variable, the accelerator has the last word.
  vendors.sort((a, b) => Number(b.onRequest ?? false) - Number(a.onRequest ?? false));

  const parts = await Promise.all(vendors.map((vendor) => needsOfKind(machine, vendor, ids, options)));
  const nodes = parts.flatMap((part) => part.nodes);
  const cpus = parts.flatMap((part) => part.cpus ?? []);
  return withoutUndefined({
    devices: [...ids],
    nodes,
    env: Object.assign({}, ...parts.map(({ env }) => env), { CHIPMUX_DEVICES: ids.join(",") }),
    mounts: parts.flatMap(({ mounts = [], codeFolders = [] }) => [
      ...mounts.map((path) => ({ hostPath: machine.path(path), containerPath: path, readOnly: false })),
      ...codeFolders.map((path) => ({ hostPath: path, containerPath: path, readOnly: true })),
    ]),
    locksMemory: parts.some(({ locksMemory }) => locksMemory),
    groups: [...new Set(nodes.flatMap(({ hostPath }) => groupThatOpens(hostPath) ?? []))],
    hostNetwork: parts.find(({ hostNetwork }) => hostNetwork)?.hostNetwork,
    hostPorts: Object.assign({}, ...parts.map(({ hostPorts }) => hostPorts)),
    cpus: cpus.length > 0 ? cpus : undefined,
  });
}

async function needsOfKind(machine: Machine, vendor: Vendor, ids: readonly string[], options: NeedsOptions) {
  const { joinSlice = false, isolated = true, sealed = false } = options;
  const all = await discoverKind(machine, vendor);
  const ownIds = ids.filter((id) => kindOf(id) === vendor.kind);
  const picked = pickDevices(all, ownIds);
  const attachment = await attach({ machine: new ContainerView(machine), vendor, all, isolated, joinSlice }, picked);
  const env = { ...attachment.env, ...(sealed ? {} : attachment.envAmongOthers) };
  // A container with no lease and a network of its own keeps the frameworks' ports, which peers on other hosts expect.
  if (!attachment.hostNetwork && !machine.env[leaseVariable(vendor.kind)])
    for (const name of [...PORT_VARIABLES, RENDEZVOUS_VARIABLE]) delete env[name];
  return { ...attachment, env, nodes: nodesOf(machine, picked, attachment) };
}

function nodesOf(machine: Machine, devices: FoundDevice[], { nodeAliases = {}, sharedNodes = [] }: Attachment) {
  const namesInside = (node: string) => {
    const aliases = Object.keys(nodeAliases).filter((alias) => nodeAliases[alias] === node);
    return aliases.length > 0 ? aliases : [node, ...linksTo(machine, node)];
  };
  return [...devices.flatMap(({ device }) => device.nodes), ...sharedNodes].flatMap((node) =>
    namesInside(node).map((containerPath) => ({ hostPath: machine.path(node), containerPath })),
  );
}

/** A runtime may open its node through one of udev's links. No engine makes links, so each becomes a further node. */
function linksTo(machine: Machine, node: string): string[] {
  const neighbours = machine.list(dirname(node)).map((name) => join(dirname(node), name));
  return neighbours.filter((path) => machine.linkName(path) === basename(node));
}

function groupThatOpens(path: string): number | undefined {
  const stats = orUndefined(() => statSync(path));
  // Read and write for the group, but not both for others.
  return stats && (stats.mode & 0o060) === 0o060 && (stats.mode & 0o006) !== 0o006 ? stats.gid : undefined;
}
