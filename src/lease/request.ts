import * as v from "valibot";
import { range } from "../common/collections.js";
import { parseDuration } from "../common/duration.js";
import { orUndefined, usageError } from "../common/errors.js";
import { plural } from "../common/text.js";
import type { Machine } from "../host/machine.js";
import { ownUid } from "../host/users.js";
import { readLeases } from "../inventory/claims.js";
import { type FoundDevice, parseDeviceIds, pickDevices } from "../inventory/discovery.js";
import { findHolders } from "../inventory/holders.js";
import { readPool, readPoolFile } from "../inventory/pool.js";
import { loadVendors } from "../inventory/registry.js";
import { callVendor } from "../inventory/vendor-call.js";
import type { Vendor } from "../vendors/vendor.js";
import { askVendor } from "./attach.js";
import { type ChosenKind, chooseKind } from "./choose-kind.js";
import { checkMaySubdivide, type EnclosingLease, findEnclosingLease } from "./enclosing.js";
import { checkLeaseOptions, type LeaseOptions } from "./options.js";
import { place, possibleCounts, type Shapes, validSetsAmong } from "./placement.js";
import { refuseCount, refuseDevice, refuseShape, requireWholeHost } from "./refusals.js";

/** What was asked for, and of which devices. */
interface Wish extends ChosenKind {
  machine: Machine;
  vendors: readonly Vendor[];
  chips: number | "all";
  /** Exactly these, if any were named. */
  named?: FoundDevice[];
  shapes?: Shapes;
  /** The lease that this process runs under, which the request subdivides. */
  parent?: EnclosingLease;
  adopt: boolean;
  joinSlice: boolean;
  isolated: boolean;
  waitMs: number;
  note?: string;
}

/** A wish that has been checked against this host: it could be granted if the devices were free. */
export interface Request extends Wish {
  /** Those that could be part of the grant. */
  candidates: FoundDevice[];
  count: number;
  /** The text of the host's pool, from which those two follow. */
  poolFile: string;
}

/** Throws at once for whatever no amount of waiting would grant. */
export async function resolveRequest(
  machine: Machine,
  options: LeaseOptions,
  { isolated = false, forHold = false } = {},
): Promise<Request> {
  checkLeaseOptions(options);
  const { wait = true, adopt = false, joinSlice = false, note } = options;
  const waitMs = typeof wait === "boolean" ? (wait ? Number.POSITIVE_INFINITY : 0) : parseDuration(wait, "wait");
  const ids = options.devices && parseDeviceIds(options.devices);
  const kind = await chooseKind(machine, options.kind, ids);
  const scope = { ...kind, machine, vendors: await loadVendors(machine), parent: findParent(machine, kind, forHold) };
  const adopted = adopt && !ids && !options.chips ? await openedByUser(scope) : undefined;
  const named = ids ? pickDevices(kind.all, ids) : adopted;
  const chips = options.chips ?? (named || joinSlice ? "all" : 1);
  if (named && chips !== "all" && chips !== named.length) {
    const message = `${chips} chips were asked for, but ${plural(named.length, "device")} named`;
    throw usageError(message, "Leave out --chips.");
  }

  const wish = { ...scope, chips, named, shapes: await shapesOf(kind), adopt, joinSlice, isolated, waitMs, note };
  const request = fitToPool(wish, readPoolFile(machine));
  // Whatever the vendor would refuse, it should refuse before the wait rather than after.
  await askVendor(request, pickDevices(kind.all, place({ ...request, free: request.candidates }) ?? []));
  return request;
}

/** A pool that can no longer be read has changed too, and `obeyPool` then says why. */
export function hasPoolChanged({ machine, poolFile }: Request): boolean {
  return orUndefined(() => readPoolFile(machine)) !== poolFile;
}

/** The same request under the pool as it is now. Throws if that leaves it no way to be granted. */
export function obeyPool(request: Request): Request {
  const poolFile = readPoolFile(request.machine);
  return poolFile === request.poolFile ? request : fitToPool(request, poolFile);
}

/** The same request without the devices, by id, that have turned out unusable. Throws if it needs them. */
export function avoidUnusable(request: Request, reasons: ReadonlyMap<string, string>): Request {
  const mark = (device: FoundDevice) => ({ ...device, unusable: reasons.get(device.id) ?? device.unusable });
  return fitToPool({ ...request, all: request.all.map(mark), named: request.named?.map(mark) }, request.poolFile);
}

function fitToPool(wish: Wish, poolFile: string): Request {
  const { machine, vendors, vendor, all, chips, named, shapes, parent, joinSlice } = wish;
  const pool = readPool(machine, vendors, poolFile);
  const refusalsOf = (devices: FoundDevice[]) => devices.flatMap((device) => refuseDevice(device, parent, pool) ?? []);
  const [refusal] = refusalsOf(named ?? []);
  if (refusal) throw refusal;
  if (joinSlice && vendor.slice && !named) requireWholeHost(refusalsOf(all));

  const leasable = all.filter((device) => !refuseDevice(device, parent, pool));
  const eligible = named ?? leasable;
  const count = chips === "all" ? (named?.length ?? possibleCounts(leasable, shapes).at(-1) ?? 1) : chips;
  if (count > eligible.length) throw refuseCount(vendor.kind, count, { leasable, shapes }, refusalsOf(all));
  if (!shapes) return { ...wish, candidates: eligible, count, poolFile };
  const sets = validSetsAmong(eligible, shapes, count);
  if (sets.length === 0) throw refuseShape(vendor.kind, count, { leasable, shapes }, named);
  return { ...wish, candidates: pickDevices(all, sets.flat()), count, poolFile };
}

function findParent(machine: Machine, { vendor, all }: ChosenKind, forHold: boolean): EnclosingLease | undefined {
  const enclosing = findEnclosingLease(machine, vendor.kind, all);
  if (enclosing) checkMaySubdivide(enclosing, vendor.kind);
  // A hold inside a hold could outlast it, and so pass everyone who is waiting for the first to end.
  return forHold && enclosing?.record?.type === "hold" ? undefined : enclosing;
}

async function openedByUser({ machine, vendors, all, parent }: Pick<Wish, "machine" | "vendors" | "all" | "parent">) {
  const pool = readPool(machine, vendors);
  const eligible = all.filter((device) => !refuseDevice(device, parent, pool));
  const leases = readLeases(machine);
  const { byDevice } = await findHolders(machine, eligible, leases);
  const unleased = eligible.filter(({ id }) => !leases.some(({ devices }) => devices.includes(id)));
  const opened = unleased.filter(({ id }) => byDevice.get(id)?.some(({ process }) => process?.uid === ownUid()));
  if (opened.length > 0) return opened;
  throw usageError("there is nothing to adopt: you have no device open without a lease", "Leave out --adopt.");
}

export async function shapesOf({ vendor, all }: ChosenKind): Promise<Shapes | undefined> {
  if (!vendor.validSets) return undefined;
  const devices = all.map(({ device }) => device);
  const idOf = new Map(all.map(({ device, id }) => [device, id]));
  const listSets = () =>
    range(all.length).map(
      (n) => vendor.validSets?.(devices, n + 1).map((set) => set.map((one) => idOf.get(one))) ?? [],
    );
  const bySize = await callVendor(vendor, "listing valid sets", v.array(v.array(v.array(v.string()))), listSets);
  return new Map(bySize.flatMap((sets, n) => (sets.length > 0 ? [[n + 1, sets as string[][]]] : [])));
}
