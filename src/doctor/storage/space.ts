import { lstatSync, statfsSync, statSync } from "node:fs";
import { orUndefined } from "../../common/errors.js";
import { formatBytes, shellQuote } from "../../common/text.js";
import type { Machine } from "../../host/machine.js";
import { type Finding, fail, pass, warn } from "../../vendors/checkup.js";
import { combine } from "../combine.js";
import { isDataMount, isRemote, mountOf } from "./mounts.js";
import { type Storage, workingFolders } from "./storage.js";

const GIB = 2 ** 30;
/** A disk is low when both its share and its amount are, so that neither a huge nor a tiny one raises an alarm. */
const LOW = { share: 0.1, bytes: 10 * GIB };
const FULL = { share: 0.01, bytes: GIB };
const LOGS = "/var/log";
const MOST_LOGS = 3;

export function judgeSpace(storage: Storage): Finding | undefined {
  const { machine, mounts } = storage;
  const paths = ["/", ...workingFolders(storage), ...mounts.filter(isDataMount).map(({ path }) => path)];
  const disks = new Map<number, string>();
  for (const path of paths) {
    const mount = mountOf(mounts, path);
    if (mount && (isRemote(mount) || mount.isReadOnly)) continue;
    const device = orUndefined(() => statSync(machine.path(path)).dev);
    if (device !== undefined && !disks.has(device)) disks.set(device, path);
  }
  const problems = [...disks.values()].flatMap((path) => judgeDisk(machine, path) ?? []);
  return combine(problems, pass(`There is room on ${[...disks.values()].join(", ")}`));
}

function judgeDisk(machine: Machine, path: string): Finding | undefined {
  const { bsize, blocks, bavail, files, ffree } = statfsSync(machine.path(path));
  const [free, total] = [bavail * bsize, blocks * bsize];
  const isBelow = ({ share, bytes }: typeof LOW) => free < total * share && free < bytes;
  const name = path === "/" ? "The boot disk" : `The disk under ${path}`;
  if (ffree < files * FULL.share)
    return fail(
      `${name} has only ${ffree} of its ${files} inodes left`,
      `sudo du -x --inodes -d 3 ${shellQuote(path)} | sort -n | tail`,
    );
  if (!isBelow(LOW)) return undefined;

  const logs = path === "/" ? largeLogs(machine, total) : [];
  const summary = `${name} has only ${formatBytes(free)} of ${formatBytes(total)} left${logs.length > 0 ? `; the largest logs are ${logs.join(", ")}` : ""}`;
  const fix = [
    ...(logs.length > 0
      ? ["Rotate them by size: add `maxsize 1G` to /etc/logrotate.d/rsyslog, and run logrotate every hour."]
      : []),
    `See what fills it: sudo du -xh -d 3 ${shellQuote(path)} | sort -h | tail`,
    "For the commands that add a disk to a TPU: chipmux doctor --only storage",
  ];
  return (isBelow(FULL) ? fail : warn)(summary, fix.join("\n"));
}

function largeLogs(machine: Machine, diskBytes: number): string[] {
  const sizeOf = (path: string) => (orUndefined(() => lstatSync(machine.path(path)).blocks) ?? 0) * 512;
  return machine
    .list(LOGS)
    .map((name) => ({ path: `${LOGS}/${name}`, bytes: sizeOf(`${LOGS}/${name}`) }))
    .filter(({ bytes }) => bytes > diskBytes / 50)
    .sort((a, b) => b.bytes - a.bytes)
    .slice(0, MOST_LOGS)
    .map(({ path, bytes }) => `${path} (${formatBytes(bytes)})`);
}
