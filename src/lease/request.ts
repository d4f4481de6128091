import * as v from "valibot";
import { range } from "../common/collections.js";
import { parseDuration } from "../common/duration.js";
import { ChipmuxError, usageError } from "../common/errors.js";
import { plural } from "../common/text.js";
import type { Machine } from "../host/machine.js";
import { ownUid, userName } from "../host/users.js";
import { type Claim, readClaims } from "../inventory/claims.js";
import { type FoundDevice, idsOf, parseDeviceIds, pickDevices } from "../inventory/discovery.js";
import { findHolders } from "../inventory/holders.js";
import { readPool } from "../inventory/pool.js";
import { loadVendors } from "../inventory/registry.js";
import { callVendor } from "../inventory/vendor-call.js";
import { attach, leaseVariable, UNRECORDED } from "./attach.js";
import { type ChosenKind, chooseKind } from "./choose-kind.js";
import { checkLeaseOptions, type LeaseOptions } from "./options.js";
import { place, type Shapes } from "./placement.js";
import { refuseCount, refuseDevice, refuseShape } from "./refusals.js";

/** What was asked for, checked against this host: it could be granted if the devices were free. */
export interface Request extends ChosenKind {
  machine: Machine;
  /** Those that could be part of the grant. */
  candidates: FoundDevice[];
  count: number;
  shapes?: Shapes;
  /** The lease that this process runs under, which the request subdivides. */
  parent?: Claim;
  adopt: boolean;
  joinSlice: boolean;
  isolated: boolean;
  waitMs: number;
  note?: string;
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
  const { vendor, all } = kind;
  const enclosing = findParent(machine, vendor.kind);
  // A hold inside a hold could outlast it, and so pass everyone who is waiting for the first to end.
  const parent = forHold && enclosing?.type === "hold" ? undefined : enclosing;

  const pool = readPool(machine, await loadVendors(machine));
  const refusalsOf = (devices: FoundDevice[]) => devices.flatMap((device) => refuseDevice(device, parent, pool) ?? []);
  const leasable = all.filter((device) => !refuseDevice(device, parent, pool));
  const adopted = adopt && !ids && !options.chips ? await openedByUser(machine, leasable) : undefined;
  const named = ids ? pickDevices(all, ids) : adopted;
  const [refusal] = refusalsOf(named ?? []);
  if (refusal) throw refusal;

  const eligible = named ?? leasable;
  const chips = options.chips ?? (named || joinSlice ? "all" : 1);
  const count = chips === "all" ? Math.max(1, eligible.length) : chips;
  if (named && count !== named.length) {
    const message = `${count} chips were asked for, but ${plural(named.length, "device")} named`;
    throw usageError(message, "Leave out --chips.");
  }
  if (count > eligible.length) throw refuseCount(vendor.kind, count, eligible.length, refusalsOf(all));

  const shapes = await shapesOf(kind);
  const sample = place({ count, free: eligible, shapes });
  if (!sample) throw refuseShape(vendor.kind, count, eligible, shapes as Shapes, named !== undefined);
  const usableSets = shapes?.get(count)?.filter((set) => set.every((id) => idsOf(eligible).includes(id)));
  const candidates = usableSets ? pickDevices(all, usableSets.flat()) : eligible;
  const request = { ...kind, machine, candidates, count, shapes, parent, adopt, joinSlice, isolated, waitMs, note };
  // Whatever the vendor would refuse, it should refuse before the wait rather than after.
  await attach(request, pickDevices(all, sample));
  return request;
}

/** A variable left by a lease that has since ended, such as a hold's in a shell, names no parent. */
function findParent(machine: Machine, kind: string): Claim | undefined {
  const id = machine.env[leaseVariable(kind)];
  if (!id) return undefined;
  if (id === UNRECORDED) {
    const fix = "Make the state folder writable, or set CHIPMUX_STATE_DIR, and start the outer job again.";
    throw new ChipmuxError("OUTSIDE_LEASE", "the enclosing lease could not be recorded, so cannot be subdivided", fix);
  }
  const parent = readClaims(machine).leases.find((lease) => lease.id === id);
  if (!parent || parent.uid === ownUid() || ownUid() === 0) return parent;
  const message = `the enclosing lease, ${id}, belongs to ${userName(parent.uid)}`;
  throw new ChipmuxError("PERMISSION_DENIED", message, `Unset ${leaseVariable(kind)} to lease devices of your own.`);
}

async function openedByUser(machine: Machine, eligible: FoundDevice[]): Promise<FoundDevice[]> {
  const { leases } = readClaims(machine);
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
