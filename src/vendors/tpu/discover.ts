import { groupBy } from "../../common/collections.js";
import type { Host, PciFunction } from "../../host/host.js";
import { driverProblem, nodeProblem, numberAfter } from "../discovery.js";
import type { VendorDevice } from "../vendor.js";
import { type Generation, GOOGLE_PCI_VENDOR, generationOf } from "./generations.js";

export const VFIO_CONTROL_NODE = "/dev/vfio/vfio";

export interface Chip extends VendorDevice {
  pci: string;
  /** Its place in PCI order: the N of `tpu:N`. */
  index: number;
  generation: Generation;
  /** libtpu gives an index to every chip whose first node it may open, even one that is otherwise unusable. */
  countedByLibtpu: boolean;
}

/** Starts from PCI ids, because `/dev/accel*` and `/dev/vfio/*` also hold devices that are no TPU. */
export function discoverChips(host: Host): Chip[] {
  const functions = host.pci(GOOGLE_PCI_VENDOR).flatMap((pci) => {
    const generation = generationOf(pci.deviceId, pci.subsystemDeviceId);
    return generation ? { ...pci, generation } : [];
  });
  if (functions.length === 0) return [];

  const accelNodes = accelNodesByAddress(host);
  const nodeOf = (pci: PciFunction) => accelNodes.get(pci.address) ?? vfioNode(host, pci);
  const slots = groupBy(functions, ({ address }) => address.replace(/\.\d$/, ""));
  return [...slots.values()].map((slot, index) => {
    const { address, generation, numaNode } = slot[0] as (typeof slot)[number];
    const nodes = slot.flatMap((pci) => nodeOf(pci) ?? []);
    const unbound = slot.find((pci) => nodeOf(pci) === undefined);
    const driver = generation.usualDriver === "vfio" ? "vfio-pci" : "accel";
    return {
      model: generation.model,
      pci: address,
      nodes,
      numaNode,
      memoryTotalBytes: generation.memoryBytes,
      unusable: unbound
        ? driverProblem(unbound, `${driver}, as on a TPU VM image`)
        : nodeProblem(host, [...nodes, ...sharedNodesOf(nodes)]),
      index,
      generation,
      countedByLibtpu: unbound !== slot[0] && nodeProblem(host, nodes.slice(0, 1)) === undefined,
    };
  });
}

export function sharedNodesOf(nodes: readonly string[]): string[] {
  return nodes.some((node) => node.startsWith("/dev/vfio/")) ? [VFIO_CONTROL_NODE] : [];
}

function accelNodesByAddress(host: Host): Map<string | undefined, string> {
  const names = host.list("/sys/class/accel").filter((name) => numberAfter("accel", name) !== undefined);
  return new Map(
    names.map((name) => {
      const folder = `/sys/class/accel/${name}`;
      return [host.read(`${folder}/pci_address`) || host.pciAddressOf(folder), `/dev/${name}`];
    }),
  );
}

/** Every function has a group once an IOMMU is on, but the group has a node only under vfio-pci. */
function vfioNode(host: Host, { iommuGroup, driver }: PciFunction): string | undefined {
  if (iommuGroup === undefined) return undefined;
  const node = `/dev/vfio/${iommuGroup}`;
  return driver === "vfio-pci" || (driver === undefined && host.access(node) !== "missing") ? node : undefined;
}
