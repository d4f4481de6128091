import { type FoundDevice, idsOf } from "../inventory/discovery.js";
import { pluginsFromAnywhere } from "../inventory/registry.js";
import type { Attachment } from "../vendors/vendor.js";
import { throwIfAborted } from "./aborted.js";
import { applyAttachment, attach, leaseVariable } from "./attach.js";
import type { Bidder, Won } from "./bid.js";
import { showsUse, watchForIdleness } from "./idle-watch.js";
import { KeptLease } from "./kept-lease.js";
import { describeWork, type Purpose } from "./purpose.js";
import type { Request } from "./request.js";
import { noteServed } from "./turns.js";

/** What a request ends with: its lease, and all that a process needs in order to use the devices. */
export interface Grant {
  id: string;
  request: Request;
  devices: FoundDevice[];
  /** The vendor's attachment, with chipmux's own variables added. */
  attachment: Attachment;
  /** A job's whole environment. */
  env: Record<string, string>;
  lease: KeptLease;
  /** Does nothing the second time. */
  release(): void;
}

/** Turns the locks that a bid has won into a lease, and prepares its environment. A failure releases them. */
export async function grant(request: Request, purpose: Purpose, bidder: Bidder, won: Won): Promise<Grant> {
  const { id } = bidder;
  const { devices, locks, within } = won;
  const record = { ...bidder.record, ...describeWork(purpose), devices: idsOf(devices), within, atLimit: undefined };
  const lease = new KeptLease(request.machine, id, record, locks);
  if (request.allowance.takesTurns) noteServed(request);
  const isWatched = purpose.reportsIdleness && devices.some(showsUse);
  const stopWatching = isWatched ? watchForIdleness({ request, devices }, lease.file) : undefined;
  const release = () => {
    stopWatching?.();
    lease.release();
  };
  try {
    const attached = await attach(request, devices, purpose.command);
    const attachment = { ...attached, env: { ...attached.env, ...ownVariables(request, id, record.devices) } };
    throwIfAborted(purpose.signal, lease.file);
    return { id, request, devices, attachment, env: applyAttachment(request.machine.env, attachment), lease, release };
  } catch (error) {
    release();
    throw error;
  }
}

function ownVariables({ machine, vendor }: Request, id: string, devices: string[]): Record<string, string> {
  return {
    CHIPMUX_DEVICES: devices.join(","),
    CHIPMUX_LEASE: id,
    ...pluginsFromAnywhere(machine.env),
    [leaseVariable(vendor.kind)]: id,
  };
}
