import { type DType, parseDType, type TypedArray } from "../array/dtype.js";
import { newArray } from "../array/memory.js";
import { type ScalarValue, widened } from "../array/scalar.js";
import { asNumber, type Spec } from "../array/shape.js";
import { retaining } from "../async/lifetime.js";
import type { Context } from "../device/context.js";
import type { DeviceBuffer } from "../driver.js";
import { copy } from "../operators/structure.js";
import { apply } from "./dispatch.js";
import { DeviceStorage } from "./storage.js";
import { notTraceable, Trace } from "./trace.js";
import { View } from "./view.js";

// Moves elements between the host, devices and dtypes.

export function parseTensorDType({ device }: Context, given: unknown): DType {
  return parseDType(given, device.tensors.dtypes, `a tensor on ${device.id}`);
}

/** @param axis On a mesh, the one to split it along. */
export function upload(context: Context, spec: Spec, data: TypedArray, axis?: number): View {
  const { device } = context.assertOpen();
  const { tensors } = device;
  context.makeRoom();
  const send = () => (axis === undefined ? tensors.upload(spec, data) : device.shards.uploadAlong(spec, data, axis));
  const view = new View(new DeviceStorage(context, spec, spec.size > 0 ? send() : undefined));
  return Trace.current?.constant(view) ?? view;
}

/** A contiguous copy. */
export function cloned(view: View, dtype = view.spec.dtype): View {
  return apply(copy, [view], [dtype, view.spec.shape]);
}

/** A view of the same storage if that is contiguous and of this dtype, and otherwise a copy. */
export function contiguousAs(view: View, dtype = view.spec.dtype): View {
  return view.contiguous && dtype === view.spec.dtype ? view.with() : cloned(view, dtype);
}

function read<T>(view: View, download: (buffer: DeviceBuffer) => T): T | TypedArray {
  if (Trace.current) throw notTraceable("read a tensor's values");
  if (view.live().spec.size === 0) return newArray(view.spec);
  if (view.contiguous) return download(view.buffer());
  using packed = cloned(view);
  return download(packed.buffer());
}

export function download(view: View): Promise<TypedArray> {
  const { device } = view.live().storage.context;
  return retaining([device.uses], async () => read(view, (buffer) => device.tensors.download(buffer)));
}

export function downloadSync(view: View): TypedArray {
  return read(view, (buffer) => view.storage.context.device.tensors.downloadSync(buffer));
}

/** As JavaScript values. An int64 is a number where that loses nothing. */
export function elementsOf(view: View): ScalarValue[] {
  const { dtype } = view.spec;
  using readable = contiguousAs(view, widened(dtype));
  return Array.from(downloadSync(readable) as ArrayLike<number | bigint>, (value) =>
    dtype === "bool" ? value !== 0 : (asNumber(value) as number | bigint),
  );
}

/** Between two Accelerators it is always a copy, so that each can be disposed of by itself. */
export function movedTo(view: View, context: Context, dtype: DType): View {
  if (context === view.live().storage.context) return dtype === view.spec.dtype ? view.with() : cloned(view, dtype);
  if (context.device === view.storage.context.device) return apply(copy, [view], [dtype, view.spec.shape], context);
  return sentTo(view, context, dtype);
}

/** Copies by way of the host. The source's device converts the dtype, unless it lacks that dtype. */
export function sentTo(view: View, context: Context, dtype: DType, axis?: number): View {
  using packed = contiguousAs(view, view.storage.context.device.tensors.dtypes.includes(dtype) ? dtype : undefined);
  using arrived = upload(context, packed.spec, downloadSync(packed), axis);
  return contiguousAs(arrived, dtype);
}
