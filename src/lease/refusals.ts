import { ChipmuxError } from "../common/errors.js";
import { listChoices, plural } from "../common/text.js";
import { type FoundDevice, idsOf } from "../inventory/discovery.js";
import type { Pool } from "../inventory/pool.js";
import type { EnclosingLease } from "./enclosing.js";
import { possibleCounts, type Shapes, validSetsAmong } from "./placement.js";
import { POLICY_FILE } from "./policy.js";

// Why a request could never be granted, however long it waited. Each fix names only what would be granted.

const MOST_SETS_SUGGESTED = 4;

/** Undefined if the device could be leased. */
export function refuseDevice(
  device: FoundDevice,
  enclosing: EnclosingLease | undefined,
  pool: Pool,
): ChipmuxError | undefined {
  const { id, unusable } = device;
  if (enclosing && !enclosing.devices.includes(id)) {
    const message = `${id} is not part of the enclosing lease, ${enclosing.id}`;
    return new ChipmuxError("OUTSIDE_LEASE", message, `Choose among ${enclosing.devices.join(", ")}.`);
  }
  const fix = "Choose another device.";
  if (unusable) return new ChipmuxError("DEVICE_UNUSABLE", `${id} is unusable: ${unusable}`, fix);
  const setting = pool(device);
  return setting ? new ChipmuxError("OUTSIDE_POOL", `${id} is kept out of the pool by ${setting}`, fix) : undefined;
}

export function requireWholeHost([refusal]: ChipmuxError[]): void {
  if (!refusal) return;
  const message = `joining the slice takes every device of this host, but ${refusal.message}`;
  throw new ChipmuxError("NOT_ENOUGH_DEVICES", message, "Leave out --join-slice to run on this host alone.");
}

/** What a request has to choose from. */
interface Choice {
  leasable: FoundDevice[];
  shapes?: Shapes;
}

function suggestCounts({ leasable, shapes }: Choice): string {
  const counts = possibleCounts(leasable, shapes);
  if (counts.length === 0) return "See `chipmux ls` for the state of each.";
  const hasGaps = counts.at(-1) !== counts.length;
  return `Ask for ${hasGaps || counts.length <= 2 ? listChoices(counts) : `${counts.length} or fewer`}.`;
}

export function refuseCount(kind: string, count: number, choice: Choice, refused: ChipmuxError[]): ChipmuxError {
  const [first] = refused;
  const { length } = choice.leasable;
  if (length === 0 && !first) {
    return new ChipmuxError("NO_ACCELERATOR", `this host has no ${kind} device`, "See `chipmux ls` for what it has.");
  }
  const others = refused.length > 1 ? `, and ${plural(refused.length - 1, "other")} cannot be leased either` : "";
  const limit = first ? `only ${length} can be leased: ${first.message}${others}` : `this host has ${length}`;
  const message = `${plural(count, `${kind} device`)} asked for, but ${limit}`;
  return new ChipmuxError("NOT_ENOUGH_DEVICES", message, suggestCounts(choice));
}

export function refuseShare(kind: string, count: number, most: number): ChipmuxError {
  const message = `${plural(count, `${kind} device`)} asked for, but ${POLICY_FILE} allows you ${most} at once`;
  return new ChipmuxError("AGAINST_POLICY", message, "Ask for fewer: `--chips all` is the most that you may have.");
}

export function refuseShape(
  kind: string,
  count: number,
  choice: Required<Choice>,
  named?: FoundDevice[],
): ChipmuxError {
  const others = validSetsAmong(choice.leasable, choice.shapes, count);
  if (named && others.length > 0) {
    const message = `${idsOf(named).join(",")} cannot work together`;
    const suggested = others.slice(0, MOST_SETS_SUGGESTED).map((set) => set.join(","));
    return new ChipmuxError("INVALID_SHAPE", message, `Choose ${listChoices(suggested)}.`);
  }
  const message = choice.shapes.has(count)
    ? `every block of ${count} ${kind} devices has one that cannot be leased`
    : `${count} ${kind} devices cannot work together`;
  return new ChipmuxError("INVALID_SHAPE", message, suggestCounts(choice));
}
