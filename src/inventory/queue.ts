import { withoutUndefined } from "../common/collections.js";
import type { Machine } from "../host/machine.js";
import { userName } from "../host/users.js";
import { type Claim, readClaims } from "./claims.js";
import { kindOf } from "./discovery.js";
import { idleSince } from "./idleness.js";
import type { ClaimInfo, LeaseInfo, QueueList } from "./types.js";

export function readQueue(machine: Machine): QueueList {
  const { leases, tickets } = readClaims(machine);
  const waiting = tickets.map((ticket, index) => ({
    ...describeClaim(ticket),
    position: tickets.slice(0, index).filter((earlier) => competes(earlier, ticket)).length + 1,
    ...(ticket.stalled ? { stopped: true } : {}),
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

/** Whether two requests stand in one line: in the same scope, and for some of the same devices. */
export function competes(a: Pick<Claim, "devices" | "within">, b: Pick<Claim, "devices" | "within">): boolean {
  return a.within.join() === b.within.join() && a.devices.some((id) => b.devices.includes(id));
}

export function describeLease(machine: Machine, lease: Claim): LeaseInfo {
  const until = lease.untilMs === undefined ? undefined : new Date(lease.untilMs).toISOString();
  const idle = idleSince(machine, lease.lull)?.toISOString();
  return withoutUndefined({ ...describeClaim(lease), devices: lease.devices, until, idleSince: idle });
}

function describeClaim({ id, type, devices, uid, pid, command, note, sinceMs, within }: Claim): ClaimInfo {
  return withoutUndefined({
    id,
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
