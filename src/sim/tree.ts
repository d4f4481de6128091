import { chmodSync, mkdirSync, symlinkSync, writeFileSync } from "node:fs";
import { basename, dirname, join, relative } from "node:path";
import { pciFolder } from "../host/pci.js";

export interface PciSpec {
  /** Without the domain: `00:04.0`. */
  address: string;
  vendorId: number;
  deviceId: number;
  subsystemVendorId?: number;
  subsystemDeviceId?: number;
  classCode: number;
  numaNode?: number;
  driver?: string;
  iommuGroup?: number;
}

const hex = (value: number, digits: number) => `0x${value.toString(16).padStart(digits, "0")}`;

/** Relative, so that it stays inside the tree, and ending in the target's name even for a parent, as in sysfs. */
export function linkText(path: string, target: string): string {
  return join(relative(dirname(path), dirname(target)), basename(target));
}

/** Writes a host's `/sys` and `/dev` beneath a folder, laid out as the kernel would, and open to every user. */
export class Tree {
  readonly root: string;
  readonly #madeFolders = new Set<string>();

  constructor(root: string) {
    this.root = root;
  }

  folder(path: string, mode = 0o755): void {
    this.#ensureParent(path);
    mkdirSync(this.root + path, { recursive: true });
    chmodSync(this.root + path, mode);
  }

  file(path: string, content: string, mode = 0o644): void {
    this.#ensureParent(path);
    writeFileSync(this.root + path, content);
    chmodSync(this.root + path, mode);
  }

  /** One-line files, as in sysfs. */
  attributes(folder: string, values: Record<string, string | number>): void {
    for (const [name, value] of Object.entries(values)) this.file(`${folder}/${name}`, `${value}\n`);
  }

  /** A plain file stands in for a device node: it can be opened and seen in `/proc`, and making it needs no root. */
  node(path: string, mode = 0o666): void {
    this.file(path, "", mode);
  }

  /** A link to another path of the host. */
  link(path: string, target: string): void {
    this.rawLink(path, linkText(path, target));
  }

  rawLink(path: string, text: string): void {
    this.#ensureParent(path);
    symlinkSync(text, this.root + path);
  }

  /** @returns The function's folder under `/sys/devices`. */
  pciFunction(spec: PciSpec): string {
    const address = `0000:${spec.address}`;
    const folder = `/sys/devices/pci${address.slice(0, 7)}/${address}`;
    this.attributes(folder, {
      vendor: hex(spec.vendorId, 4),
      device: hex(spec.deviceId, 4),
      subsystem_vendor: hex(spec.subsystemVendorId ?? spec.vendorId, 4),
      subsystem_device: hex(spec.subsystemDeviceId ?? 0, 4),
      class: hex(spec.classCode, 6),
      numa_node: spec.numaNode ?? -1,
    });
    this.link(pciFolder(address), folder);
    if (spec.driver) {
      this.folder(`/sys/bus/pci/drivers/${spec.driver}`);
      this.link(`${folder}/driver`, `/sys/bus/pci/drivers/${spec.driver}`);
    }
    if (spec.iommuGroup !== undefined) {
      const group = `/sys/kernel/iommu_groups/${spec.iommuGroup}`;
      this.attributes(group, { reserved_regions: "0x00000000fee00000 0x00000000feefffff msi" });
      this.link(`${group}/devices/${address}`, folder);
      this.link(`${folder}/iommu_group`, group);
    }
    return folder;
  }

  /**
   * Registers a device in a class, as a driver does.
   * @returns Its folder under `/sys/devices`.
   */
  classDevice(deviceClass: string, name: string, parent: string, deviceNumber: string): string {
    const folder = `${parent}/${deviceClass}/${name}`;
    this.attributes(folder, { dev: deviceNumber });
    this.link(`${folder}/device`, parent);
    this.link(`/sys/class/${deviceClass}/${name}`, folder);
    return folder;
  }

  /** Folder by folder, because a strict umask would otherwise shut other users out. */
  #ensureParent(path: string): void {
    const parent = dirname(path);
    if (parent === "/" || this.#madeFolders.has(parent)) return;
    this.#ensureParent(parent);
    if (mkdirSync(this.root + parent, { recursive: true }) !== undefined) chmodSync(this.root + parent, 0o755);
    this.#madeFolders.add(parent);
  }
}
