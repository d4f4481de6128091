import * as v from "valibot";
import { range } from "../common/collections.js";
import { parseDuration } from "../common/duration.js";
import { ChipmuxError, usageError } from "../common/errors.js";
import { listChoices, plural } from "../common/text.js";
import type { Machine } from "../host/machine.js";
import { ownUid, userName } from "../host/users.js";
import { type Claim, readClaims } from "../inventory/claims.js";
import { discoverKind, type FoundDevice, idsOf, kindOf, parseDeviceIds, pickDevices } from "../inventory/discovery.js";
import { findHolders } from "../inventory/holders.js";
import { readPool } from "../inventory/pool.js";
import { loadVendors, vendorOfKind } from "../inventory/registry.js";
import { callVendor, orWarning } from "../inventory/vendor-call.js";
import type { Vendor } from "../vendors/vendor.js";
import { attach, leaseVariable, UNRECORDED } from "./attach.js";
import { checkLeaseOptions, type LeaseOptions } from "./options.js";
import { place, type Shapes } from "./placement.js";

const MOST_SETS_SUGGESTED = 4;

/** What was asked for, checked against this host: it could be granted if the devices were free. */
export interface Request {
  machine: Machine;
  vendor: Vendor;
  /** Every device of the kind. */
  all: FoundDevice[];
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
export async function resolveRequest(machine: Machine, options: LeaseOptions, isolated = false): Promise<Request> {
  checkLeaseOptions(options);
  const { wait = true, adopt = false, joinSlice = false, note } = options;
  const waitMs = typeof wait === "boolean" ? (wait ? Number.POSITIVE_INFINITY : 0) : parseDuration(wait, "wait");
  const ids = options.devices && parseDeviceIds(options.devices);
  const { vendor, all } = await chooseKind(machine, options.kind, ids);
  const parent = findParent(machine, vendor.kind);
  const refusalOf = refusals(machine, parent);

  let eligible = all.filter((device) => !refusalOf(device));
  const named = ids
    ? pickDevices(all, ids)
    : adopt && !options.chips
      ? await openedByUser(machine, eligible)
      : undefined;
  if (named) {
    const refusal = named.map(refusalOf).find(Boolean);
    if (refusal) throw refusal;
    eligible = named;
  }
  const chips = options.chips ?? (named || joinSlice ? "all" : 1);
  const count = chips === "all" ? Math.max(1, eligible.length) : chips;
  if (named && count !== named.length) {
    throw usageError(
      `${count} chips were asked for, but ${plural(named.length, "device")} named`,
      "Leave out --chips.",
    );
  }
  if (count > eligible.length)
    throw tooFew(
      vendor.kind,
      count,
      eligible.length,
      all.flatMap((d) => refusalOf(d) ?? []),
    );

  const shapes = await shapesOf(vendor, all);
  const sample = place({ count, free: eligible, shapes });
  if (!sample) throw badShape(vendor.kind, count, eligible, shapes as Shapes, named !== undefined);
  const usableSets = shapes?.get(count)?.filter((set) => set.every((id) => idsOf(eligible).includes(id)));
  const candidates = usableSets ? pickDevices(all, usableSets.flat()) : eligible;
  const request = { machine, vendor, all, candidates, count, shapes, parent, adopt, joinSlice, isolated, waitMs, note };
  // Whatever the vendor would refuse, it should refuse before the wait rather than after.
  await attach(request, pickDevices(all, sample));
  return request;
}

async function chooseKind(machine: Machine, kind: string | undefined, ids: string[] | undefined) {
  const vendors = await loadVendors(machine);
  const namedKinds = [...(kind === undefined ? [] : [kind]), ...(ids ?? []).map(kindOf)];
  const named = [...new Set(namedKinds.map((name) => vendorOfKind(vendors, name)))];
  if (named.length > 1) {
    const kinds = named.map((vendor) => vendor.kind).join(" and ");
    throw usageError(`a lease holds one kind of device, not ${kinds}`, "Nest one `chipmux run` inside another.");
  }
  const enclosing = vendors.find((vendor) => vendor.kind === kindOf(machine.env.CHIPMUX_DEVICES ?? ""));
  const vendor = named[0] ?? enclosing;
  return vendor ? { vendor, all: await discoverKind(machine, vendor) } : soleAccelerator(machine, vendors);
}

async function soleAccelerator(machine: Machine, vendors: readonly Vendor[]) {
  const searches = vendors
    .filter(({ onRequest }) => !onRequest)
    .map(async (vendor) => ({ vendor, all: (await orWarning(machine, discoverKind(machine, vendor))) ?? [] }));
  const present = (await Promise.all(searches)).filter(({ all }) => all.length > 0);
  const working = present.filter(({ all }) => all.some(({ unusable }) => !unusable));
  const [only, ...others] = working.length > 0 ? working : present.slice(0, 1);
  if (!only) {
    const fix = "Lease CPU cores with --kind cpu, or try a simulated host: chipmux sim v6e-8 -- bash";
    throw new ChipmuxError("NO_ACCELERATOR", "this host has no accelerator", fix);
  }
  if (others.length === 0) return only;
  const choices = listChoices(working.map(({ vendor }) => `--kind ${vendor.kind}`));
  throw usageError("this host has several kinds of accelerator", `Choose one with ${choices}.`);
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

/** Says why a device could never be granted to this request, if so. */
function refusals(machine: Machine, parent: Claim | undefined): (device: FoundDevice) => ChipmuxError | undefined {
  const pool = readPool(machine);
  return ({ id, unusable }) => {
    if (parent && !parent.devices.includes(id)) {
      const message = `${id} is not part of the enclosing lease, ${parent.id}`;
      return new ChipmuxError("OUTSIDE_LEASE", message, `Choose among ${parent.devices.join(", ")}.`);
    }
    if (unusable)
      return new ChipmuxError("DEVICE_UNUSABLE", `${id} is unusable: ${unusable}`, "Choose another device.");
    const setting = pool(id);
    if (!setting) return undefined;
    return new ChipmuxError("OUTSIDE_POOL", `${id} is kept out of the pool by ${setting}`, "Choose another device.");
  };
}

async function openedByUser(machine: Machine, eligible: FoundDevice[]): Promise<FoundDevice[]> {
  const { leases } = readClaims(machine);
  const { byDevice } = await findHolders(machine, eligible, leases);
  const unleased = eligible.filter(({ id }) => !leases.some(({ devices }) => devices.includes(id)));
  const opened = unleased.filter(({ id }) => byDevice.get(id)?.some(({ process }) => process?.uid === ownUid()));
  if (opened.length > 0) return opened;
  throw usageError("there is nothing to adopt: you have no device open without a lease", "Leave out --adopt.");
}

async function shapesOf(vendor: Vendor, all: FoundDevice[]): Promise<Shapes | undefined> {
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

function tooFew(kind: string, count: number, eligible: number, refused: ChipmuxError[]): ChipmuxError {
  const [first] = refused;
  if (eligible === 0 && !first) {
    return new ChipmuxError("NO_ACCELERATOR", `this host has no ${kind} device`, "See `chipmux ls` for what it has.");
  }
  const others = refused.length > 1 ? `, and ${plural(refused.length - 1, "other")} cannot be leased either` : "";
  const limit = first ? `only ${eligible} can be leased: ${first.message}${others}` : `this host has ${eligible}`;
  const fix = eligible > 0 ? `Ask for ${eligible} or fewer.` : "See `chipmux ls` for the state of each.";
  return new ChipmuxError("NOT_ENOUGH_DEVICES", `${plural(count, `${kind} device`)} asked for, but ${limit}`, fix);
}

function badShape(kind: string, count: number, eligible: FoundDevice[], shapes: Shapes, named: boolean): ChipmuxError {
  const sets = shapes.get(count);
  if (named && sets) {
    const message = `${idsOf(eligible).join(",")} cannot work together`;
    return new ChipmuxError(
      "INVALID_SHAPE",
      message,
      `Choose ${listChoices(sets.slice(0, MOST_SETS_SUGGESTED).map((set) => set.join(",")))}.`,
    );
  }
  const sizes = [...shapes.keys()].filter((size) => named || place({ count: size, free: eligible, shapes }));
  const message = sets
    ? `every block of ${count} ${kind} devices has one that cannot be leased`
    : `${count} ${kind} devices cannot work together`;
  return new ChipmuxError("INVALID_SHAPE", message, `Ask for ${listChoices(sizes)}.`);
}
