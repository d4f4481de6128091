import { range } from "../common/collections.js";
import type { AcceleratorType } from "../vendors/tpu/accelerator-type.js";
import { VFIO_CONTROL_NODE } from "../vendors/tpu/discover.js";
import { type Generation, GOOGLE_PCI_VENDOR } from "../vendors/tpu/generations.js";
import { TPU_ENV_FILES } from "../vendors/tpu/identity.js";
import { blockBounds, parseSides } from "../vendors/tpu/shapes.js";
import type { Tree } from "./tree.js";

const ACCELERATOR_CLASS = 0x120000;
const SUBSYSTEM_IDS: Record<string, number> = { v5e: 0xaf, v5p: 0xad, v6e: 0xd1, tpu7x: 0xf2 };

/** As on real VMs, groups follow neither PCI order nor, with some above 9, their own order as text. */
const SHUFFLED_GROUPS = [9, 2, 11, 10, 0, 5, 7, 6];

export interface ChipFaults {
  unbound?: number;
  nodeMissing?: number;
  noPermission?: number;
}

export function addChips(tree: Tree, generation: Generation, count: number, faults: ChipFaults = {}): void {
  const vfio = generation.usualDriver === "vfio";
  if (vfio) tree.node(VFIO_CONTROL_NODE);
  const chipsPerBus = 4 / generation.functions;
  for (const chip of range(count)) {
    const bus = Math.floor(chip / chipsPerBus);
    for (const core of range(generation.functions)) {
      const group = SHUFFLED_GROUPS[chip * generation.functions + core] as number;
      const bound = faults.unbound !== chip;
      const address = `${bus === 0 ? "00" : "80"}:0${4 + (chip % chipsPerBus)}.${core}`;
      const folder = tree.pciFunction({
        address,
        vendorId: GOOGLE_PCI_VENDOR,
        deviceId: generation.deviceId,
        subsystemDeviceId: generation.subsystemDeviceId ?? SUBSYSTEM_IDS[generation.name],
        classCode: ACCELERATOR_CLASS,
        numaNode: bus,
        driver: bound ? (vfio ? "vfio-pci" : "accel") : undefined,
        iommuGroup: group,
      });
      if (bound && !vfio) {
        tree.attributes(tree.classDevice("accel", `accel${chip}`, folder, `121:${chip}`), {
          pci_address: `0000:${address}`,
        });
      }
      if (bound && faults.nodeMissing !== chip) {
        tree.node(vfio ? `/dev/vfio/${group}` : `/dev/accel${chip}`, faults.noPermission === chip ? 0 : 0o666);
      }
    }
  }
}

/** The network and disk controllers of every Compute Engine VM, which share the TPU's vendor id. */
export function addCloudDevices(tree: Tree): void {
  const vendorId = GOOGLE_PCI_VENDOR;
  tree.pciFunction({ address: "00:01.0", vendorId, deviceId: 0x42, classCode: 0x020000, driver: "gve" });
  tree.pciFunction({ address: "00:02.0", vendorId, deviceId: 0x1f, classCode: 0x010802, driver: "nvme" });
  tree.attributes("/sys/class/dmi/id", { product_name: "Google Compute Engine" });
}

/** Devices that other tools have taken for TPUs: a network card under VFIO, and a Gaudi in `/dev/accel/`. */
export function addLookAlikes(tree: Tree): void {
  const passedThrough = { driver: "vfio-pci", iommuGroup: 1 };
  tree.pciFunction({ address: "c0:00.0", vendorId: 0x15b3, deviceId: 0xc2d5, classCode: 0x080100, ...passedThrough });
  tree.node("/dev/vfio/1");
  const gaudi = { address: "c1:00.0", vendorId: 0x1da3, deviceId: 0x1020, driver: "habanalabs" };
  tree.classDevice("accel", "accel0", tree.pciFunction({ ...gaudi, classCode: ACCELERATOR_CLASS }), "261:0");
  tree.node("/dev/accel/accel0");
}

/** One worker's place in its slice, under the names of `tpu-env`. */
export function identitySettings(type: AcceleratorType, workerId: number): Record<string, string> {
  const chipBounds = blockBounds(type.generation, type.chipsPerHost);
  const hostBounds = (parseSides(chipBounds) ?? []).map((side, axis) => (type.topology[axis] ?? 1) / side);
  const hostnames = type.hosts === 1 ? ["localhost"] : range(type.hosts).map((worker) => `sim-w-${worker}`);
  return {
    ACCELERATOR_TYPE: type.type,
    CHIPS_PER_HOST_BOUNDS: chipBounds,
    HOST_BOUNDS: hostBounds.join(","),
    TOPOLOGY: type.topology.join("x"),
    WORKER_HOSTNAMES: hostnames.join(","),
    WORKER_ID: String(workerId),
  };
}

export function writeTpuEnv(tree: Tree, settings: Record<string, string>): void {
  const lines = Object.entries(settings).map(([key, value]) => `${key}: '${value}'\n`);
  tree.file(TPU_ENV_FILES[0], lines.join(""));
}
