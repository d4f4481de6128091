import { type Backoff, pollWithBackoff } from "../common/async.js";
import type { FoundDevice } from "../inventory/discovery.js";
import type { ClaimFile } from "./claim-file.js";
import type { Grant } from "./grant.js";

const LOOKS: Backoff = { firstMs: 1000, growth: 1.5, slowestMs: 10_000, inBackground: true };

/** False for a CPU core, which nobody opens. */
export function showsUse({ vendor, device }: FoundDevice): boolean {
  return device.nodes.length > 0 || vendor.holders !== undefined;
}

/** Keeps a lease's record saying when its devices were last in use. Returns a function that stops it. */
export function watchForIdleness(grant: Pick<Grant, "request" | "devices">, file: ClaimFile): () => void {
  let lastUse = new Date();
  const look = async (isStopped: () => boolean) => {
    // Loaded only now, since most leases are over before the first look.
    const { lookAtUse } = await import("./use.js");
    const { working, blind } = await lookAtUse(grant);
    if (working || blind) lastUse = new Date();
    if (!isStopped()) file.touch(lastUse);
    return true;
  };
  return pollWithBackoff(LOOKS, (isStopped) => look(isStopped).catch(() => true));
}
