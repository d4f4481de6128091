import type { Mount } from "../../common/mount-info.js";
import { shellQuote } from "../../common/text.js";
import { type Finding, pass, warn } from "../../vendors/checkup.js";
import { combine } from "../combine.js";
import { isDataMount, mountOf } from "./mounts.js";
import { type Storage, workingFolders } from "./storage.js";

const CONVENTIONAL_PLACE = "/mnt/disks";

export function judgeReadOnly(storage: Storage): Finding | undefined {
  const { machine, mounts, fstab } = storage;
  const folders = workingFolders(storage);
  const isWorkedIn = (mount: Mount) => folders.some((folder) => mountOf(mounts, folder) === mount);
  const readOnly = mounts.filter((mount) => mount.isReadOnly && (isDataMount(mount) || isWorkedIn(mount)));
  const isMeant = ({ path, deviceNumber }: Mount) =>
    machine.readNumber(`/sys/dev/block/${deviceNumber}/ro`) === 1 ||
    fstab.some((entry) => entry.path === path && entry.options.includes("ro"));
  const problems = readOnly.flatMap((mount) => {
    const { path } = mount;
    if (isMeant(mount))
      return isWorkedIn(mount)
        ? warn(`${path} is read-only, and a job would write there`, "Work in a folder on another disk.")
        : [];
    return warn(
      `${path} is mounted read-only, so a job cannot write there`,
      `If that was not meant, look for disk errors with sudo dmesg, and then: sudo mount -o remount,rw ${shellQuote(path)}`,
    );
  });
  const meant =
    readOnly.length > 0
      ? `, except by design: ${readOnly.map(({ path }) => path).join(", ")} cannot take checkpoints`
      : "";
  return combine(problems, mounts.length > 0 ? pass(`No data mount is read-only${meant}`) : undefined);
}

/** What is written to a folder that only looks like a mount fills the boot disk. */
export function judgeMountPoints({ machine, mounts, fstab }: Storage): Finding | undefined {
  const listed = fstab
    .filter(({ path, options }) => path.startsWith("/") && !options.includes("noauto"))
    .map(({ path }) => path);
  const isLocal = mountOf(mounts, CONVENTIONAL_PLACE)?.path === "/";
  const conventional = isLocal ? machine.list(CONVENTIONAL_PLACE).map((name) => `${CONVENTIONAL_PLACE}/${name}`) : [];
  const expected = [...new Set([...listed, ...conventional])].filter((path) => path !== "/");
  const problems = expected
    .filter((path) => !mounts.some((mount) => `${mount.path}/`.startsWith(`${path}/`)))
    .map((path) =>
      warn(
        `Nothing is mounted at ${path}, so what is written there goes to the boot disk`,
        listed.includes(path) ? `sudo mount ${shellQuote(path)}` : `Mount its disk at ${path}, or remove the folder.`,
      ),
    );
  return combine(problems, expected.length > 0 ? pass("Every mount point has its disk") : undefined);
}
