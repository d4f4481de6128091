import { statSync, writeFileSync } from "node:fs";
import { orUndefined } from "../common/errors.js";
import type { Claim, Claims } from "../inventory/claims.js";
import { competes } from "../inventory/queue.js";
import type { ClaimRecord } from "../inventory/record.js";
import type { Request } from "./request.js";

/** The room that is left ahead of the first ticket, in the microseconds that `order` counts. */
const HEAD_ROOM = 1e6;

/**
 * The `order` of a new request where users take turns. A claim's turn is the number of claims that its user has ahead
 * of it. The new request passes other users' tickets that have a later turn than its own. Its order is fixed on
 * arrival, so every waiter sees the same queue without consulting the others.
 * @param servedMs When its user was last granted devices. It does not pass the first ticket of any user who was already
 * waiting then. Otherwise a user with one long job running would have their next ticket passed for ever.
 */
export function orderInTurn({ leases, tickets }: Claims, ours: ClaimRecord, uid: number, servedMs: number): number {
  const turns = new Map<number, number>();
  const takeTurn = (claim: Claim) => {
    const turn = turns.get(claim.uid) ?? 0;
    turns.set(claim.uid, turn + 1);
    return turn;
  };
  for (const lease of leases) if (competes(lease, ours)) takeTurn(lease);
  const queue = tickets
    .filter((ticket) => competes(ticket, ours))
    .map((ticket) => ({ ticket, turn: takeTurn(ticket) }));

  const ownTurn = turns.get(uid) ?? 0;
  const firstOfEach = new Set(new Map(queue.toReversed().map(({ ticket }) => [ticket.uid, ticket])).values());
  const staysAhead = ({ ticket, turn }: (typeof queue)[number]) =>
    ticket.uid === uid || turn <= ownTurn || (firstOfEach.has(ticket) && ticket.sinceMs <= servedMs);
  const place = queue.findLastIndex(staysAhead) + 1;
  const [before, after] = [queue[place - 1]?.ticket.order, queue[place]?.ticket.order];
  if (after === undefined) return ours.order;
  return before === undefined ? after - HEAD_ROOM : (before + after) / 2;
}

/** When this user was last granted devices of the kind, or 0. If that cannot be noted, it counts as just now. */
export function lastServedMs(request: Request): number {
  const path = stampOf(request);
  return path === undefined ? Number.POSITIVE_INFINITY : (statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0);
}

export function noteServed(request: Request): void {
  const path = stampOf(request);
  if (path !== undefined) orUndefined(() => writeFileSync(path, ""));
}

function stampOf({ machine, vendor }: Request): string | undefined {
  const folder = machine.scratchFolder("served");
  return folder && `${folder}/${vendor.kind}`;
}
