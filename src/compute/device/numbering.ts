import { groupBy } from "../../common/collections.js";
import { ChipmuxError, usageError } from "../../common/errors.js";
import { plural } from "../../common/text.js";
import type { Machine } from "../../host/machine.js";
import { discover, type FoundDevice, idsOf, kindOf } from "../../inventory/discovery.js";
import { findEnclosingLease } from "../../lease/enclosing.js";
import { HOST_DEVICE } from "../drivers/host-device.js";
import { OPENING_NOTE, ownLeases } from "./own-leases.js";

// What the number in `new Accelerator(0)` means.

/** Counts among the accelerators that this process has leased, or else those of its enclosing lease, or else the host's. */
export async function nthAccelerator(machine: Machine, n: number): Promise<string> {
  const found = await discover(machine);
  const leased = leasedAmong(machine, found);
  const ids = leased ?? visibleAmong(found);
  requireOneKind(ids);
  const id = (leased ? undefined : withVendorsNumber(found, n)) ?? ids[n];
  if (id) return id;
  const have = `${leased ? "this process has leased" : "this host has"} ${plural(ids.length, "accelerator")}`;
  const fix = `They count from 0: ${ids.join(", ")}.`;
  throw new ChipmuxError("NO_SUCH_DEVICE", `there is no accelerator ${n}: ${have}`, fix);
}

/** Undefined if there are none. A lease that was taken by opening a device must not change what a number means. */
function leasedAmong(machine: Machine, found: FoundDevice[]): string[] | undefined {
  const askedFor = ownLeases(machine).flatMap(({ note, devices }) => (note === OPENING_NOTE ? [] : devices));
  return [askedFor, inheritedDevices(machine, found)]
    .map((ids) => idsOf(found).filter((id) => ids.includes(id)))
    .find(({ length }) => length > 0);
}

/** The devices of the leases that this process runs under. */
function inheritedDevices(machine: Machine, found: FoundDevice[]): string[] {
  const byKind = [...groupBy(found, ({ vendor }) => vendor.kind)];
  return byKind.flatMap(([kind, all]) => findEnclosingLease(machine, kind, all)?.devices ?? []);
}

/** As the runtimes do, this skips what a scheduler's variable hides and what a container was not given. */
function visibleAmong(found: FoundDevice[]): string[] {
  const shown = found.filter(({ device, unusable }) => !device.hiddenBy && !(unusable && device.nodes.length === 0));
  return idsOf(shown.length > 0 ? shown : found);
}

/** Some vendors' own APIs go by the number of a device's node. With a device hidden, they count instead. */
function withVendorsNumber(found: FoundDevice[], n: number): string | undefined {
  if (found.some(({ device }) => device.hiddenBy)) return undefined;
  return found.find(({ device }) => "number" in device && device.number === n)?.id;
}

function requireOneKind(ids: readonly string[]): void {
  const kinds = [...new Set(ids.map(kindOf))];
  if (kinds.length === 0) {
    const fix = `To compute on the CPU, name it: "${HOST_DEVICE}".`;
    throw new ChipmuxError("NO_ACCELERATOR", "this host has no accelerator", fix);
  }
  if (kinds.length > 1)
    throw usageError(
      `a number cannot choose between ${kinds.join(" and ")} devices`,
      `Give an id, such as "${ids[0]}".`,
    );
}
