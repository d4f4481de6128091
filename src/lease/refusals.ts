import { ChipmuxError } from "../common/errors.js";
import { listChoices, plural } from "../common/text.js";
import type { Claim } from "../inventory/claims.js";
import { type FoundDevice, idsOf } from "../inventory/discovery.js";
import type { Pool } from "../inventory/pool.js";
import { place, type Shapes } from "./placement.js";

// Why a request could never be granted, however long it waited.

const MOST_SETS_SUGGESTED = 4;

/** Undefined if the device could be leased. */
export function refuseDevice(device: FoundDevice, parent: Claim | undefined, pool: Pool): ChipmuxError | undefined {
  const { id, unusable } = device;
  if (parent && !parent.devices.includes(id)) {
    const message = `${id} is not part of the enclosing lease, ${parent.id}`;
    return new ChipmuxError("OUTSIDE_LEASE", message, `Choose among ${parent.devices.join(", ")}.`);
  }
  const fix = "Choose another device.";
  if (unusable) return new ChipmuxError("DEVICE_UNUSABLE", `${id} is unusable: ${unusable}`, fix);
  const setting = pool(device);
  return setting ? new ChipmuxError("OUTSIDE_POOL", `${id} is kept out of the pool by ${setting}`, fix) : undefined;
}

export function refuseCount(kind: string, count: number, eligible: number, refused: ChipmuxError[]): ChipmuxError {
  const [first] = refused;
  if (eligible === 0 && !first) {
    return new ChipmuxError("NO_ACCELERATOR", `this host has no ${kind} device`, "See `chipmux ls` for what it has.");
  }
  const others = refused.length > 1 ? `, and ${plural(refused.length - 1, "other")} cannot be leased either` : "";
  const limit = first ? `only ${eligible} can be leased: ${first.message}${others}` : `this host has ${eligible}`;
  const fix = eligible > 0 ? `Ask for ${eligible} or fewer.` : "See `chipmux ls` for the state of each.";
  return new ChipmuxError("NOT_ENOUGH_DEVICES", `${plural(count, `${kind} device`)} asked for, but ${limit}`, fix);
}

export function refuseShape(
  kind: string,
  count: number,
  eligible: FoundDevice[],
  shapes: Shapes,
  named: boolean,
): ChipmuxError {
  const sets = shapes.get(count);
  if (named && sets) {
    const message = `${idsOf(eligible).join(",")} cannot work together`;
    const suggested = sets.slice(0, MOST_SETS_SUGGESTED).map((set) => set.join(","));
    return new ChipmuxError("INVALID_SHAPE", message, `Choose ${listChoices(suggested)}.`);
  }
  const sizes = [...shapes.keys()].filter((size) => named || place({ count: size, free: eligible, shapes }));
  const message = sets
    ? `every block of ${count} ${kind} devices has one that cannot be leased`
    : `${count} ${kind} devices cannot work together`;
  return new ChipmuxError("INVALID_SHAPE", message, `Ask for ${listChoices(sizes)}.`);
}
