import { withoutUndefined } from "../common/collections.js";
import { DAY_MS } from "../common/duration.js";
import { checkOptionNames } from "../common/options.js";
import { Machine } from "../host/machine.js";
import { userName } from "../host/users.js";
import type { Entry } from "./entry.js";
import { NAMED_DEVICES } from "./entry-format.js";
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
    reader.scanWithLeases((entry) => {
      if (entry.deviceCount === 0 || !entry.lastedUntil(span.sinceMs) || entry.startedMs > span.untilMs) return;
      const { kind } = entry;
      const account = byKind.get(kind) ?? (byKind.set(kind, new Account(span, nowMs)).get(kind) as Account);
      account.add(entry);
    });
  }
  const wantedKind = query.kind?.trim().toLowerCase();
  // A plugin that has been used here need not be loaded now.
  if (wantedKind !== undefined && ![...accounts.values()].some((byKind) => byKind.has(wantedKind))) {
    const { loadVendors, vendorOfKind } = await import("../inventory/registry.js");
    vendorOfKind(await loadVendors(machine), wantedKind);
  }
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

  constructor(span: Span, nowMs: number) {
    this.#span = { ...span, untilMs: Math.min(span.untilMs, nowMs) };
    this.#countedUntil = new Float64Array(NAMED_DEVICES).fill(span.sinceMs);
  }

  add(entry: Entry): void {
    if (entry.type === "job") this.#jobs++;
    else this.#addLease(entry);
  }

  toRow(user: string, kind: string): UsageRow {
    return { user, kind, deviceSeconds: this.#deviceMs / 1000, jobs: this.#jobs, holds: this.#holds };
  }

  #addLease(lease: Entry): void {
    const { sinceMs, untilMs } = this.#span;
    const toMs = lease.lastedUntil(untilMs) ? untilMs : lease.endedMs;
    let unnamed = lease.deviceCount;
    for (let index = -1; unnamed > 0; unnamed--) {
      index = lease.nextDevice(index + 1);
      if (index < 0) break;
      const fromMs = Math.max(lease.startedMs, this.#countedUntil[index] as number);
      if (toMs <= fromMs) continue;
      this.#deviceMs += toMs - fromMs;
      this.#countedUntil[index] = toMs;
    }
    this.#deviceMs += unnamed * Math.max(0, toMs - Math.max(lease.startedMs, sinceMs));
    if (lease.type === "hold") this.#holds++;
  }
}
