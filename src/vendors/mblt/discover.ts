import type { Host, PciFunction } from "../../host/host.js";
import { driverProblem, GIB, nodeProblem, numberAfter } from "../support.js";
import type { VendorDevice } from "../vendor.js";

export const MOBILINT_PCI_VENDOR = 0x209f;
const ARIES_DEVICE_ID = 0x0000;
const BOARDS = new Map([
  [0x1093, "MLA100"],
  [0x108b, "MLA400"],
]);
const REGULUS_NODE = /^regulus-(npu|usb)(\d*)$/;

export interface Npu extends VendorDevice {
  /** Node numbers start again in each family. */
  family: "aries" | "regulus-npu" | "regulus-usb";
  /** The number in the node's name, by which qb Runtime selects it. Absent without a driver. */
  number?: number;
}

/** ARIES chips in PCI order, then REGULUS on the SoC, then REGULUS over USB. */
export function discoverNpus(host: Host): Npu[] {
  return [...discoverAries(host), ...discoverRegulus(host)];
}

function discoverAries(host: Host): Npu[] {
  const functions = host.pci(MOBILINT_PCI_VENDOR).filter(({ deviceId }) => deviceId === ARIES_DEVICE_ID);
  if (functions.length === 0) return [];
  const numbers = ariesNumbers(host, functions);
  return functions.map((pci) => {
    const number = numbers.get(pci.address);
    const board = BOARDS.get(pci.subsystemDeviceId ?? 0);
    const nodes = number === undefined ? [] : [`/dev/aries${number}`];
    return {
      model: board ? `Mobilint ARIES ${board}` : "Mobilint ARIES",
      pci: pci.address,
      nodes,
      numaNode: pci.numaNode,
      // The board writes its DRAM type into the low bits of its subsystem id.
      memoryTotalBytes: pci.subsystemDeviceId ? 2 ** ((pci.subsystemDeviceId & 7) + 1) * GIB : undefined,
      unusable: number === undefined ? driverProblem(pci, "aries") : nodeProblem(host, nodes),
      family: "aries",
      number,
    };
  });
}

/** PCI address → node number. */
function ariesNumbers(host: Host, functions: PciFunction[]): Map<string | undefined, number> {
  const numbers = host.list("/sys/class/aries").flatMap((name) => numberAfter("aries", name) ?? []);
  const linked = new Map(numbers.map((number) => [host.linkName(`/sys/class/aries/aries${number}/device`), number]));
  if (!linked.has(undefined)) return linked;
  // The driver has recorded no parents. It numbers nodes as it probes them, which is in PCI order.
  numbers.sort((a, b) => a - b);
  const bound = functions.filter(({ driver }) => driver !== undefined).slice(0, numbers.length);
  return new Map(bound.map(({ address }, position) => [address, numbers[position] as number]));
}

/** REGULUS is on no PCI bus, so here a node's name has to serve. Bare `/dev/regulus` is not an NPU. */
function discoverRegulus(host: Host): Npu[] {
  const npus = host.list("/dev").flatMap((name): Npu[] => {
    const [, link, digits] = name.match(REGULUS_NODE) ?? [];
    if (link === undefined) return [];
    const nodes = [`/dev/${name}`];
    const classFiles = host.list("/sys/class").map((deviceClass) => `/sys/class/${deviceClass}/${name}/dev`);
    return [
      {
        model: link === "usb" ? "Mobilint REGULUS USB" : "Mobilint REGULUS",
        nodes,
        lockFile: classFiles.find((file) => host.read(file) !== undefined),
        unusable: nodeProblem(host, nodes),
        family: link === "usb" ? "regulus-usb" : "regulus-npu",
        number: Number(digits),
      },
    ];
  });
  return npus.sort(
    (a, b) => Number(a.family > b.family) - Number(a.family < b.family) || (a.number ?? 0) - (b.number ?? 0),
  );
}
