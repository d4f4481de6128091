import { ChipmuxError, usageError } from "../common/errors.js";
import type { Machine } from "../host/machine.js";
import { ownUid } from "../host/users.js";
import type { Claim } from "../inventory/claims.js";
import { endOf } from "../inventory/record.js";
import { amendRecord } from "./claim-file.js";
import { allowanceOf, checkTimeIsAllowed, parsePolicy, readPolicyFile } from "./policy.js";

/**
 * Gives a hold or a job more time. Its keeper looks at the record again when the old time is up.
 * @returns The new end.
 */
export function extendLease(machine: Machine, lease: Claim, moreMs: number): number {
  const id = lease.job ?? lease.id;
  const endMs = endOf(lease);
  if (endMs === undefined) throw usageError(`${id} has no time limit`, "It runs until it ends by itself.");
  if (endMs <= Date.now() || lease.cancelled)
    throw new ChipmuxError("LEASE_ENDED", `${id} is already being stopped`, "Start it again, with more time.");
  if (ownUid() !== 0) {
    const allowance = allowanceOf(parsePolicy(readPolicyFile(machine)), lease.uid);
    checkTimeIsAllowed(allowance, endMs + moreMs - lease.sinceMs, "a total");
  }
  if (!amendRecord(lease.path, { extendedMs: (lease.extendedMs ?? 0) + moreMs }))
    throw new ChipmuxError("LEASE_ENDED", `the record of ${id} cannot be changed`, "See `chipmux queue`.");
  return endMs + moreMs;
}
