import type { Environment } from "../host/host.js";
import type { FoundDevice } from "../inventory/discovery.js";
import { callVendor } from "../inventory/vendor-call.js";
import { attachmentSchema } from "../vendors/contract.js";
import type { Attachment } from "../vendors/vendor.js";
import { rendezvousFor } from "./rendezvous.js";
import type { Request } from "./request.js";

/** One variable for each kind, so that a `cpu` lease inside a `tpu` lease does not hide it. */
export function leaseVariable(kind: string): string {
  return `CHIPMUX_LEASE_${kind.toUpperCase()}`;
}

type AttachTerms = Pick<Request, "machine" | "vendor" | "all" | "isolated" | "joinSlice">;

/** The vendor's own part of an attachment. */
export function askVendor(request: AttachTerms, leased: readonly FoundDevice[]): Promise<Attachment> {
  const { machine, vendor, isolated, joinSlice } = request;
  const devices = leased.map(({ device }) => device);
  const all = request.all.map(({ device }) => device);
  const ask = () => vendor.attach(machine, { devices, all, isolated, joinSlice });
  return callVendor(vendor, "preparing the job's environment", attachmentSchema, ask);
}

/** @param command What will run under the lease, if that is known. It may show that the job spans hosts. */
export async function attach(request: AttachTerms, leased: readonly FoundDevice[], command = ""): Promise<Attachment> {
  const vendors = await askVendor(request, leased);
  const rendezvous = await rendezvousFor(request, leased[0] as FoundDevice, command);
  const env = { ...rendezvous.env, ...vendors.env };
  return { ...vendors, env, unset: [...(vendors.unset ?? []), ...rendezvous.unset.filter((name) => !(name in env))] };
}

/** `inherited`, changed as the attachment asks. */
export function applyAttachment(inherited: Environment, { env, unset = [] }: Attachment): Record<string, string> {
  const kept = Object.entries(inherited).filter(([name, value]) => value !== undefined && !unset.includes(name));
  return { ...(Object.fromEntries(kept) as Record<string, string>), ...env };
}
