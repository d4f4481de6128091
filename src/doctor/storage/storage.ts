import type { Mount } from "../../common/mount-info.js";
import type { Machine } from "../../host/machine.js";
import type { FstabEntry } from "./fstab.js";

export interface Storage {
  machine: Machine;
  mounts: Mount[];
  fstab: FstabEntry[];
}

/** Where a job writes. The caller's own folders are not on a simulated host. */
export function workingFolders({ machine }: Storage): string[] {
  const own = machine.simulated ? [] : [process.cwd(), machine.env.HOME ?? "/tmp"];
  return [...new Set([...own, "/tmp"])];
}
