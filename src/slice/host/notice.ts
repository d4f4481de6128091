import { readlinkSync } from "node:fs";
import { basename } from "node:path";
import { orUndefined } from "../../common/errors.js";
import { liveProcesses, type ProcessStat } from "../../host/processes.js";
import { maskIncludes, signalProcess } from "../../host/signals.js";
import type { ProcessTree } from "../../job/process-tree.js";

const SHELL = /^((ba|da|z|k|a)?sh|busybox)$/;

/**
 * Tells a rank of a preemption, although a script may stand between its first process and the program that can save.
 * Shells get the signal so that they go no further. What a program that handles it has started is its own to tell:
 * a data loader's workers would die of it, and fail the save.
 * @returns The processes that handle the signal.
 */
export function giveNotice(tree: ProcessTree, signal: NodeJS.Signals): ProcessStat[] {
  const lookedAfter = new Set<number>();
  const recipients = tree.members().flatMap((member) => {
    const { pid, parentPid } = member;
    const handles = maskIncludes(liveProcesses.statusField(pid, "SigCgt"), signal);
    const isShell = SHELL.test(basename(orUndefined(() => readlinkSync(`/proc/${pid}/exe`)) ?? ""));
    if (lookedAfter.has(parentPid) || (handles && !isShell)) lookedAfter.add(pid);
    return !lookedAfter.has(parentPid) && (handles || isShell || pid === tree.leaderPid) ? { member, handles } : [];
  });
  for (const { member } of recipients) signalProcess(member, signal);
  return recipients.filter(({ handles }) => handles).map(({ member }) => member);
}
