import { readdirSync, readlinkSync } from "node:fs";
import { orUndefined } from "../common/errors.js";
import { liveProcesses } from "../host/processes.js";

/**
 * The descriptors above 2 that we were started with, as by `3<file`. Node marks them close-on-exec, so they must be
 * handed on by name. Call this before opening anything. Node's own are event objects, and pipes with both ends here.
 * Make's jobserver has both ends here too, but so has our parent.
 */
export function inheritedFds(): number[] {
  const targets = ownTargets();
  const extra = [...targets].filter(([fd]) => fd > 2);
  const isStandardStream = (target: string) => [0, 1, 2].some((fd) => targets.get(fd) === target);
  const hasBothEnds = (target: string) =>
    target.startsWith("pipe:") && !isStandardStream(target) && extra.filter(([, other]) => other === target).length > 1;
  const pairs = new Set(extra.flatMap(([, target]) => (hasBothEnds(target) ? target : [])));
  const parents = liveProcesses.openFiles(pairs, [process.ppid]).openers;
  const isNodesOwn = (target: string) =>
    target.startsWith("anon_inode:") || (pairs.has(target) && !parents.has(target));
  return extra.flatMap(([fd, target]) => (isNodesOwn(target) ? [] : fd));
}

function ownTargets(): Map<number, string> {
  const links = readdirSync("/proc/self/fd").map(
    (fd) => [Number(fd), orUndefined(() => readlinkSync(`/proc/self/fd/${fd}`))] as const,
  );
  return new Map(links.flatMap(([fd, target]) => (target ? [[fd, target]] : [])));
}
