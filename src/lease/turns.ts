import type { Claim, Claims } from "../inventory/claims.js";
import { competes } from "../inventory/queue.js";
import type { ClaimRecord } from "../inventory/record.js";

/** The room that is left ahead of the first in line, in the microseconds that `order` counts. */
const HEAD_ROOM = 1e6;

/**
 * The `order` of a new request where users take turns. A request's turn is the number of leases and requests that its
 * user has ahead of it, and the new one passes those with a later turn than its own, though never one of its own user's.
 * It is fixed on arrival, so every waiter sees the same line without consulting the others.
 */
export function orderInTurn({ leases, tickets }: Claims, ours: ClaimRecord, uid: number): number {
  const turns = new Map<number, number>();
  const takeTurn = (claim: Claim) => {
    const turn = turns.get(claim.uid) ?? 0;
    turns.set(claim.uid, turn + 1);
    return turn;
  };
  for (const lease of leases) if (competes(lease, ours)) takeTurn(lease);
  const line = tickets.filter((ticket) => competes(ticket, ours)).map((ticket) => ({ ticket, turn: takeTurn(ticket) }));

  const ownTurn = turns.get(uid) ?? 0;
  const place = line.findLastIndex(({ ticket, turn }) => ticket.uid === uid || turn <= ownTurn) + 1;
  const [before, after] = [line[place - 1]?.ticket.order, line[place]?.ticket.order];
  if (after === undefined) return ours.order;
  return before === undefined ? after - HEAD_ROOM : (before + after) / 2;
}
