import type { Mount } from "../../common/mount-info.js";
import { shellQuote } from "../../common/text.js";
import { type Finding, pass, warn } from "../../vendors/checkup.js";
import { combine } from "../combine.js";
import { stableName } from "./disks.js";
import { isDataMount, isRemote, mountOf } from "./mounts.js";
import { type Storage, workingFolders } from "./storage.js";

const CONVENTIONAL_PLACE = "/mnt/disks";
const UNITS = "/etc/systemd/system";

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

export function judgeFstab(storage: Storage): Finding | undefined {
  const { machine, mounts, fstab } = storage;
  const units = machine.list(UNITS).filter((name) => name.endsWith(".mount"));
  const inUnits = units.map((name) => machine.read(`${UNITS}/${name}`)?.match(/^Where *= *(.*)$/m)?.[1]);
  const data = mounts.filter((mount) => isDataMount(mount) && !inUnits.includes(mount.path));
  const problems = data.flatMap((mount) => {
    const { path } = mount;
    const entry = fstab.find((candidate) => candidate.path === path);
    const line = fstabLine(storage, mount);
    const replace = `Make its line in /etc/fstab read: ${line}`;
    if (!entry)
      return warn(
        `${path} is not in /etc/fstab, so it will be gone after a restart`,
        `printf '%s\\n' ${shellQuote(line)} | sudo tee -a /etc/fstab`,
      );
    if (isRemote(mount)) return [];
    if (/^\/dev\/(sd|vd|nvme)/.test(entry.source))
      return warn(`/etc/fstab calls the disk of ${path} ${entry.source}, a name that can change at a restart`, replace);
    return entry.options.includes("nofail")
      ? []
      : warn(`The line for ${path} in /etc/fstab lacks nofail, so the VM will not boot without that disk`, replace);
  });
  return combine(problems, data.length > 0 ? pass("Every data mount will come back after a restart") : undefined);
}

function fstabLine({ machine }: Storage, mount: Mount): string {
  const { source, path, type, isReadOnly } = mount;
  const name = source.replace("/dev/", "");
  const uuid = machine.list("/dev/disk/by-uuid").find((id) => machine.linkName(`/dev/disk/by-uuid/${id}`) === name);
  const stable = isRemote(mount) ? source : uuid ? `UUID=${uuid}` : stableName(machine, name);
  const options = [isReadOnly ? "ro" : "defaults", ...(isRemote(mount) ? ["_netdev"] : []), "nofail"].join(",");
  const field = (text: string) =>
    text.replace(/[\s\\]/g, (blank) => `\\${blank.charCodeAt(0).toString(8).padStart(3, "0")}`);
  return `${field(stable)} ${field(path)} ${type.replace("fuse.gcsfuse", "gcsfuse")} ${options} 0 0`;
}
