import { withoutUndefined } from "../common/collections.js";
import { DAY_MS } from "../common/duration.js";
import { checkOptionNames } from "../common/options.js";
import { Machine } from "../host/machine.js";
import { userName } from "../host/users.js";
import { type Entry, NAMED_DEVICES } from "./entry.js";
import { type Span, spanOf, usersNamed } from "./query.js";
import { readHistory } from "./reader.js";
import type { Usage, UsageQuery, UsageRow } from "./types.js";

const USUAL_PERIOD_MS = 30 * DAY_MS;

/** Device time by user and kind: the object that `chipmux usage --json` prints. */
export async function readUsage(query: UsageQuery = {}): Promise<Usage> {
  checkOptionNames(query, ["user", "kind", "since", "until", "env"]);
  const machine = new Machine(query.env);
  const nowMs = Date.now();
  const span = spanOf(query, nowMs, USUAL_PERIOD_MS);
  const accounts = new Map<number, Map<string, Account>>();
  for (const reader of readHistory(machine, usersNamed(query.user ?? "all"))) {
    const byKind = accounts.get(reader.uid) ?? new Map<string, Account>();
    accounts.set(reader.uid, byKind);
    reader.scan((entry) => {
      const endedMs = entry.lastedUntil(nowMs);
      if (entry.deviceCount === 0 || endedMs < span.sinceMs || entry.startedMs > span.untilMs) return;
      const { kind } = entry;
      if (!byKind.has(kind)) byKind.set(kind, new Account(span));
      byKind.get(kind)?.add(entry, endedMs);
    });
  }
  const wantedKind = query.kind?.trim().toLowerCase();
  const usage = [...accounts]
    .flatMap(([uid, byKind]) => [...byKind].map(([kind, account]) => account.toRow(userName(uid), kind)))
    .filter(({ kind }) => kind === (wantedKind ?? kind))
    .sort((a, b) => b.deviceSeconds - a.deviceSeconds);
  return withoutUndefined({
    schema: 1,
    simulated: machine.simulated || undefined,
    since: new Date(span.sinceMs).toISOString(),
    until: new Date(span.untilMs).toISOString(),
    usage,
    warnings: machine.warnings,
  });
}

/** One user's time on one kind of device. */
class Account {
  readonly #span: Span;
  /** For each device, how far its time has been counted. Leases are recorded in the order in which they begin. */
  readonly #countedUntil: Float64Array;
  #deviceMs = 0;
  #jobs = 0;
  #holds = 0;

  constructor(span: Span) {
    this.#span = span;
    this.#countedUntil = new Float64Array(NAMED_DEVICES).fill(span.sinceMs);
  }

  add(entry: Entry, endedMs: number): void {
    if (entry.type === "job") this.#jobs++;
    else this.#addLease(entry, Math.min(endedMs, this.#span.untilMs));
  }

  toRow(user: string, kind: string): UsageRow {
    return { user, kind, deviceSeconds: this.#deviceMs / 1000, jobs: this.#jobs, holds: this.#holds };
  }

  #addLease(lease: Entry, toMs: number): void {
    const { startedMs, deviceIndices, deviceCount } = lease;
    for (const index of deviceIndices) {
      const fromMs = Math.max(startedMs, this.#countedUntil[index] as number);
      if (toMs <= fromMs) continue;
      this.#deviceMs += toMs - fromMs;
      this.#countedUntil[index] = toMs;
    }
    const unnamed = Math.max(0, deviceCount - deviceIndices.length);
    this.#deviceMs += unnamed * Math.max(0, toMs - Math.max(startedMs, this.#span.sinceMs));
    if (lease.type === "hold") this.#holds++;
  }
}
