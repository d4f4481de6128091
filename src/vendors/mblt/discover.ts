import { splitList } from "../../common/text.js";
import type { Host, PciFunction } from "../../host/host.js";
import { driverProblem, GIB, nodeProblem, numberAfter } from "../discovery.js";
import type { VendorDevice } from "../vendor.js";
import { SELECTION, variableThatHides } from "./selection.js";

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
  /** Its number on the host, which differs inside `--isolate`. */
  hostNumber?: number;
}

/** Under `--isolate`: the host's numbers of the nodes that are now called 0, 1 and so on. */
export const RENUMBERED_VARIABLE = "CHIPMUX_MBLT_NODES";

/** ARIES chips in PCI order, then REGULUS on the SoC, then REGULUS over USB. */
export function discoverNpus(host: Host): Npu[] {
  const { values, describe } = SELECTION.inherited(host.env);
  return asNumberedHere(host, [...discoverAries(host), ...discoverRegulus(host)]).map((npu) => {
    const variable = variableThatHides(npu.number, values);
    return variable ? { ...npu, hiddenBy: describe(variable) } : npu;
  });
}

function asNumberedHere(host: Host, npus: Npu[]): Npu[] {
  const renumbered = splitList(host.env[RENUMBERED_VARIABLE]).map(Number);
  return npus.map((npu) => {
    const [node] = npu.nodes;
    if (node === undefined || npu.number === undefined) return npu;
    const isRenumbered = renumbered.length > 0 && host.env.CHIPMUX_MBLT_TARGET === targetName(npu);
    const number = isRenumbered ? renumbered.indexOf(npu.number) : npu.number;
    if (number < 0) return { ...npu, nodes: [], number: undefined, unusable: "it is hidden by --isolate" };
    const nodes = [renameNode(node, number)];
    return { ...npu, nodes, number, hostNumber: npu.number, unusable: nodeProblem(host, nodes) };
  });
}

/** What qb Runtime's `Accelerator` calls the family. */
export function targetName({ family }: Npu): string {
  return family.replace("-npu", "");
}

export function renameNode(node: string, number: number): string {
  return node.replace(/\d+$/, String(number));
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
      unusable: number === undefined ? driverProblem(pci, "aries") : undefined,
      family: "aries",
      number,
    };
  });
}

/** PCI address → node number. */
function ariesNumbers(host: Host, functions: PciFunction[]): Map<string | undefined, number> {
  const numbers = host.list("/sys/class/aries").flatMap((name) => numberAfter("aries", name) ?? []);
  const linked = new Map(numbers.map((number) => [host.pciAddressOf(`/sys/class/aries/aries${number}`), number]));
  if (!linked.has(undefined)) return linked;
  // The driver has recorded no parents. It numbers nodes as it probes them, which is in PCI order.
  numbers.sort((a, b) => a - b);
  const bound = functions.filter(({ driver }) => driver !== undefined).slice(0, numbers.length);
  return new Map(bound.map(({ address }, position) => [address, numbers[position] as number]));
}

/** REGULUS is on no PCI bus, so here a node's name has to serve. Bare `/dev/regulus` is not an NPU. */
function discoverRegulus(host: Host): Npu[] {
  const nodeNames = host.list("/dev").filter((name) => REGULUS_NODE.test(name));
  if (nodeNames.length === 0) return [];
  // sysfs also has those whose nodes are hidden from us, which keeps the indices the same as on the host.
  const classOf = new Map(
    host
      .list("/sys/class")
      .flatMap((deviceClass) => host.list(`/sys/class/${deviceClass}`).map((name) => [name, deviceClass])),
  );
  const npus = [...new Set([...nodeNames, ...classOf.keys()])].flatMap((name): Npu | [] => {
    const [, link, digits] = name.match(REGULUS_NODE) ?? [];
    if (link === undefined) return [];
    return {
      model: link === "usb" ? "Mobilint REGULUS USB" : "Mobilint REGULUS",
      nodes: [`/dev/${name}`],
      lockFile: classOf.has(name) ? `/sys/class/${classOf.get(name)}/${name}/dev` : undefined,
      family: link === "usb" ? "regulus-usb" : "regulus-npu",
      number: Number(digits),
    };
  });
  return npus.sort(
    (a, b) => Number(a.family > b.family) - Number(a.family < b.family) || (a.number ?? 0) - (b.number ?? 0),
  );
}
