import { withoutUndefined } from "../../common/collections.js";
import { splitList } from "../../common/text.js";
import type { Host, PciFunction } from "../../host/host.js";
import { driverProblem, GIB, nodeProblem, numberAfter } from "../discovery.js";
import type { VendorDevice } from "../vendor.js";
import { SELECTION, variableThatHides } from "./selection.js";

export const NEC_PCI_VENDOR = 0x1bcf;
/** It has the sockets and the logs of VEOS, the system that runs each card from the host. */
export const VEOS_FOLDER = "/var/opt/nec/ve/veos";
/** VE1 and VE2 share the first; the others are VE3 and its emulator. */
const DEVICE_IDS = [0x001c, 0x0039, 0x1000];
const OS_STATES = ["online", "offline", "initializing", "terminating"];
const CARD_ONLINE = 1;
const SLOTS_VARIABLE = "CHIPMUX_VE_SLOTS";

export interface Card extends VendorDevice {
  /** `/sys/class/ve/veM`, where M is the node's minor number. Absent without a driver. */
  folder?: string;
  /** The number by which NEC's variables and sockets know the card. It need not equal the minor. */
  slot?: number;
}

/** Cards in slot order. Those without a slot follow in PCI order. */
export function discoverCards(host: Host): Card[] {
  const functions = host.pci(NEC_PCI_VENDOR).filter(({ deviceId }) => DEVICE_IDS.includes(deviceId ?? 0));
  if (functions.length === 0) return [];
  const names = new Map(host.list("/sys/class/ve").map((name) => [host.pciAddressOf(`/sys/class/ve/${name}`), name]));
  const slots = slotsByName(host);
  const { values, describe } = SELECTION.inherited(host.env);
  const cards = functions.map((pci) => {
    const name = names.get(pci.address);
    const card = name === undefined ? unboundCard(pci) : readCard(host, pci, name, slots.get(name));
    const variable = variableThatHides(card.slot, values);
    return variable ? { ...card, hiddenBy: describe(variable) } : card;
  });
  return cards.sort((a, b) => (a.slot ?? Number.MAX_SAFE_INTEGER) - (b.slot ?? Number.MAX_SAFE_INTEGER));
}

function slotsByName(host: Host): Map<string | undefined, number> {
  const told = splitList(host.env[SLOTS_VARIABLE]).map((pair) => pair.split("="));
  const links = host.list("/dev").filter((name) => name.startsWith("veslot"));
  const linked = links.map((link) => [host.linkName(`/dev/${link}`), link]);
  return new Map(
    [...told, ...linked].flatMap(([name, link = ""]) => {
      const slot = numberAfter("veslot", link);
      return slot === undefined ? [] : [[name, slot] as const];
    }),
  );
}

/** A container has no links to find the slots by, so it is told them. */
export function slotVariables(cards: readonly Card[]): Record<string, string> {
  const pairs = cards.flatMap(({ nodes: [node], slot }) =>
    node === undefined || slot === undefined ? [] : `${node.replace("/dev/", "")}=veslot${slot}`,
  );
  return { [SLOTS_VARIABLE]: pairs.join(",") };
}

function unboundCard(pci: PciFunction): Card {
  const unusable = driverProblem(pci, "ve_drv");
  return { model: "NEC Vector Engine", pci: pci.address, nodes: [], numaNode: pci.numaNode, unusable };
}

function readCard(host: Host, pci: PciFunction, name: string, slot: number | undefined): Card {
  const folder = `/sys/class/ve/${name}`;
  const attribute = (file: string) => host.readNumber(`${folder}/${file}`);
  const node = `/dev/${name}`;
  const memoryGib = attribute("memory_size");
  const partitioning = attribute("partitioning_mode");
  const slotProblem = slot === undefined ? `no /dev/veslotN link points to ${node}` : undefined;
  return {
    model: productName(attribute),
    pci: pci.address,
    nodes: [node],
    numaNode: pci.numaNode,
    memoryTotalBytes: memoryGib && memoryGib * GIB,
    unusable: nodeProblem(host, [node]) ?? slotProblem ?? stateProblem(attribute),
    details: withoutUndefined({
      slot,
      cores: attribute("num_of_core"),
      partitioned: partitioning === undefined ? undefined : partitioning !== 0,
      firmware: attribute("fw_version"),
    }) as Card["details"],
    folder,
    slot,
  };
}

type Attribute = (file: string) => number | undefined;

function stateProblem(attribute: Attribute): string | undefined {
  const cardState = attribute("ve_state") ?? CARD_ONLINE;
  if (cardState !== CARD_ONLINE) return `the card is not online (ve_state ${cardState})`;
  const osState = attribute("os_state") ?? 0;
  return osState === 0 ? undefined : `VEOS is ${OS_STATES[osState] ?? `in state ${osState}`} on this card`;
}

/** The driver gives only the generation; NEC's product names follow from memory, clocks and cores. */
function productName(attribute: Attribute): string {
  switch (attribute("model")) {
    case 1: {
      const fullSize = (attribute("clock_chip") ?? 0) >= 1500 ? "A" : "B";
      const grade = attribute("memory_size") === 24 ? "C" : fullSize;
      return `NEC VE10${grade}${(attribute("clock_memory") ?? 0) >= 1700 ? "E" : ""}`;
    }
    case 2:
      return `NEC VE20${attribute("num_of_core") === 10 ? "A" : "B"}`;
    case 3:
      return "NEC VE30";
    default:
      return "NEC Vector Engine";
  }
}
