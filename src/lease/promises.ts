import { ownUid } from "../host/users.js";
import type { Claim, Claims } from "../inventory/claims.js";
import { standsAhead } from "../inventory/queue.js";
import type { ClaimRecord } from "../inventory/record.js";

/** The tickets that came earlier and want some of the same devices, in order. */
export function ticketsAhead({ tickets }: Claims, ours: ClaimRecord): Claim[] {
  return tickets.filter((ticket) => ticket.order < ours.order && standsAhead(ticket, ours, ownUid()));
}

/** The holds that this user's jobs may draw on from any shell. */
export function ownHolds({ leases }: Claims): Claim[] {
  return leases.filter(({ type, uid, within }) => type === "hold" && uid === ownUid() && within.length === 0);
}

/**
 * Each device that an earlier ticket has a right to, with the nearest such ticket.
 * @param held The devices that we would take out of this user's holds.
 */
export function promisedDevices(claims: Claims, ours: ClaimRecord, held: ReadonlySet<string>): Map<string, Claim> {
  const promised = new Map<string, Claim>();
  let strangerAhead = false;
  for (const ticket of ticketsAhead(claims, ours).filter(({ stalled }) => !stalled)) {
    // A ticket that waits for a hold to end must not keep the hold's owner from using it. So a held device is promised
    // only to the owner's own jobs, and only to those that fit in the holds or have no other user's ticket ahead.
    const canUseHolds = ticket.uid === ownUid() && ticket.type !== "hold";
    const fitsInHolds = ticket.devices.filter((id) => held.has(id)).length >= ticket.count;
    const reachesHeld = canUseHolds && (fitsInHolds || !strangerAhead);
    strangerAhead ||= !canUseHolds;
    for (const id of ticket.devices)
      if (ours.devices.includes(id) && (reachesHeld || !held.has(id))) promised.set(id, ticket);
  }
  return promised;
}
