import { sleep } from "../../common/async.js";
import { withoutUndefined } from "../../common/collections.js";
import { plural } from "../../common/text.js";
import type { Machine } from "../../host/machine.js";
import { ownUid } from "../../host/users.js";
import { allClaims } from "../../inventory/claims.js";
import { throwIfAborted } from "../../lease/aborted.js";
import type { LedgerSweep } from "./ledger-files.js";
import type { Say, SweepOptions } from "./types.js";

const POLL_MS = 100;
/** Most surviving lines are already being stopped, so nothing is said about them for this long. */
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
  return { ...rest, ...inheritedDevices(options, { kind, chips, devices }), ...withoutUndefined(options) };
}

/** The part of the earlier choice of devices that does not contradict what is given now. */
function inheritedDevices(given: SweepOptions, { kind, chips, devices }: SweepOptions): SweepOptions {
  if (given.devices) return {};
  if (given.chips) return { kind };
  return { kind, chips, devices: given.kind ? undefined : devices };
}

export function describeResume(earlier: LedgerSweep | undefined): string {
  return earlier
    ? `resuming sweep ${earlier.sweep}, with its options`
    : "there is nothing to resume, so every line runs";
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
  if (ids.size === 0) return;
  for (let waitedMs = 0; ; waitedMs += POLL_MS) {
    const left = survivors();
    if (left.length === 0) return;
    const sweep = left[0]?.sweep;
    if (waitedMs === QUIET_MS)
      say(
        `waiting for ${plural(left.length, "line")} that sweep ${sweep} has left running; \`chipmux cancel ${sweep}\` stops that`,
      );
    throwIfAborted(signal);
    await sleep(POLL_MS);
  }
}
