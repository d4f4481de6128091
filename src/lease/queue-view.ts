import { basename } from "node:path";
import type { Machine } from "../host/machine.js";
import { ownUid } from "../host/users.js";
import { type Claim, type Claims, isLeaseName, listRecords, type RecordName, readClaims } from "../inventory/claims.js";
import { standsAhead } from "../inventory/queue.js";
import type { ClaimRecord } from "../inventory/record.js";
import { ownHolds } from "./promises.js";

/**
 * The state folder as one request sees it. It reads each ticket once, and after that only those just ahead of it, so
 * that a hand-over costs the same however long the queue is.
 */
export class QueueView {
  readonly #machine: Machine;
  /** By id, as each was last read. */
  readonly #tickets = new Map<string, Claim>();
  #leaseIds = new Set<string>();
  /** The names of the tickets ahead, once no more of those can appear. */
  #allAhead?: Set<string>;

  constructor(machine: Machine) {
    this.#machine = machine;
  }

  /** Every lease, and the tickets ahead. A ticket that cannot matter to this request may be out of date. */
  read(ours: ClaimRecord): Claims {
    const records = this.#listWithoutThoseBehind();
    const unknown = records.filter(({ id, stage }) => stage === "lease" || !this.#tickets.has(id));
    const fresh = readClaims(this.#machine, unknown);
    this.#leaseIds = new Set(fresh.leases.map(({ id }) => id));
    for (const ticket of fresh.tickets) this.#tickets.set(ticket.id, ticket);

    const listed = records.flatMap(({ id, stage }) => (stage === "ticket" && this.#tickets.get(id)) || []);
    const ahead = listed.filter(({ id, order }) => order < ours.order && !this.#leaseIds.has(id));
    return { leases: fresh.leases, tickets: this.#refreshNearest(ahead, ours, fresh) };
  }

  /** From now on, a ticket that appears is taken to be behind us. */
  close(ours: ClaimRecord): void {
    const unread = listRecords(this.#machine).filter(({ id, stage }) => stage === "ticket" && !this.#tickets.has(id));
    for (const ticket of readClaims(this.#machine, unread).tickets) this.#tickets.set(ticket.id, ticket);
    const ahead = [...this.#tickets.values()].filter(({ order }) => order < ours.order);
    this.#allAhead = new Set(ahead.map(({ path }) => basename(path)));
  }

  /** Opens only the leases that are new. */
  glance(): { ticketIds: Set<string>; hasNewHold: boolean } {
    const records = this.#listWithoutThoseBehind();
    const leases = records.filter(({ stage }) => stage === "lease");
    const added = readClaims(
      this.#machine,
      leases.filter(({ id }) => !this.#leaseIds.has(id)),
    );
    this.#leaseIds = new Set(leases.map(({ id }) => id));
    const ticketIds = new Set(records.flatMap(({ id, stage }) => (stage === "ticket" ? id : [])));
    return { ticketIds, hasNewHold: ownHolds(added).length > 0 };
  }

  /** Reads the tickets ahead again, from the nearest, until each of our candidates is promised to one of them. */
  #refreshNearest(ahead: Claim[], ours: ClaimRecord, fresh: Claims): Claim[] {
    // Whether a ticket has a right to a held device depends on all those before it.
    const needsAll = ownHolds(fresh).length > 0;
    const unpromised = new Set(ours.devices);
    const tickets: Claim[] = [];
    for (const known of ahead.sort((a, b) => b.order - a.order)) {
      const matters = needsAll || unpromised.size > 0;
      const ticket = matters && !fresh.tickets.includes(known) ? this.#readAgain(known) : known;
      if (!ticket) continue;
      tickets.push(ticket);
      if (!ticket.stalled && standsAhead(ticket, ours, ownUid()))
        for (const id of ticket.devices) unpromised.delete(id);
    }
    return tickets.reverse();
  }

  #listWithoutThoseBehind(): RecordName[] {
    const ahead = this.#allAhead;
    return listRecords(this.#machine, ahead && ((name) => ahead.has(name) || isLeaseName(name)));
  }

  #readAgain(known: Claim): Claim | undefined {
    const [ticket] = readClaims(this.#machine, [known]).tickets;
    if (ticket) this.#tickets.set(ticket.id, ticket);
    return ticket;
  }
}
