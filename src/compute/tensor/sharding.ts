import type { DType } from "../array/dtype.js";
import { parseIndex, sameShape } from "../array/shape.js";
import type { Context } from "../device/context.js";
import { DeviceStorage } from "./storage.js";
import { notTraceable, Trace } from "./trace.js";
import { contiguousAs, movedTo, sentTo } from "./transfer.js";
import type { Sharding } from "./types.js";
import { View } from "./view.js";

// How a tensor lies on the devices of a mesh.

/** The axis to split along, or undefined to replicate. */
export function parseShard({ device }: Context, shard: unknown, rank: number, of = ""): number | undefined {
  if (shard === undefined || shard === null) return undefined;
  device.requireMesh();
  return parseIndex(shard, rank, `a dimension to shard${of && ` in ${of}`}`);
}

/** Undefined unless it is on a mesh. A view reports the sharding that a copy of it would have. */
export function shardingOf(view: View): Sharding | undefined {
  if (!view.storage.context.device.members) return undefined;
  const parts = partsOf(view.live());
  const axis = parts.findIndex((count) => count > 1);
  return { shard: axis < 0 ? null : axis, parts: [...parts] };
}

function partsOf(view: View): readonly number[] {
  if (Trace.current) throw notTraceable("ask how a tensor is sharded");
  if (view.spec.size === 0) return view.spec.shape.map(() => 1);
  using packed = contiguousAs(view);
  return view.storage.context.device.shards.partsOf(packed.buffer());
}

/** On a mesh, split along `axis` or else replicated. If nothing changes, it is a view. */
export function placed(view: View, mesh: Context, dtype: DType, axis: number | undefined): View {
  const { device } = mesh;
  if (view.live().storage.context.device !== device) return sentTo(view, mesh, dtype, axis);
  if (Trace.current && axis !== undefined) throw notTraceable("shard a tensor");
  using near = movedTo(view, mesh, dtype);
  const wanted = near.spec.shape.map((_, each) => (each === axis ? (device.members?.length as number) : 1));
  if (Trace.current || near.spec.size === 0 || sameShape(partsOf(near), wanted)) return near.with();
  using packed = contiguousAs(near);
  mesh.makeRoom();
  return new View(new DeviceStorage(mesh, packed.spec, device.shards.copyAlong(packed.buffer(), axis)));
}
