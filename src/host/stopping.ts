import { readlinkSync } from "node:fs";
import { orUndefined } from "../common/errors.js";
import { liveProcesses, type ProcessStat } from "./processes.js";
import { askToStop, maskIncludes, signalProcess } from "./signals.js";

/** What PyTorch calls the workers of a data loader. Their parent fails as soon as one of them dies. */
const DATA_LOADER = "pt_data_worker";

/**
 * Sends TERM to each of a tree's processes, but for those whose death would fail a program that is saving: its data
 * loaders, and what it prints through, such as `tee`. Those end by themselves when it has gone.
 */
export function askAllToStop(members: readonly ProcessStat[]): void {
  const savers = members.filter((member) => handles(member, "SIGTERM"));
  const saverPids = new Set(savers.map(({ pid }) => pid));
  const carriers = findOutputCarriers(savers, members);
  for (const member of members) {
    const isNeeded = carriers.has(member) || (member.name === DATA_LOADER && saverPids.has(member.parentPid));
    if (isNeeded) signalProcess(member, "SIGCONT");
    else askToStop(member);
  }
}

/** The members further down the pipelines that `writers` print to. */
function findOutputCarriers(writers: readonly ProcessStat[], members: readonly ProcessStat[]): Set<ProcessStat> {
  const inputs = new Map(members.map((member) => [member, linkOf(member, "fd/0")]));
  // A set visits what is added while it is iterated.
  const found = new Set(writers);
  for (const writer of found) {
    const outputs = ["fd/1", "fd/2"].map((fd) => linkOf(writer, fd)).filter((link) => link.startsWith("pipe:"));
    for (const [member, input] of inputs) if (outputs.includes(input)) found.add(member);
  }
  for (const writer of writers) found.delete(writer);
  return found;
}

export function handles({ pid }: ProcessStat, signal: NodeJS.Signals): boolean {
  return maskIncludes(liveProcesses.statusField(pid, "SigCgt"), signal);
}

/** Where a link in a process's folder leads. Empty if it cannot be read. */
export function linkOf({ pid }: ProcessStat, name: string): string {
  return orUndefined(() => readlinkSync(`/proc/${pid}/${name}`)) ?? "";
}
