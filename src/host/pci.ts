import type { Host, PciFunction } from "./host.js";

const DEVICES = "/sys/bus/pci/devices";

/** Vendor id → addresses in PCI order. One small file is read per function; the rest waits until a vendor asks. */
export function indexPciVendors(host: Host): Map<number, string[]> {
  const index = new Map<number, string[]>();
  for (const address of host.list(DEVICES).sort()) {
    const vendorId = host.readNumber(`${DEVICES}/${address}/vendor`);
    if (vendorId !== undefined) index.set(vendorId, [...(index.get(vendorId) ?? []), address]);
  }
  return index;
}

export function pciFolder(address: string): string {
  return `${DEVICES}/${address}`;
}

/** See Documentation/PCI/sysfs-pci.rst in the Linux sources. */
export function readPciFunction(host: Host, address: string): PciFunction {
  const folder = pciFolder(address);
  const numaNode = host.readNumber(`${folder}/numa_node`);
  return {
    address,
    folder,
    deviceId: host.readNumber(`${folder}/device`),
    subsystemDeviceId: host.readNumber(`${folder}/subsystem_device`),
    classCode: host.readNumber(`${folder}/class`),
    numaNode: numaNode !== undefined && numaNode >= 0 ? numaNode : undefined,
    driver: host.linkName(`${folder}/driver`),
    iommuGroup: host.linkName(`${folder}/iommu_group`),
  };
}
