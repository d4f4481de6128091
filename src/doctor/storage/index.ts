import { parseMountInfo } from "../../common/mount-info.js";
import type { BoundCheck } from "../run-checks.js";
import type { Survey } from "../survey.js";
import { judgeUnmounted } from "./disks.js";
import { judgeFstab, parseFstab } from "./fstab.js";
import { judgeMountPoints, judgeReadOnly } from "./mount-checks.js";
import { judgeRemote } from "./remote.js";
import { judgeSpace } from "./space.js";
import type { Storage } from "./storage.js";

export function storageChecks({ machine, inContainer }: Survey): BoundCheck[] {
  const storage: Storage = {
    machine,
    mounts: parseMountInfo(machine.read("/proc/self/mountinfo") ?? ""),
    fstab: parseFstab(machine.read("/etc/fstab") ?? ""),
  };
  // On a workstation or a cluster's node, a disk that is not mounted is usually meant to be so.
  const isCloudVm =
    machine.read("/sys/class/dmi/id/product_name") === "Google Compute Engine" ||
    machine.list("/dev/disk/by-id").some((name) => name.startsWith("google-"));
  const managesDisks = isCloudVm && !inContainer && storage.mounts.length > 0;
  return [
    { id: "storage.remote", run: () => judgeRemote(storage) },
    { id: "storage.read-only", run: () => judgeReadOnly(storage) },
    { id: "storage.space", run: () => judgeSpace(storage) },
    { id: "storage.unmounted", run: () => (managesDisks ? judgeUnmounted(storage) : undefined) },
    { id: "storage.mount-points", run: () => (managesDisks ? judgeMountPoints(storage) : undefined) },
    { id: "storage.fstab", run: () => (managesDisks ? judgeFstab(storage) : undefined) },
  ];
}
