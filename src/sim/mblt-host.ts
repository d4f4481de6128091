import { range } from "../common/collections.js";
import { MOBILINT_PCI_VENDOR } from "../vendors/mblt/discover.js";
import type { Tree } from "./tree.js";

/** Four chips make an MLA400; any other number are MLA100 cards. */
export function addAries(tree: Tree, count: number, { driver = true } = {}): void {
  for (const chip of range(count)) {
    const pci = tree.pciFunction({
      address: `4${chip}:00.0`,
      vendorId: MOBILINT_PCI_VENDOR,
      deviceId: 0,
      subsystemVendorId: 0x0402,
      subsystemDeviceId: count === 4 ? 0x108b : 0x1093,
      classCode: 0x078000,
      numaNode: 0,
      driver: driver ? "aries" : undefined,
    });
    if (!driver) continue;
    tree.classDevice("aries", `aries${chip}`, pci, `240:${chip}`);
    tree.node(`/dev/aries${chip}`);
  }
}

/** The SoC's own NPU, one more over USB, and the auxiliary node that is neither. */
export function addRegulus(tree: Tree): void {
  for (const [minor, name] of ["regulus", "regulus-npu0", "regulus-usb0"].entries()) {
    tree.classDevice("regulus", name, "/sys/devices/platform/npu", `241:${minor}`);
    tree.node(`/dev/${name}`);
  }
}
