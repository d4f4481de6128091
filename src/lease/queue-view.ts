import type { Machine } from "../host/machine.js";
import { type Claims, listRecords, readClaims } from "../inventory/claims.js";
import { ownHolds } from "./promises.js";

/** The state folder as one request sees it. It leaves the tickets behind it unread, so a long queue costs it nothing. */
export class QueueView {
  readonly #machine: Machine;
  readonly #order: number;
  /** By the id of each ticket that has been read. */
  readonly #isAhead = new Map<string, boolean>();
  readonly #knownLeases = new Set<string>();
  #closed = false;

  /** @param order The request's place in line. */
  constructor(machine: Machine, order: number) {
    this.#machine = machine;
    this.#order = order;
  }

  /** Every lease, and at least the tickets ahead. */
  read(): Claims {
    const wanted = listRecords(this.#machine).filter(
      ({ id, stage }) => stage === "lease" || (this.#isAhead.get(id) ?? !this.#closed),
    );
    return this.#learn(readClaims(this.#machine, wanted));
  }

  /** From now on, a ticket that appears is taken to be behind us. */
  close(): void {
    const unread = listRecords(this.#machine).filter(({ id, stage }) => stage === "ticket" && !this.#isAhead.has(id));
    this.#learn(readClaims(this.#machine, unread));
    this.#closed = true;
  }

  /** Opens only the leases that are new. */
  glance(): { ticketIds: Set<string>; hasNewHold: boolean } {
    const records = listRecords(this.#machine);
    const unread = records.filter(({ id, stage }) => stage === "lease" && !this.#knownLeases.has(id));
    const hasNewHold = ownHolds(this.#learn(readClaims(this.#machine, unread))).length > 0;
    // A hold that is deleted and then restored is news again.
    for (const id of this.#knownLeases) if (!records.some((record) => record.id === id)) this.#knownLeases.delete(id);
    return { ticketIds: new Set(records.flatMap(({ id, stage }) => (stage === "ticket" ? id : []))), hasNewHold };
  }

  #learn(claims: Claims): Claims {
    for (const { id, order } of claims.tickets) this.#isAhead.set(id, order < this.#order);
    for (const { id } of claims.leases) this.#knownLeases.add(id);
    return claims;
  }
}
