import { usageError } from "../../common/errors.js";
import type { DType, TypedArray } from "../array/dtype.js";
import type { Spec } from "../array/shape.js";
import { parseIndex, sameShape } from "../array/shape.js";
import type { Context } from "../device/context.js";
import type { DeviceBuffer, Shards } from "../driver.js";
import { DeviceStorage } from "./storage.js";
import { notTraceable, Trace } from "./trace.js";
import { contiguousAs, downloadSync, movedTo, packedFor } from "./transfer.js";
import type { Sharding } from "./types.js";
import { View } from "./view.js";

// How a tensor lies on the devices of a mesh.

/** The axis to split along, or undefined to replicate. */
export function parseShard({ device }: Context, shard: unknown, rank: number): number | undefined {
  if (shard === undefined || shard === null) return undefined;
  if (!device.members) throw usageError(`${device.id} is one device, and has no shards`, "Shard it over a Mesh.");
  return parseIndex(shard, rank, "a dimension to shard");
}

/** Undefined unless it is on a mesh. That of a view is what its copy would have. */
export function shardingOf(view: View): Sharding | undefined {
  if (!view.live().storage.context.device.members) return undefined;
  const parts = partsOf(view);
  const axis = parts.findIndex((count) => count > 1);
  return { shard: axis < 0 ? null : axis, parts: [...parts] };
}

function partsOf(view: View): readonly number[] {
  if (Trace.current) throw notTraceable("ask how a tensor is sharded");
  if (view.spec.size === 0) return view.spec.shape.map(() => 1);
  using packed = contiguousAs(view);
  return shardsOf(view.storage.context).partsOf(packed.buffer());
}

/** On a mesh, split along `axis` or else replicated. If nothing changes, it is a view. */
export function placed(view: View, mesh: Context, dtype: DType, axis: number | undefined): View {
  if (Trace.current && axis !== undefined) throw notTraceable("shard a tensor");
  if (Trace.current || view.live().spec.size === 0) return movedTo(view, mesh, dtype);
  if (view.storage.context.device !== mesh.device) {
    using packed = packedFor(view, dtype);
    using arrived = uploadAlong(mesh, packed.spec, downloadSync(packed), axis);
    return contiguousAs(arrived, dtype);
  }
  using near = movedTo(view, mesh, dtype);
  const wanted = near.spec.shape.map((_, each) => (each === axis ? (mesh.device.members?.length as number) : 1));
  if (sameShape(partsOf(near), wanted)) return near.with();
  using packed = contiguousAs(near);
  return viewOfNew(mesh, (shards) => shards.copyAlong(packed.buffer(), axis));
}

/** The array must have elements. */
export function uploadAlong(mesh: Context, spec: Spec, data: TypedArray, axis: number | undefined): View {
  return viewOfNew(mesh, (shards) => shards.uploadAlong(spec, data, axis));
}

function viewOfNew(mesh: Context, make: (shards: Shards) => DeviceBuffer): View {
  mesh.assertOpen().makeRoom();
  const buffer = make(shardsOf(mesh));
  return new View(new DeviceStorage(mesh, buffer.spec, buffer));
}

function shardsOf({ device }: Context): Shards {
  return device.backend.shards as Shards;
}
