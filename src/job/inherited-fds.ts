import { readdirSync, readlinkSync } from "node:fs";
import { orUndefined } from "../common/errors.js";

/**
 * The descriptors above 2 that we were started with, as by `3<file`. Node marks them close-on-exec, so they must be
 * handed on by name. Call this before opening anything. Node's own are event objects, and pipes with both ends here.
 */
export function inheritedFds(): number[] {
  const targets = new Map(
    readdirSync("/proc/self/fd").map((fd) => [Number(fd), orUndefined(() => readlinkSync(`/proc/self/fd/${fd}`))]),
  );
  const extra = [...targets].filter(([fd]) => fd > 2);
  const isStandardStream = (target: string) => [0, 1, 2].some((fd) => targets.get(fd) === target);
  const isNodesPipe = (target: string) =>
    target.startsWith("pipe:") && !isStandardStream(target) && extra.filter(([, other]) => other === target).length > 1;
  return extra.flatMap(([fd, target]) =>
    !target || target.startsWith("anon_inode:") || isNodesPipe(target) ? [] : fd,
  );
}
