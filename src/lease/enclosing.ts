import { ChipmuxError } from "../common/errors.js";
import type { Machine } from "../host/machine.js";
import { mayActFor, userName } from "../host/users.js";
import { type Claim, readLeases } from "../inventory/claims.js";
import { type FoundDevice, idsOf } from "../inventory/discovery.js";
import { leaseVariable } from "./attach.js";
import { devicesOfLease } from "./device-locks.js";

/** The lease that this process runs under. */
export interface EnclosingLease {
  id: string;
  devices: string[];
  /** Absent if it could not be written, or has just been deleted. */
  record?: Claim;
}

/**
 * A variable left by a lease that has since ended, such as a hold's in a shell, names none.
 * @param all Every device of that kind.
 */
export function findEnclosingLease(machine: Machine, kind: string, all: FoundDevice[]): EnclosingLease | undefined {
  const id = machine.env[leaseVariable(kind)];
  if (!id) return undefined;
  const devices = idsOf(devicesOfLease(machine, all, id));
  const record = readLeases(machine).find((lease) => lease.id === id);
  if (devices.length > 0) return { id, devices, record };
  // An orphaned lease has no locks left, yet its processes must not reach beyond it.
  return record && { id, devices: record.devices, record };
}

export function checkMaySubdivide({ id, record }: EnclosingLease, kind: string): void {
  if (!record || mayActFor(record.uid)) return;
  const message = `the enclosing lease, ${id}, belongs to ${userName(record.uid)}`;
  throw new ChipmuxError("PERMISSION_DENIED", message, `Unset ${leaseVariable(kind)} to lease devices of your own.`);
}
