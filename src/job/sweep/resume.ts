import { sleep } from "../../common/async.js";
import { withoutUndefined } from "../../common/collections.js";
import { plural } from "../../common/text.js";
import type { Machine } from "../../host/machine.js";
import { ownUid } from "../../host/users.js";
import { allClaims } from "../../inventory/claims.js";
import { throwIfAborted } from "../../lease/aborted.js";
import type { LedgerSweep } from "./ledger-files.js";
import type { Say } from "./narrator.js";
import type { SweepOptions } from "./run-sweep.js";

const POLL_MS = 100;
/** Most are only being stopped. */
const QUIET_MS = 1000;

const LASTING = [
  ...["kind", "chips", "devices", "name", "note", "timeout", "requireUse", "grace", "isolate", "linger"],
  ...["after", "retries", "parallel", "logs"],
];

/** The options that a resumed sweep takes over, so that its lines get the devices and limits that the others had. */
export function lastingOptions(options: object): SweepOptions {
  return withoutUndefined(Object.fromEntries(Object.entries(options).filter(([name]) => LASTING.includes(name))));
}

export function withEarlierOptions(options: SweepOptions, earlier: LedgerSweep | undefined): SweepOptions {
  const { kind, chips, devices, ...rest } = lastingOptions(earlier?.options ?? {});
  const placement = options.devices
    ? {}
    : options.chips
      ? { kind }
      : { kind, chips, devices: options.kind ? undefined : devices };
  return { ...rest, ...placement, ...withoutUndefined(options) };
}

/** A killed sweep's lines can outlive it, and must not meet their own second run. */
export async function awaitEarlierLines(
  machine: Machine,
  sweeps: readonly LedgerSweep[],
  signal: AbortSignal,
  say: Say,
) {
  const ids = new Set(sweeps.map(({ sweep }) => sweep));
  const survivors = () => allClaims(machine).filter(({ uid, sweep = "" }) => uid === ownUid() && ids.has(sweep));
  for (
    let waitedMs = 0, left = ids.size > 0 ? survivors() : [];
    left.length > 0;
    waitedMs += POLL_MS, left = survivors()
  ) {
    const sweep = left[0]?.sweep;
    if (waitedMs === QUIET_MS)
      say(
        `waiting for ${plural(left.length, "line")} that sweep ${sweep} has left running; \`chipmux cancel ${sweep}\` stops that`,
      );
    throwIfAborted(signal);
    await sleep(POLL_MS);
  }
}
