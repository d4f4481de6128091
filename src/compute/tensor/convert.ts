import { kindOf } from "../../inventory/discovery.js";
import { byName, isPlainObject } from "../array/arguments.js";
import { Context } from "../device/context.js";
import { HOST_DEVICE } from "../drivers/host-device.js";
import { parseShard, placed } from "./sharding.js";
import { movedTo, parseTensorDType } from "./transfer.js";
import type { View } from "./view.js";

/**
 * What `tensor.to` gives. On a mesh it is replicated or split as asked, unless only a dtype or the tensor's own id is given.
 * @param target An Accelerator, a Mesh, the id of one that is open, a dtype, or those by name.
 * @param more A dtype, or that and `shard` by name.
 */
export function converted(view: View, target: unknown, more: unknown): View {
  const { context: own } = view.storage;
  if (isPlainObject(target)) {
    const [device, dtype, shard] = byName([target], ["device", "dtype", "shard"]);
    return converted(view, device ?? own.device.id, { dtype, shard });
  }
  if (target === kindOf(HOST_DEVICE)) return converted(view, HOST_DEVICE, more);
  if (typeof target === "string" && !target.includes(":")) return movedTo(view, own, parseTensorDType(own, target));
  const [named, shard] = isPlainObject(more) ? byName([more], ["dtype", "shard"]) : [more];
  const isStaying = target === own.device.id;
  const context = isStaying ? own : Context.of(target);
  const dtype = parseTensorDType(context, named ?? view.spec.dtype);
  const axis = parseShard(context, shard, view.spec.shape.length);
  const isPlaced = context.device.members && !(isStaying && axis === undefined);
  return isPlaced ? placed(view, context, dtype, axis) : movedTo(view, context, dtype);
}
