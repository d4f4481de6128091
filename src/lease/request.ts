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
import { type Allowance, allowanceOf, parsePolicy, readPolicyFile, warnOfUnknownKinds } from "./policy.js";
import { refuseCount, refuseDevice, refuseShape, refuseShare, requireWholeHost } from "./refusals.js";

/** What was asked for, and of which devices. */
interface Terms extends ChosenKind {
  machine: Machine;
  vendors: readonly Vendor[];
  chips: number | "all";
  /** Exactly these, if any were named. */
  named?: FoundDevice[];
  shapes?: Shapes;
  /** The lease that this process runs under, which the request subdivides. */
  enclosing?: EnclosingLease;
  adopt: boolean;
  joinSlice: boolean;
  isolated: boolean;
  waitMs: number;
  note?: string;
  name?: string;
  /** The text of the host's pool and policy, and what the policy says to this user. */
  rules: { pool: string; policy: string };
  allowance: Allowance;
  avoidance?: Avoidance;
}

/** Devices on which a job has failed, by id. */
export interface Avoidance {
  /** Each list is left out, in this order, unless that would leave the request no way to be granted. */
  shunned: readonly (readonly string[])[];
  /** These are granted only if no others are free. */
  disfavoured: readonly string[];
}

/** Terms that have been checked against this host: they could be granted if the devices were free. */
export interface Request extends Terms {
  /** Those that could be part of the grant. */
  candidates: FoundDevice[];
  count: number;
}

/** Throws at once for whatever no amount of waiting would grant. */
export async function resolveRequest(
  machine: Machine,
  options: LeaseOptions,
  { isolated = false, forHold = false } = {},
): Promise<Request> {
  checkLeaseOptions(options);
  const { adopt = false, joinSlice = false, note, name } = options;
  const waitMs = patienceOf(options);
  const ids = options.devices && parseDeviceIds(options.devices);
  const kind = await chooseKind(machine, options.kind, ids);
  const scope = {
    ...kind,
    machine,
    vendors: await loadVendors(machine),
    enclosing: findLeaseToSubdivide(machine, kind, forHold),
  };
  const adopted = adopt && !ids && !options.chips ? await openedByUser(scope) : undefined;
  const named = ids ? pickDevices(kind.all, ids) : adopted;
  const chips = chipsOf(options, named);

  const terms = {
    ...scope,
    chips,
    named,
    shapes: await shapesOf(kind),
    adopt,
    joinSlice,
    isolated,
    waitMs,
    note,
    name,
  };
  const rules = { pool: readPoolFile(machine), policy: readPolicyFile(machine) };
  const request = fitToRules({ ...terms, rules, allowance: readAllowance(scope, rules.policy) });
  // Whatever the vendor would refuse, it should refuse before the wait rather than after.
  await askVendor(request, pickDevices(kind.all, place({ ...request, free: request.candidates }) ?? []));
  return request;
}

function patienceOf({ wait = true }: LeaseOptions): number {
  if (typeof wait !== "boolean") return parseDuration(wait, "wait");
  return wait ? Number.POSITIVE_INFINITY : 0;
}

function chipsOf({ chips, joinSlice }: LeaseOptions, named: FoundDevice[] | undefined): number | "all" {
  if (chips === undefined) return named || joinSlice ? "all" : 1;
  if (!named || chips === "all" || chips === named.length) return chips;
  throw usageError(`${chips} chips were asked for, but ${plural(named.length, "device")} named`, "Leave out --chips.");
}

function readAllowance(scope: Pick<Terms, "machine" | "vendors" | "vendor" | "enclosing">, text: string): Allowance {
  const policy = parsePolicy(text);
  warnOfUnknownKinds(scope.machine, policy, scope.vendors);
  const allowance = allowanceOf(policy, ownUid(), scope.vendor);
  // A request inside a lease adds nothing to what its user has, and shares no queue with other users.
  return scope.enclosing ? { ...allowance, mostDevices: undefined, takesTurns: false } : allowance;
}

/** A pool that can no longer be read has changed too, and `obeyRules` then says why. */
export function haveRulesChanged(request: Request): boolean {
  return orUndefined(() => readRulesAgain(request)) !== request.rules;
}

/** The same request under the pool and the policy as they are now. Throws if they leave it no way to be granted. */
export function obeyRules(request: Request): Request {
  const rules = readRulesAgain(request);
  if (rules === request.rules) return request;
  // A slip in editing the policy must not empty the queue. It is reported to new requests.
  const allowance = orUndefined(() => readAllowance(request, rules.policy)) ?? request.allowance;
  return fitToRules({ ...request, rules, allowance });
}

function readRulesAgain({ machine, rules }: Request): Request["rules"] {
  const [pool, policy] = [readPoolFile(machine), orUndefined(() => readPolicyFile(machine)) ?? rules.policy];
  return pool === rules.pool && policy === rules.policy ? rules : { pool, policy };
}

/** The same request without the devices, by id, that have turned out unusable. Throws if it needs them. */
export function avoidUnusable(request: Request, reasons: ReadonlyMap<string, string>): Request {
  const mark = (device: FoundDevice) => ({ ...device, unusable: reasons.get(device.id) ?? device.unusable });
  return fitToRules({ ...request, all: request.all.map(mark), named: request.named?.map(mark) });
}

export function withAvoidance(request: Request, avoidance: Avoidance | undefined): Request {
  return avoidance ? fitToRules({ ...request, avoidance }) : request;
}

/** Works out the count and the candidates, or throws the reason why the terms could never be granted. */
function fitToRules(terms: Terms): Request {
  const { machine, vendors, vendor, all, chips, named, shapes, enclosing, joinSlice, rules, allowance } = terms;
  const pool = readPool(machine, vendors, rules.pool);
  const refusalsOf = (devices: FoundDevice[]) =>
    devices.flatMap((device) => refuseDevice(device, enclosing, pool) ?? []);
  const [refusal] = refusalsOf(named ?? []);
  if (refusal) throw refusal;
  if (joinSlice && vendor.slice && !named) requireWholeHost(refusalsOf(all));

  const leasable = all.filter((device) => !refuseDevice(device, enclosing, pool));
  const eligible = named ?? leasable;
  const most = allowance.mostDevices ?? Number.POSITIVE_INFINITY;
  const largest = () => possibleCounts(leasable, shapes).findLast((count) => joinSlice || count <= most) ?? 1;
  const count = chips === "all" ? (named?.length ?? largest()) : chips;
  if (count > eligible.length) throw refuseCount(vendor.kind, count, { leasable, shapes }, refusalsOf(all));
  const candidates = candidatesAmong(eligible, count, terms);
  if (shapes && candidates.length === 0) throw refuseShape(vendor.kind, count, { leasable, shapes }, named);
  if (count > most) throw refuseShare(vendor.kind, count, most);
  return { ...terms, candidates: withoutShunned(candidates, count, terms), count };
}

/** Those of `devices` that are part of a valid set among them. */
function candidatesAmong(devices: FoundDevice[], count: number, { shapes }: Terms): FoundDevice[] {
  if (!shapes) return devices.length >= count ? devices : [];
  const ids = new Set(validSetsAmong(devices, shapes, count).flat());
  return devices.filter(({ id }) => ids.has(id));
}

function withoutShunned(candidates: FoundDevice[], count: number, terms: Terms): FoundDevice[] {
  return (terms.avoidance?.shunned ?? []).reduce((left, ids) => {
    const others = left.filter(({ id }) => !ids.includes(id));
    const narrower = candidatesAmong(others, count, terms);
    return narrower.length > 0 ? narrower : left;
  }, candidates);
}

function findLeaseToSubdivide(
  machine: Machine,
  { vendor, all }: ChosenKind,
  forHold: boolean,
): EnclosingLease | undefined {
  const enclosing = findEnclosingLease(machine, vendor.kind, all);
  if (enclosing) checkMaySubdivide(enclosing, vendor.kind);
  // A hold inside a hold could outlast it, and so pass everyone who is waiting for the first to end.
  return forHold && enclosing?.record?.type === "hold" ? undefined : enclosing;
}

async function openedByUser({
  machine,
  vendors,
  all,
  enclosing,
}: Pick<Terms, "machine" | "vendors" | "all" | "enclosing">) {
  const pool = readPool(machine, vendors);
  const eligible = all.filter((device) => !refuseDevice(device, enclosing, pool));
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
