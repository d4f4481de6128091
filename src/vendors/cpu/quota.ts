import { range } from "../../common/collections.js";
import { parseMountInfo } from "../../common/mount-info.js";
import type { Host } from "../../host/host.js";

// A container's `--cpus` and systemd's `CPUQuota` limit a cgroup's CPU time and leave its affinity alone. Threads beyond
// the quota spend it early in each period, and then all of them are stopped until the next. See cgroups(7).

type Version = 1 | 2;

interface Hierarchy {
  version: Version;
  /** The cgroup at the top of the mount. In a container without a cgroup namespace, that is the container's own. */
  topCgroup: string;
  mountPoint: string;
}

/** How many CPUs' worth of time this process's cgroups allow, rounded up. Infinity if there is no quota. */
export function cpuQuota(host: Pick<Host, "read">): number {
  const own = ownCgroups(host.read("/proc/self/cgroup") ?? "");
  const quotas = mountedHierarchies(host.read("/proc/self/mountinfo") ?? "").flatMap((hierarchy) =>
    foldersDownTo(own.get(hierarchy.version), hierarchy).map((folder) => quotaIn(host, folder, hierarchy.version)),
  );
  return Math.ceil(Math.min(...quotas));
}

/** A line is `ID:CONTROLLERS:PATH`, with no controllers for version 2. The path may have colons of its own. */
function ownCgroups(text: string): Map<Version, string> {
  const own = new Map<Version, string>();
  for (const [, controllers = "", path = ""] of text.matchAll(/^\d+:([^:\n]*):(.*)$/gm)) {
    if (controllers === "") own.set(2, path);
    else if (controllers.split(",").includes("cpu")) own.set(1, path);
  }
  return own;
}

function mountedHierarchies(mountInfo: string): Hierarchy[] {
  return parseMountInfo(mountInfo).flatMap(({ type, options, root, path }) => {
    const version = type === "cgroup2" ? 2 : type === "cgroup" && options.includes("cpu") ? 1 : undefined;
    return version ? { version, topCgroup: root, mountPoint: path } : [];
  });
}

/** The folders of a cgroup and of the ancestors that a mount shows, or none if the cgroup lies outside the mount. */
function foldersDownTo(cgroup: string | undefined, { topCgroup, mountPoint }: Hierarchy): string[] {
  if (cgroup === undefined) return [];
  const namesIn = (path: string) => path.split("/").filter(Boolean);
  const [top, own] = [namesIn(topCgroup), namesIn(cgroup)];
  const below = own.slice(top.length);
  // The kernel writes a cgroup outside our namespace with `..`.
  if (top.some((name, depth) => name !== own[depth]) || below.includes("..")) return [];
  return range(below.length + 1).map((depth) => [mountPoint, ...below.slice(0, depth)].join("/"));
}

function quotaIn(host: Pick<Host, "read">, folder: string, version: Version): number {
  const [quota, period] =
    version === 2
      ? (host.read(`${folder}/cpu.max`)?.split(" ") ?? [])
      : [host.read(`${folder}/cpu.cfs_quota_us`), host.read(`${folder}/cpu.cfs_period_us`)];
  const cpus = Number(quota) / Number(period);
  // No limit is written `max` in version 2, and -1 in version 1.
  return cpus > 0 ? cpus : Number.POSITIVE_INFINITY;
}
