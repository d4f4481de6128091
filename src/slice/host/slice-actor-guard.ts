import { findLineage, stopLineage } from "../../host/lineage.js";
import { exitProcess } from "../../host/native.js";
import type { ProcessStat } from "../../host/processes.js";
import type { GuardOrder } from "./guard-orders.js";
import { firstToBeTold, giveNotice } from "./notice.js";

// Ends the processes of one rank that is a Ray actor, even if the agent has died. It takes orders from actor-guard.ts,
// and signals from python/chipmux/ray/tree.py.

const [lineage = "", ownGraceMs] = process.argv.slice(2);
const oldestFirst = () => findLineage(lineage).sort((a, b) => a.startTick - b.startTick || a.pid - b.pid);
const told = new Set<number>();
let stopping: Promise<void> | undefined;

function stop(graceMs = Number(ownGraceMs)): void {
  stopping ??= stopLineage(lineage, graceMs).then(() => exitProcess(0));
}

function tell(members: readonly ProcessStat[], signal: NodeJS.Signals): void {
  if (stopping) return;
  const recipients = firstToBeTold(members, signal).filter(({ pid }) => !told.has(pid));
  for (const { pid } of recipients) told.add(pid);
  giveNotice(recipients, signal);
}

process.on("message", (order: GuardOrder) =>
  order.type === "notice" ? tell(oldestFirst(), order.signal) : stop(order.graceMs),
);
process.on("disconnect", () => stop()).on("SIGTERM", () => stop());
// The rank sends this when it gets TERM and the user has no handler. It is the oldest, and asks us to tell the others.
process.on("SIGUSR2", () => tell(oldestFirst().slice(1), "SIGTERM"));
process.send?.("ready", () => {});
if (!process.connected) stop();
