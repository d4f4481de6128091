import type { Host } from "../host/host.js";
import type { VendorHolder } from "./vendor.js";

/**
 * A driver numbers processes as the host does. Inside a PID namespace the same number may be an innocent process,
 * so it is believed only if that process has the device open.
 */
export function inOwnNamespace(host: Host, reported: VendorHolder[], openers: readonly number[]): VendorHolder[] {
  return host.inPidNamespace ? believedIfOpen(reported, openers) : reported;
}

/** Gives the pid 0 to each holder that is not among the openers. */
export function believedIfOpen(reported: VendorHolder[], openers: readonly number[]): VendorHolder[] {
  return reported.flatMap((holder) => {
    if (openers.includes(holder.pid)) return holder;
    // An idle stranger cannot be told from this very process under its other pid.
    return holder.idle ? [] : { pid: 0, memoryUsedBytes: holder.memoryUsedBytes };
  });
}
