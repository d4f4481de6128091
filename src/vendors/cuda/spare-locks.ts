import type { Host } from "../../host/host.js";
import { numberAfter } from "../discovery.js";

const MICROSOFT_PCI_VENDOR = 0x1414;
const WSL_ADAPTER = 0x008e;
const CPUS = "/sys/devices/system/cpu";

/**
 * The files that stand for GPUs that have no folder in sysfs: the first for the first GPU, and so on. All that matters
 * is that every user finds the same list, that nothing can delete its files, and that no other kind locks them.
 * A node will not do, because WSL2 has one for all GPUs and gVisor refuses locks on them.
 */
export function spareLockFiles(host: Host): string[] {
  const adapters = host.pci(MICROSOFT_PCI_VENDOR).filter(({ deviceId }) => deviceId === WSL_ADAPTER);
  const cpus = host.list(CPUS).flatMap((name) => numberAfter("cpu", name) ?? []);
  const masksOf = (cpu: number) =>
    ["core_siblings", "package_cpus", "core_cpus"].map((file) => `${CPUS}/cpu${cpu}/topology/${file}`);
  return [
    ...adapters.map(({ folder }) => `${folder}/vendor`),
    ...["possible", "present", "online"].map((file) => `${CPUS}/${file}`),
    ...cpus.sort((a, b) => a - b).flatMap(masksOf),
  ];
}
