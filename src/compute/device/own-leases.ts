import type { Machine } from "../../host/machine.js";
import { ownProcessId } from "../../host/processes.js";
import { type Claim, readLeases } from "../../inventory/claims.js";

/** The note on a lease that was taken by opening a device, rather than asked for. */
export const OPENING_NOTE = "opened as an Accelerator";

/** The leases that this very process has taken. */
export function ownLeases(machine: Machine): Claim[] {
  const { pid, startTick } = ownProcessId();
  return readLeases(machine).filter((lease) => lease.pid === pid && lease.startTick === startTick);
}
