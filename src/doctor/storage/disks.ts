import { closeSync, openSync, readSync } from "node:fs";
import { formatBytes, shellQuote } from "../../common/text.js";
import type { Machine } from "../../host/machine.js";
import { type Finding, pass, warn } from "../../vendors/checkup.js";
import { combine } from "../combine.js";
import type { Storage } from "./storage.js";

const DISK_NAME = /^(sd[a-z]+|vd[a-z]+|nvme\d+n\d+)$/;
const SECTOR_BYTES = 512;
/** Partition tables, RAID and every common file system leave their marks within this much of one end. */
const EDGE_BYTES = 4 * 2 ** 20;
const BY_ID = "/dev/disk/by-id";

/** A disk, or one of its partitions. */
interface Volume {
  name: string;
  folder: string;
}

export function judgeUnmounted(storage: Storage): Finding | undefined {
  const { machine } = storage;
  const disks = machine
    .list("/sys/block")
    .filter((name) => DISK_NAME.test(name))
    .sort();
  const problems = disks.flatMap((name) => {
    const folder = `/sys/block/${name}`;
    const partitions = machine
      .list(folder)
      .filter((entry) => entry.startsWith(name))
      .sort();
    const volumes = [{ name, folder }, ...partitions.map((part) => ({ name: part, folder: `${folder}/${part}` }))];
    const bytes = (machine.readNumber(`${folder}/size`) ?? 0) * SECTOR_BYTES;
    return bytes === 0 || volumes.some((volume) => isInUse(storage, volume)) ? [] : adviseOn(machine, volumes, bytes);
  });
  return combine(problems, disks.length > 0 ? pass("Every attached disk is in use") : undefined);
}

function isInUse({ machine, mounts }: Storage, { name, folder }: Volume): boolean {
  const number = machine.read(`${folder}/dev`);
  const isMounted = mounts.some(({ deviceNumber, source }) => deviceNumber === number || source === `/dev/${name}`);
  const isSwap = machine.read("/proc/swaps")?.split(/\s+/).includes(`/dev/${name}`) ?? false;
  return isMounted || isSwap || machine.list(`${folder}/holders`).length > 0;
}

/** A name that survives a restart, where there is one. */
export function stableName(machine: Machine, name: string): string {
  const link = machine
    .list(BY_ID)
    .find((id) => id.startsWith("google-") && machine.linkName(`${BY_ID}/${id}`) === name);
  return link ? `${BY_ID}/${link}` : `/dev/${name}`;
}

/** What udev found on it when it was attached. Anybody may read that. */
function udevProperty(machine: Machine, { folder }: Volume, key: string): string | undefined {
  const record = machine.read(`/run/udev/data/b${machine.read(`${folder}/dev`)}`);
  return record?.match(new RegExp(`^E:${key}=(.+)$`, "m"))?.[1];
}

function adviseOn(machine: Machine, volumes: Volume[], bytes: number): Finding {
  const disk = volumes[0] as Volume;
  const device = stableName(machine, disk.name);
  const isReadOnly = machine.readNumber(`${disk.folder}/ro`) === 1;
  const place = shellQuote(`/mnt/disks/${device.replace(/^.*\/(google-)?/, "")}`);
  const mount = ({ name }: Volume, type = "") =>
    `sudo mkdir -p ${place} && sudo mount -o ${mountOptions(type, isReadOnly)} ${shellQuote(stableName(machine, name))} ${place}`;
  const subject = `${device} (${formatBytes(bytes)}) is attached but not mounted`;

  const formatted = volumes.find((volume) => udevProperty(machine, volume, "ID_FS_USAGE") === "filesystem");
  if (formatted) {
    const type = udevProperty(machine, formatted, "ID_FS_TYPE") ?? "";
    return warn(`${subject}, and has a file system, ${type}`, mount(formatted, type));
  }
  const contents = volumes.length > 1 ? "data" : contentsOf(machine, disk, bytes);
  if (contents === "blank") {
    if (isReadOnly)
      return warn(`${subject}, and is both blank and read-only`, "Attach it for writing to one VM, and fill it there.");
    const format = `sudo mkfs.ext4 -m 0 -E lazy_itable_init=0,lazy_journal_init=0,discard ${shellQuote(device)}`;
    return warn(`${subject}, and is blank`, `${format}\n${mount(disk, "ext4")} && sudo chmod a+w ${place}`);
  }
  const fix = [
    `See what is on it: sudo lsblk --fs ${shellQuote(device)}`,
    `If that is a file system: ${mount(volumes.at(-1) as Volume)}`,
  ];
  if (contents === "unreadable")
    fix.push("If it is new, root can tell whether it is blank: sudo chipmux doctor --only storage");
  return warn(`${subject}, and may hold data`, fix.join("\n"));
}

function mountOptions(type: string, isReadOnly: boolean): string {
  if (!isReadOnly) return "discard,defaults";
  // Without noload, ext4 would try to replay its journal on a disk that cannot be written.
  return /^ext[34]$/.test(type) ? "ro,noload" : "ro";
}

function contentsOf(machine: Machine, disk: Volume, bytes: number): "blank" | "data" | "unreadable" {
  if (["ID_FS_TYPE", "ID_PART_TABLE_TYPE"].some((key) => udevProperty(machine, disk, key))) return "data";
  try {
    return hasBlankEdges(machine.path(`/dev/${disk.name}`), bytes) ? "blank" : "data";
  } catch {
    return "unreadable";
  }
}

function hasBlankEdges(path: string, bytes: number): boolean {
  const fd = openSync(path, "r");
  try {
    const edge = Buffer.alloc(Math.min(EDGE_BYTES, bytes));
    const zeros = Buffer.alloc(edge.length);
    return [0, bytes - edge.length].every(
      (position) => readSync(fd, edge, { position }) === edge.length && edge.equals(zeros),
    );
  } finally {
    closeSync(fd);
  }
}
