import { ownUid } from "../host/users.js";
import type { Claim, Claims } from "../inventory/claims.js";
import { standsAhead } from "../inventory/queue.js";
import type { ClaimRecord } from "../inventory/record.js";

/** The requests that came earlier and want some of the same devices, in order. */
export function ticketsAhead({ tickets }: Claims, ours: ClaimRecord): Claim[] {
  return tickets.filter((ticket) => ticket.order < ours.order && standsAhead(ticket, ours, ownUid()));
}

/** The holds that this user's jobs may draw on from any shell. */
export function ownHolds({ leases }: Claims): Claim[] {
  return leases.filter(({ type, uid, within }) => type === "hold" && uid === ownUid() && within.length === 0);
}

/**
 * Each device that an earlier request has a right to, with the nearest such request.
 * @param held The devices that we would take out of this user's holds.
 */
export function promisedDevices(claims: Claims, ours: ClaimRecord, held: ReadonlySet<string>): Map<string, Claim> {
  const promised = new Map<string, Claim>();
  let strangerAhead = false;
  for (const ticket of ticketsAhead(claims, ours).filter(({ stalled }) => !stalled)) {
    // Whoever waits for a hold to end must not keep its owner from using it meanwhile. That includes the owner's own
    // request, if it needs more than is held and stands behind such a waiter.
    const canUseHolds = ticket.uid === ownUid() && ticket.type !== "hold";
    const fitsInHolds = ticket.devices.filter((id) => held.has(id)).length >= ticket.count;
    const reachesHeld = canUseHolds && (fitsInHolds || !strangerAhead);
    strangerAhead ||= !canUseHolds;
    for (const id of ticket.devices)
      if (ours.devices.includes(id) && (reachesHeld || !held.has(id))) promised.set(id, ticket);
  }
  return promised;
}
