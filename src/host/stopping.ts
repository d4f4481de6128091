import { readlinkSync } from "node:fs";
import { basename } from "node:path";
import { pollWithBackoff } from "../common/async.js";
import { orUndefined } from "../common/errors.js";
import { liveProcesses, type ProcessStat } from "./processes.js";
import { askToStop, maskIncludes, signalProcess } from "./signals.js";

const SHELL = /^((ba|da|z|k|a)?sh|busybox)$/;
/** What PyTorch calls the workers of a data loader. They handle TERM, but only to die of it and fail their parent. */
const DATA_LOADER = "pt_data_worker";
/** How long a launcher gets to pass its TERM on. */
const FORWARDING_MS = 200;
const WATCH_SAVER = { firstMs: 50, growth: 1, slowestMs: 50, inBackground: true };

/**
 * Sends TERM to each of a tree's processes in a way that lets a *saver*, which is one that handles it, save its work.
 * @param members Parents first.
 */
export function askAllToStop(members: readonly ProcessStat[]): void {
  const savers = members.filter((member) => member.name !== DATA_LOADER && handles(member, "SIGTERM"));
  const carriers = findOutputCarriers(savers, members);
  /** By pid, the savers that a member is below, from the outermost. */
  const above = new Map<number, ProcessStat[]>();
  for (const member of members) {
    const parent = savers.filter(({ pid }) => pid === member.parentPid);
    const saversAbove = [...(above.get(member.parentPid) ?? []), ...parent];
    above.set(member.pid, saversAbove);
    const nearest = saversAbove.at(-1);
    if (savers.includes(member)) askOnce(member, saversAbove.length * FORWARDING_MS);
    else if (carriers.has(member)) signalProcess(member, "SIGCONT");
    else if (nearest && isPartOf(nearest, member)) askAfter(nearest, member);
    else askToStop(member);
  }
}

/**
 * A launcher above it may pass its own TERM on, and a second one would cut the save short. Signals that reach a stopped
 * process merge, so it stays stopped until the launcher has had its chance.
 */
function askOnce(saver: ProcessStat, afterMs: number): void {
  if (afterMs === 0) askToStop(saver);
  else if (signalProcess(saver, "SIGSTOP") === "sent") setTimeout(askToStop, afterMs, saver);
}

/** A part of the saver's own program, such as a manager, a pool's worker or a data loader, which the save may need. */
function isPartOf(saver: ProcessStat, member: ProcessStat): boolean {
  const [own, savers] = [member, saver].map(({ pid }) => liveProcesses.read(`${pid}/cmdline`) ?? "");
  return !isShell(saver) && (own === savers || /from multiprocessing\./.test(own ?? ""));
}

function askAfter(saver: ProcessStat, part: ProcessStat): void {
  signalProcess(part, "SIGCONT");
  pollWithBackoff(WATCH_SAVER, async () => {
    if (orUndefined(() => liveProcesses.isRunning(saver))) return true;
    askToStop(part);
    return false;
  });
}

/**
 * What the savers print through, such as `tee`, which ends when they do. A shell's loop would start new work instead.
 */
function findOutputCarriers(savers: readonly ProcessStat[], members: readonly ProcessStat[]): Set<ProcessStat> {
  const filters = members.filter(
    (member) => !isShell(member) && !members.some(({ parentPid }) => parentPid === member.pid),
  );
  const inputs = new Map(filters.map((filter) => [filter, linkOf(filter, "fd/0")]));
  // A set visits what is added while it is iterated.
  const writers = new Set(savers);
  for (const writer of writers) {
    const outputs = ["fd/1", "fd/2"].map((fd) => linkOf(writer, fd)).filter((link) => link.startsWith("pipe:"));
    for (const [filter, input] of inputs) if (outputs.includes(input)) writers.add(filter);
  }
  return writers;
}

export function handles({ pid }: ProcessStat, signal: NodeJS.Signals): boolean {
  return maskIncludes(liveProcesses.statusField(pid, "SigCgt"), signal);
}

export function isShell(member: ProcessStat): boolean {
  return SHELL.test(basename(linkOf(member, "exe")));
}

/** Where a link in a process's folder leads. Empty if it cannot be read. */
export function linkOf({ pid }: ProcessStat, name: string): string {
  return orUndefined(() => readlinkSync(`/proc/${pid}/${name}`)) ?? "";
}
