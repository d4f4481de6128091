import { ChipmuxError } from "../../common/errors.js";
import type { Machine } from "../../host/machine.js";
import { type FoundDevice, idsOf } from "../../inventory/discovery.js";
import type { ChosenKind } from "../../lease/choose-kind.js";
import { shapesOf } from "../../lease/request.js";
import { withoutMissingMounts } from "./handover.js";
import { type ContainerNeeds, containerNeeds } from "./needs.js";

/** The first with `hostPath` and with names that start with a digit. Engines refuse a version newer than they know. */
const CDI_VERSION = "0.5.0";
/** Our own, so that no name in a vendor's spec is ever shadowed. */
const CDI_VENDOR = "chipmux.dev";
const MOST_SETS = 64;

interface ContainerEdits {
  deviceNodes: { path: string; hostPath: string; permissions: "rw" }[];
  mounts: { hostPath: string; containerPath: string; options: string[] }[];
  env?: string[];
}

export interface CdiSpec {
  cdiVersion: string;
  kind: string;
  devices: { name: string; containerEdits: ContainerEdits }[];
}

/**
 * When CDI devices are combined, the last one's variables replace the others'. So a device such as `0` has only its
 * nodes, and may be combined, while `set-0_1` and `all` have all that the runtime needs, and must stand alone.
 */
export async function cdiSpec(machine: Machine, kind: ChosenKind): Promise<CdiSpec> {
  const { vendor, all } = kind;
  const ids = idsOf(describable(machine, all));
  if (ids.length === 0) {
    const fix = "Run this on the host, not in a container. See `chipmux ls` for the state of each device.";
    throw new ChipmuxError("NO_ACCELERATOR", `this host has no usable ${vendor.kind} device with a node`, fix);
  }
  const indexOf = (id: string) => id.slice(vendor.kind.length + 1);
  const needsOf = async (set: readonly string[], isolated: boolean) =>
    withoutMissingMounts(machine, await containerNeeds(machine, set, { isolated }));

  const shapes = await shapesOf(kind);
  const valid = shapes ? [...shapes.values()].flat() : [...ids.map((id) => [id]), ids];
  const sets = valid.filter((set) => set.every((id) => ids.includes(id)));
  const whole = sets.find((set) => set.length === ids.length);
  const parts = sets.filter((set) => set.length < ids.length).slice(0, MOST_SETS);

  const devices: CdiSpec["devices"] = [];
  const add = (name: string, containerEdits: ContainerEdits) => devices.push({ name, containerEdits });
  for (const id of ids) add(indexOf(id), bareEdits(await needsOf([id], false)));
  for (const set of whole ? [...parts, whole] : parts) {
    const edits = fullEdits(await needsOf(set, true));
    add(`set-${set.map(indexOf).join("_")}`, edits);
    if (set === whole) add("all", edits);
  }
  return { cdiVersion: CDI_VERSION, kind: `${CDI_VENDOR}/${vendor.kind}`, devices };
}

/** The devices that a spec can hand over. It warns of those that are unusable. */
export function describable(machine: Machine, devices: readonly FoundDevice[]): FoundDevice[] {
  for (const { id, unusable } of devices) if (unusable) machine.warn(`${id} is left out: ${unusable}`);
  return devices.filter(({ unusable, device }) => !unusable && device.nodes.length > 0);
}

function bareEdits({ nodes, mounts }: ContainerNeeds): ContainerEdits {
  return {
    deviceNodes: nodes.map(({ hostPath, containerPath }) => ({ path: containerPath, hostPath, permissions: "rw" })),
    mounts: mounts.map(({ readOnly, ...paths }) => ({ ...paths, options: ["bind", readOnly ? "ro" : "rw"] })),
  };
}

function fullEdits(needs: ContainerNeeds): ContainerEdits {
  return { ...bareEdits(needs), env: Object.entries(needs.env).map(([name, value]) => `${name}=${value}`) };
}
