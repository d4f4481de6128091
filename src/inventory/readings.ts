import * as v from "valibot";
import { groupBy, withoutUndefined } from "../common/collections.js";
import type { Machine } from "../host/machine.js";
import { readingsSchema } from "../vendors/contract.js";
import type { DeviceUse, Readings, Vendor } from "../vendors/vendor.js";
import type { Claim } from "./claims.js";
import type { FoundDevice } from "./discovery.js";
import type { HolderScan } from "./holders.js";
import { callVendor, orWarning } from "./vendor-call.js";

const DOING = "reading sensors";

/** Device id → its readings, which are empty where its vendor has failed. */
export async function takeReadings(
  machine: Machine,
  devices: readonly FoundDevice[],
  { byDevice }: HolderScan,
  leases: readonly Claim[],
): Promise<Map<string, Readings>> {
  const useOf = ({ id, device }: FoundDevice): DeviceUse => {
    const holders = (byDevice.get(id) ?? []).flatMap(({ process, presumed }) => (process && !presumed ? process : []));
    const lease = leases.findLast((candidate) => candidate.devices.includes(id));
    return { device, pids: holders.map(({ pid }) => pid), lease: lease?.id, uid: (holders[0] ?? lease)?.uid };
  };
  const ofVendors = [...groupBy(devices, ({ vendor }) => vendor)].map(async ([vendor, found]) => {
    const readings = await sample(machine, vendor, found.map(useOf));
    return found.map(({ id }, index) => [id, withoutUndefined(readings?.[index] ?? {})] as const);
  });
  return new Map((await Promise.all(ofVendors)).flat());
}

function sample(machine: Machine, vendor: Vendor, uses: DeviceUse[]): Promise<(Readings | undefined)[] | undefined> {
  const ask = <T>(schema: v.GenericSchema, call: () => T | Promise<T>) =>
    orWarning(machine, callVendor(vendor, DOING, schema, call));
  if (vendor.sampleAll) return ask(v.array(readingsSchema), () => vendor.sampleAll?.(machine, uses));
  return Promise.all(uses.map(({ device }) => ask(readingsSchema, () => vendor.sample?.(machine, device) ?? {})));
}
