import type { ProcessStat } from "../../host/processes.js";
import { signalProcess } from "../../host/signals.js";
import { handles, isShell, linkOf } from "../../host/stopping.js";

/**
 * Those of a rank's processes that are told of a preemption at once. A program that handles the signal is taken to be
 * saving its work, so two sorts that it needs are left out: its descendants, such as a data loader's workers, and the
 * readers of its output, such as `tee`. They get TERM when it has ended, or when the rank is stopped.
 * @param members Parents first.
 */
export function firstToBeTold(members: readonly ProcessStat[], signal: NodeJS.Signals): ProcessStat[] {
  const savers = new Set<number>();
  const helpers = new Set<number>();
  for (const member of members) {
    if (savers.has(member.parentPid) || helpers.has(member.parentPid)) helpers.add(member.pid);
    else if (handles(member, signal) && !isShell(member)) savers.add(member.pid);
  }
  const carriesOutput = (member: ProcessStat) =>
    savers.size > 0 && !handles(member, signal) && !isShell(member) && linkOf(member, "fd/0").startsWith("pipe:");
  return members.filter((member) => !helpers.has(member.pid) && !carriesOutput(member));
}

/** @returns Those that handle the signal. */
export function giveNotice(recipients: readonly ProcessStat[], signal: NodeJS.Signals): ProcessStat[] {
  const handlers = recipients.filter((recipient) => handles(recipient, signal));
  for (const recipient of recipients) {
    signalProcess(recipient, signal);
    // A suspended process acts on nothing until it is continued.
    signalProcess(recipient, "SIGCONT");
  }
  return handlers;
}
