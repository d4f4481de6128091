import { ChipmuxError, usageError } from "../common/errors.js";
import { listChoices } from "../common/text.js";
import type { Machine } from "../host/machine.js";
import { discoverKind, type FoundDevice, kindOf } from "../inventory/discovery.js";
import { loadVendors, vendorOfKind } from "../inventory/registry.js";
import { orWarning } from "../inventory/vendor-call.js";
import type { Vendor } from "../vendors/vendor.js";

export interface ChosenKind {
  vendor: Vendor;
  /** Every device of the kind. */
  all: FoundDevice[];
}

/** The kind that was named, or else that of the enclosing lease, or else the host's only accelerator. */
export async function chooseKind(
  machine: Machine,
  kind: string | undefined,
  ids: string[] | undefined,
): Promise<ChosenKind> {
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

async function soleAccelerator(machine: Machine, vendors: readonly Vendor[]): Promise<ChosenKind> {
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
