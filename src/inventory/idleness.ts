import type { Stats } from "node:fs";
import { parseDuration } from "../common/duration.js";
import { messageOf } from "../common/errors.js";
import type { Host } from "../host/host.js";
import type { Readings } from "../vendors/vendor.js";

// Other users cannot see what a lease's processes have open, so its keeper looks and tells them. It sets the record's
// modification time to when the devices were last in use. The kernel then sets the change time to the time of that
// look.

const DEFAULT_IDLE_AFTER = "1m";
/** A keeper that has not looked for this long has been stopped or killed, and its job may have gone back to work. */
const STALE_MS = 60_000;

/** A stretch of time in which a lease's keeper has seen no use of its devices. */
export interface Lull {
  sinceMs: number;
  lastLookMs: number;
}

/** @param grantedMs The earliest that it can have begun. A record's owner can set its time to anything. */
export function lullOf({ mtimeMs, ctimeMs }: Stats, grantedMs: number): Lull {
  return { sinceMs: Math.max(mtimeMs, grantedMs), lastLookMs: ctimeMs };
}

/** When the lull began, if it has been long enough to flag. */
export function idleSince(host: Host, { sinceMs, lastLookMs }: Lull): Date | undefined {
  const isIdle = lastLookMs - sinceMs > idleAfterMs(host) && Date.now() - lastLookMs < STALE_MS;
  return isIdle ? new Date(sinceMs) : undefined;
}

function idleAfterMs(host: Host): number {
  try {
    // The two times of a lease in use differ by a tick of the clock.
    return Math.max(500, parseDuration(host.env.CHIPMUX_IDLE_AFTER || DEFAULT_IDLE_AFTER, "CHIPMUX_IDLE_AFTER"));
  } catch (error) {
    host.warn(`${messageOf(error)}; using ${DEFAULT_IDLE_AFTER}`);
    return parseDuration(DEFAULT_IDLE_AFTER, "");
  }
}

/** With no reading of its load, a device that is open is taken to be at work. */
export function isAtWork(holders: readonly { idle?: boolean; presumed?: boolean }[], readings?: Readings): boolean {
  if (readings?.utilization !== undefined) return readings.utilization > 0;
  return holders.some(({ idle, presumed }) => !idle && !presumed);
}
