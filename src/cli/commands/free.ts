import { createInterface } from "node:readline";
import { parseDuration } from "../../common/duration.js";
import { usageError } from "../../common/errors.js";
import { plural } from "../../common/text.js";
import { Machine } from "../../host/machine.js";
import { DEFAULT_GRACE_MS } from "../../host/signals.js";
import { isTerminal } from "../../host/terminal.js";
import { idsOf } from "../../inventory/discovery.js";
import { carryOut, checkPlan, type FreePlan, planFree } from "../../lease/free.js";
import { defineCommand, JSON_FLAG } from "../command.js";
import { JOB_FLAGS } from "../lease-flags.js";
import { print, printJson, STDERR, say, warn, write } from "../output.js";
import { formatAge, formatCommand, formatPid, printSimulated } from "../render.js";
import { printTable } from "../table.js";

export const command = defineCommand({
  usage: "DEVICE... [OPTIONS]",
  details: "It lists what it will stop, asks, sends TERM and then KILL, and confirms that the devices are closed.",
  flags: {
    "dry-run": { help: "only list what would be stopped" },
    yes: { short: "y", help: "do not ask" },
    grace: JOB_FLAGS.grace,
    ...JSON_FLAG,
  },
  mostOperands: Number.POSITIVE_INFINITY,
  async run({ "dry-run": dryRun = false, yes, grace = DEFAULT_GRACE_MS, json }, typedIds) {
    if (typedIds.length === 0) throw usageError("free needs the devices to free", "For example: chipmux free tpu:0");
    const graceMs = parseDuration(grace, "--grace");
    const machine = new Machine(process.env, warn);
    const plan = await planFree(machine, typedIds);
    const devices = idsOf(plan.devices);
    const summary = {
      schema: 1,
      dryRun,
      devices,
      holdersComplete: plan.blindSpots.length === 0,
      targets: plan.targets,
    };
    if (!json) showPlan(machine, plan);
    if (dryRun) {
      if (json) printJson({ ...summary, staleLocks: plan.staleLocks.map(({ path }) => path) });
      else if (plan.targets.length === 0) print("Nothing would be stopped.");
      return 0;
    }

    checkPlan(machine, plan);
    if (plan.targets.length > 0 && !yes && !(await confirm(plan, json))) {
      say("nothing was stopped");
      return 1;
    }
    const result = await carryOut(machine, plan, graceMs);
    if (json) printJson({ ...summary, ...result });
    else {
      for (const { pid, signal } of result.stopped) print(`Stopped pid ${pid} with ${signal}.`);
      for (const path of result.removedLocks) print(`Removed ${path}.`);
      print(`No ${summary.holdersComplete ? "" : "visible "}process has ${devices.join(", ")} open.`);
    }
    return 0;
  },
});

function showPlan(machine: Machine, { targets, leases, staleLocks, blindSpots }: FreePlan): void {
  printSimulated(machine);
  if (targets.length > 0) {
    print("To be stopped:");
    printTable(targets, [
      { title: "DEVICE", cell: ({ devices }) => devices.join(",") },
      { title: "PID", cell: formatPid },
      { title: "USER", cell: ({ user }) => user },
      { title: "AGE", cell: formatAge },
      { title: "COMMAND", cell: formatCommand },
    ]);
  }
  for (const { name, path } of staleLocks) print(`To be removed: ${name}'s stale lock, ${path}`);
  for (const { id, user, devices } of leases) {
    say(`${user} has a lease on ${devices.join(",")}; \`chipmux cancel ${id}\` would end it`);
  }
  if (blindSpots.length > 0) say(`partial view: ${blindSpots.join("; ")}`, "dim");
}

async function confirm({ targets }: FreePlan, json: boolean | undefined): Promise<boolean> {
  const processes = plural(targets.length, "process", "processes");
  if (json || !isTerminal(0))
    throw usageError(`there is nobody to ask before stopping ${processes}`, "Add --yes, or --dry-run.");
  write(STDERR, `Stop ${processes}? [y/N] `);
  for await (const answer of createInterface({ input: process.stdin })) return /^\s*y(es)?\s*$/i.test(answer);
  return false;
}
