import { unlinkSync } from "node:fs";
import { becomesTrue } from "../common/async.js";
import { ChipmuxError, errnoOf, usageError } from "../common/errors.js";
import { shellQuote } from "../common/text.js";
import type { Machine } from "../host/machine.js";
import { liveProcesses, type ProcessId } from "../host/processes.js";
import { askToStop, signalProcess } from "../host/signals.js";
import { readLeases } from "../inventory/claims.js";
import { discover, type FoundDevice, idsOf, kindOf, parseDeviceIds, pickDevices } from "../inventory/discovery.js";
import { describeHolder, findHolders } from "../inventory/holders.js";
import { describeLease } from "../inventory/queue.js";
import { readRuntimeLock } from "../inventory/runtime-lock.js";
import type { Holder, LeaseInfo, RuntimeLock } from "../inventory/types.js";

const AFTER_KILL_MS = 5000;

interface HolderToStop extends Holder {
  /** Which of the named devices it is on. */
  devices: string[];
}

/** What `free` would do. Only the processes in it are ever signalled, however long the user takes to agree. */
export interface FreePlan {
  devices: FoundDevice[];
  /** Every device of the same kinds. */
  all: FoundDevice[];
  targets: HolderToStop[];
  processes: ProcessId[];
  leases: LeaseInfo[];
  staleLocks: RuntimeLock[];
  blindSpots: string[];
}

export interface FreeResult {
  stopped: (HolderToStop & { signal: "SIGTERM" | "SIGKILL" })[];
  removedLocks: string[];
}

export async function planFree(machine: Machine, typedIds: readonly string[]): Promise<FreePlan> {
  const ids = parseDeviceIds(typedIds);
  const all = await discover(machine, ids.map(kindOf));
  return survey(machine, pickDevices(all, ids), all);
}

async function survey(machine: Machine, devices: FoundDevice[], all: FoundDevice[]): Promise<FreePlan> {
  const leases = readLeases(machine);
  const { byDevice, blindSpots } = await findHolders(machine, all, leases);
  const targets = new Map<number, HolderToStop>();
  const processes = new Map<number, ProcessId>();
  for (const id of idsOf(devices)) {
    for (const holder of byDevice.get(id) ?? []) {
      if (holder.pid === process.pid) continue;
      const target = targets.get(holder.pid) ?? { ...describeHolder(machine, holder), devices: [] };
      targets.set(holder.pid, { ...target, devices: [...target.devices, id] });
      if (holder.process) processes.set(holder.pid, holder.process);
    }
  }
  const locks = [...new Set(devices.map(({ vendor }) => vendor))].flatMap(
    (vendor) => readRuntimeLock(machine, vendor) ?? [],
  );
  return {
    devices,
    all,
    targets: [...targets.values()],
    processes: [...processes.values()],
    leases: leases
      .filter((lease) => devices.some(({ id }) => lease.devices.includes(id)))
      .map((lease) => describeLease(machine, lease)),
    staleLocks: locks.filter(({ state }) => state === "stale"),
    blindSpots,
  };
}

/** Refuses, before anything is stopped, a plan that could only be half carried out. */
export function checkPlan(machine: Machine, { devices, targets, processes }: FreePlan): void {
  if (!machine.processes.live && targets.length > 0) {
    throw usageError("these processes are part of a capture, so they cannot be stopped", "Use --dry-run.");
  }
  const foreign = processes.find((target) => signalProcess(target, 0) === "denied");
  if (!foreign) return;
  const user = targets.find(({ pid }) => pid === foreign.pid)?.user;
  const fix = `Ask ${user} to stop it, or run: sudo chipmux free ${idsOf(devices).join(" ")}`;
  throw new ChipmuxError("PERMISSION_DENIED", `pid ${foreign.pid} belongs to ${user}`, fix);
}

/** Stops the plan's processes, confirms that the devices are closed, and clears a stale lock. */
export async function carryOut(machine: Machine, plan: FreePlan, graceMs: number): Promise<FreeResult> {
  const running = () => plan.processes.filter((target) => liveProcesses.isRunning(target));
  for (const target of plan.processes) askToStop(target);
  await becomesTrue(() => running().length === 0, graceMs);
  const stubborn = running();
  for (const target of stubborn) signalProcess(target, "SIGKILL");
  await becomesTrue(() => running().length === 0, AFTER_KILL_MS);

  const after = await survey(machine, plan.devices, plan.all);
  const [survivor] = after.targets;
  if (survivor) {
    const message = `${survivor.devices.join(",")} is still open in pid ${survivor.pid} (${survivor.user}: ${survivor.command})`;
    const fix = plan.targets.some(({ pid }) => pid === survivor.pid)
      ? "It is stuck in the driver or outside this container; look again from the host."
      : "It began after the list was made, so it was left alone. Run `chipmux free` again to stop it.";
    throw new ChipmuxError("STILL_IN_USE", message, fix);
  }
  const signalFor = ({ pid }: HolderToStop) => (stubborn.some((one) => one.pid === pid) ? "SIGKILL" : "SIGTERM");
  return {
    stopped: plan.targets.map((target) => ({ ...target, signal: signalFor(target) })),
    removedLocks: after.staleLocks.filter((lock) => removeLock(machine, lock)).map(({ path }) => path),
  };
}

function removeLock(machine: Machine, { name, path, owner, blocksOthers }: RuntimeLock): boolean {
  try {
    unlinkSync(machine.path(path));
    return true;
  } catch (error) {
    // A file that everyone can write is in nobody's way.
    if (errnoOf(error) === "ENOENT" || !blocksOthers) return false;
    const message = `${name}'s stale lock belongs to ${owner}, and cannot be removed`;
    throw new ChipmuxError("PERMISSION_DENIED", message, `Run: sudo rm ${shellQuote(machine.path(path))}`, {
      cause: error,
    });
  }
}
