import { parseDuration } from "../../common/duration.js";
import { ChipmuxError, usageError } from "../../common/errors.js";
import { usersNamed } from "../../history/query.js";
import type { StoredJob } from "../../history/stored-job.js";
import { Machine } from "../../host/machine.js";
import { ownUid } from "../../host/users.js";
import { cancelTargets, isStoppable } from "../../job/cancel-jobs.js";
import { findActive, findTargets, type Target } from "../../job/find.js";
import { defineCommand, JSON_FLAG } from "../command.js";
import { print, printJson, say, warn } from "../output.js";

const SLOW_MS = 3000;

export const command = defineCommand({
  usage: "ID...|--all [OPTIONS]",
  details: "Only a job's owner or root can cancel it. The command returns once the job's last process has gone.",
  flags: {
    all: { short: "a", help: "all your jobs and sweeps, but not your holds" },
    user: { value: "USER", short: "u", help: "with --all, cancel this user's jobs instead of yours (needs root)" },
    grace: { value: "TIME", help: "how long it gets between TERM and KILL (default: its own --grace)" },
    ...JSON_FLAG,
  },
  mostOperands: Number.POSITIVE_INFINITY,
  offers: "live jobs and leases",
  async run({ all, user, grace, json }, operands) {
    const graceMs = grace === undefined ? undefined : parseDuration(grace, "--grace");
    if (all ? operands.length > 0 : user !== undefined)
      throw usageError("give either ids or --all, and --user only with --all", "For example: chipmux cancel --all");
    const machine = new Machine(process.env, warn);
    const targets = all ? findActive(machine, usersNamed(user ?? String(ownUid()))) : findNamed(machine, operands);
    const slow = setTimeout(say, SLOW_MS, "waiting for processes that have had TERM; `--grace 0` would kill them now");
    await cancelTargets(machine, targets, { graceMs, stopRemote }).finally(() => clearTimeout(slow));
    if (json) printJson({ schema: 1, cancelled: targets.map(({ id }) => id) });
    else if (targets.length === 0) print("No job is running or waiting.");
    else
      for (const { id, job, claim } of targets) print(`Cancelled ${id}: ${claim?.command ?? job?.info.command ?? ""}`);
    return 0;
  },
});

function findNamed(machine: Machine, typed: string[]): Target[] {
  const targets = findTargets(machine, typed);
  if (targets.length === 0) throw usageError("cancel needs a job's id, or --all", "`chipmux jobs` shows the ids.");
  const ended = targets.filter((target) => !isStoppable(machine, target));
  const message = `${ended.map(({ id }) => id).join(", ")} ${ended.length > 1 ? "have" : "has"} ended already`;
  if (ended.length === targets.length) throw new ChipmuxError("NO_SUCH_LEASE", message, "See `chipmux jobs`.");
  if (ended.length > 0) warn(message);
  return targets.filter((target) => !ended.includes(target));
}

async function stopRemote({ uid, info, submission, environment }: StoredJob): Promise<void> {
  const [{ RayClient }, { stopRun }] = await Promise.all([
    import("../../slice/ray/client.js"),
    import("../../slice/runs.js"),
  ]);
  // The cluster is the one that the run was sent to, whatever this shell would choose.
  const settings = (uid === ownUid() ? environment() : undefined) ?? process.env;
  await stopRun(
    await RayClient.connect({ address: submission?.options?.address as string | undefined, settings }),
    info.id,
  );
}
