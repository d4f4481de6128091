import { range } from "../common/collections.js";
import { NEC_PCI_VENDOR } from "../vendors/ve/discover.js";
import type { Tree } from "./tree.js";

export interface CardSpec {
  slot: number;
  generation?: 1 | 3;
  partitioned?: boolean;
  offline?: boolean;
}

const MODELS = {
  1: { deviceId: 0x1c, memory: 48, cores: 8, supplies: { 8: 12_187_500, 9: 12_187_500, 12: 2700, 13: 580 } },
  3: { deviceId: 0x39, memory: 96, cores: 16, supplies: { 36: 12_000_000, 37: 12_000_000, 41: 6500, 42: 1000 } },
} as const;

/** chipmux has no use for these, but VEDA does not start without them. */
const READ_BY_VEDA = {
  type: 1,
  abi_version: 101,
  clock_base: 800,
  cache_l1i: 32,
  cache_l1d: 32,
  cache_l2: 256,
  cache_llc: 16384,
  numa_mem_block_size: "0x4000000",
};

const coreMask = (count: number, first = 0) => `0x${((2 ** count - 1) << first).toString(16).padStart(6, "0")}`;

/** Cards get their minors in the order given. */
export function addCards(tree: Tree, cards: readonly CardSpec[]): void {
  tree.folder("/var/opt/nec/ve/veos");
  for (const [minor, { slot, generation = 1, partitioned, offline }] of cards.entries()) {
    const { deviceId, memory, cores, supplies } = MODELS[generation];
    const pci = tree.pciFunction({
      address: `${(0x1b + minor).toString(16)}:00.0`,
      vendorId: NEC_PCI_VENDOR,
      deviceId,
      classCode: 0x0b4000,
      numaNode: minor < 2 ? 0 : 1,
      driver: "ve_drv",
    });
    const folder = tree.classDevice("ve", `ve${minor}`, pci, `238:${minor}`);
    tree.attributes(folder, {
      ve_arch_class: `ve${generation}`,
      model: generation,
      memory_size: memory,
      num_of_core: cores,
      cores_enable: coreMask(cores),
      clock_chip: 1400,
      clock_memory: 1600,
      fw_version: 5399,
      ...READ_BY_VEDA,
      numa0_cores: coreMask(cores / 2),
      numa1_cores: coreMask(cores / 2, cores / 2),
      os_state: offline ? 1 : 0,
      ve_state: 1,
      partitioning_mode: partitioned ? 1 : 0,
      task_id_all: " ",
      task_id_dead: " ",
    });
    const temperatures = range(cores).map((core) => [14 + core, 42_000_000 + (minor + core) * 250_000]);
    const sensors = offline ? [] : [...Object.entries(supplies), ...temperatures];
    tree.attributes(folder, Object.fromEntries(sensors.map(([number, value]) => [`sensor_${number}`, value])));
    tree.node(`/dev/ve${minor}`);
    if (!offline) tree.node(`/var/opt/nec/ve/veos/veos${slot}.sock`);
    tree.link(`/dev/veslot${slot}`, `/dev/ve${minor}`);
  }
}
