import { BUILT_IN_VENDORS } from "../vendors/built-in.js";
import type { Vendor } from "../vendors/vendor.js";

// Ports follow from a lease's first device, so the device's lock keeps them apart and they need no lock of their own.
// They lie above those of Ray's workers, and below torchrun's defaults and those that the kernel hands out.

const FIRST_PORT = 20_000;
const PORTS_PER_LEASE = 2;
/** A lease and those nested in it may all start at the same device. */
const LEVELS = 4;
const MOST_ACCELERATORS = 32;
const MOST_CORES = 512;
const PLUGIN_RANGES = 16;

export interface Ports {
  torch: number;
  jax: number;
}

/** @param level How many enclosing leases start at the same device. */
export function portsOf(known: readonly Vendor[], vendor: Vendor, index: number, level: number): Ports {
  const { first, size } = rangeOf(known, vendor);
  const torch = FIRST_PORT + ((first + (index % size)) * LEVELS + (level % LEVELS)) * PORTS_PER_LEASE;
  return { torch, jax: torch + 1 };
}

/** The numbers that stand for a kind's devices. */
function rangeOf(known: readonly Vendor[], { kind }: Vendor): { first: number; size: number } {
  let first = 0;
  for (const builtIn of BUILT_IN_VENDORS) {
    const size = builtIn.onRequest ? MOST_CORES : MOST_ACCELERATORS;
    if (builtIn.kind === kind) return { first, size };
    first += size;
  }
  const plugins = known.filter((vendor) => !BUILT_IN_VENDORS.includes(vendor)).map((plugin) => plugin.kind);
  return { first: first + pluginRange(plugins, kind) * MOST_ACCELERATORS, size: MOST_ACCELERATORS };
}

/**
 * By its name, since users list different plugins, in different orders. A range that is taken gives way to the next.
 */
function pluginRange(kinds: readonly string[], kind: string): number {
  const taken = new Set<number>();
  const take = (name: string) => {
    let range = [...name].reduce((hash, letter) => (hash * 31 + letter.charCodeAt(0)) % 65_521, 0) % PLUGIN_RANGES;
    while (taken.has(range) && taken.size < PLUGIN_RANGES) range = (range + 1) % PLUGIN_RANGES;
    taken.add(range);
    return range;
  };
  for (const earlier of kinds.filter((other) => other < kind).sort()) take(earlier);
  return take(kind);
}
