import { overlap, withoutUndefined } from "../common/collections.js";
import { isoTime } from "../common/moment.js";
import type { Machine } from "../host/machine.js";
import { userName } from "../host/users.js";
import { type Claim, readClaims } from "./claims.js";
import { kindOf } from "./discovery.js";
import { idleSince } from "./idleness.js";
import { endOf } from "./record.js";
import type { ClaimInfo, LeaseInfo, QueueList } from "./types.js";

export function readQueue(machine: Machine): QueueList {
  const { leases, tickets } = readClaims(machine);
  const waiting = tickets.map((ticket, index) => ({
    ...describeClaim(ticket),
    position: tickets.slice(0, index).filter((earlier) => standsAhead(earlier, ticket, ticket.uid)).length + 1,
    ...(ticket.stalled ? { stopped: true } : {}),
    ...(ticket.atLimit ? { atLimit: true } : {}),
    chips: ticket.count,
    candidates: ticket.devices,
  }));
  const simulated = machine.simulated || undefined;
  return withoutUndefined({
    schema: 1,
    simulated,
    leases: leases.map((lease) => describeLease(machine, lease)),
    waiting,
    warnings: machine.warnings,
  });
}

/** Whether two requests are in one queue: inside the same lease if any, and for some of the same devices. */
export function competes(a: Pick<Claim, "devices" | "within">, b: Pick<Claim, "devices" | "within">): boolean {
  return a.within.join() === b.within.join() && overlap(a.devices, b.devices);
}

/** Whether an earlier ticket comes before this user's request. One at its user's limit delays only that user. */
export function standsAhead(earlier: Claim, request: Pick<Claim, "devices" | "within">, uid: number): boolean {
  return competes(earlier, request) && (!earlier.atLimit || earlier.uid === uid);
}

export function describeLease(machine: Machine, lease: Claim): LeaseInfo {
  const until = isoTime(endOf(lease));
  const idle = idleSince(machine, lease.lull)?.toISOString();
  return withoutUndefined({ ...describeClaim(lease), devices: lease.devices, until, idleSince: idle });
}

function describeClaim(claim: Claim): ClaimInfo {
  const { id, job, sweep, name, type, devices, uid, pid, command, note, sinceMs, within } = claim;
  return withoutUndefined({
    id,
    job,
    sweep,
    name,
    type,
    kind: kindOf(devices[0] ?? ""),
    user: userName(uid),
    pid,
    command,
    note,
    since: new Date(sinceMs).toISOString(),
    within: within.length > 0 ? within : undefined,
  });
}
