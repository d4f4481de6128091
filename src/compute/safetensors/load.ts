import { ChipmuxError, usageError } from "../../common/errors.js";
import { checkOptionNames } from "../../common/options.js";
import { discardArray } from "../../host/free-memory.js";
import { describe } from "../array/describe.js";
import { arrayTypeOf, type DType, isFloat, parseDType, type TypedArray } from "../array/dtype.js";
import { isHalf } from "../array/halves.js";
import { newArray } from "../array/memory.js";
import { type Spec, specOf, withinLimits } from "../array/shape.js";
import { widenHalves } from "../array/widen.js";
import { retaining } from "../async/lifetime.js";
import { Context } from "../device/context.js";
import type { Content } from "../files/content.js";
import { fromData } from "../tensor/from-data.js";
import { parseShard } from "../tensor/sharding.js";
import { Tensor } from "../tensor/tensor.js";
import type { AcceleratorLike } from "../tensor/types.js";
import type { View } from "../tensor/view.js";
import { type CheckpointFile, findFiles, parsePath, withHeader } from "./checkpoint.js";
import { bytesInParts, type Metadata, STORED_TYPES } from "./format.js";
import type { Entry } from "./header.js";

export interface LoadSafetensorsOptions {
  /** Converts the float tensors to this float dtype. The others keep theirs. */
  dtype?: DType;
  /** On a Mesh: gives the dimension to split a tensor along, or nothing to replicate it. */
  shard?: ShardChooser;
}

type ShardChooser = (name: string, shape: readonly number[]) => number | null | undefined;

/** Where the tensors go, and what the floats among them become. */
interface Destination {
  context: Context;
  floats?: DType;
  shard?: ShardChooser;
}

interface TensorToLoad extends Entry {
  stored: Spec;
  dtype: DType;
  axis?: number;
}

/**
 * Puts the tensors of a checkpoint on a device, by name.
 * @param path A safetensors file, an index of shards, or a folder with either.
 * @param target An Accelerator, a Mesh, or the id of one that is open.
 */
export async function loadSafetensors(
  path: string | URL,
  target: AcceleratorLike | string,
  options: LoadSafetensorsOptions = {},
): Promise<Record<string, Tensor>> {
  const destination = parseDestination(target, options);
  const files = await findFiles(parsePath(path));
  // A fault in the last shard must not show only after minutes of loading the others.
  for (const file of files) await withHeader(file, ({ entries }) => tensorsToLoad(file, entries, destination));

  const views = new Map<string, View>();
  try {
    for (const file of files) {
      await withHeader(file, ({ entries }, content) =>
        uploadEach(tensorsToLoad(file, entries, destination), content, destination.context, views),
      );
    }
    return Object.fromEntries(Array.from(views, ([name, view]) => [name, new Tensor(view.live())]));
  } catch (error) {
    for (const view of views.values()) view.dispose();
    throw error;
  }
}

/** The `__metadata__` of a checkpoint, without reading its tensors. Where shards disagree, the last one counts. */
export async function readSafetensorsMetadata(path: string | URL): Promise<Metadata> {
  let all: Metadata = {};
  for (const file of await findFiles(parsePath(path))) {
    all = { ...all, ...(await withHeader(file, ({ metadata }) => metadata)) };
  }
  return all;
}

function parseDestination(target: unknown, options: LoadSafetensorsOptions): Destination {
  checkOptionNames(options, ["dtype", "shard"]);
  const context = Context.of(target);
  const { id, tensors } = context.device;
  const shard = options.shard ?? undefined;
  if (shard !== undefined && typeof shard !== "function")
    throw usageError(`expected shard to be a function, but got ${describe(shard)}`, "Write (name, shape) => 0.");
  if (shard) context.device.requireMesh();
  if (options.dtype == null) return { context, shard };
  return {
    context,
    shard,
    floats: parseDType(options.dtype, tensors.dtypes.filter(isFloat), `float tensors on ${id}`),
  };
}

function tensorsToLoad(
  { path }: CheckpointFile,
  entries: readonly Entry[],
  { context, floats, shard }: Destination,
): TensorToLoad[] {
  const { id, tensors } = context.device;
  return entries.map((entry) => {
    const refuse = (problem: string, fix: string) =>
      new ChipmuxError("UNSUPPORTED", `the tensor ${describe(entry.name)} in ${path} ${problem}`, fix);
    const stored = STORED_TYPES.get(entry.type)?.dtype;
    if (!stored) {
      throw refuse(`has the dtype ${describe(entry.type)}, which tensors lack`, "Convert it in Python first.");
    }
    const dtype = isFloat(stored) ? (floats ?? stored) : stored;
    if (!tensors.dtypes.includes(dtype)) {
      const fix = isFloat(dtype) ? 'Pass { dtype: "float32" }.' : "Load it on another device, and convert it there.";
      throw refuse(`is ${dtype}, which ${id} lacks`, fix);
    }
    const spec = specOf(stored, withinLimits(entry.shape));
    return {
      ...entry,
      stored: spec,
      dtype,
      axis: parseShard(context, shard?.(entry.name, spec.shape), spec.shape.length, describe(entry.name)),
    };
  });
}

/** Adds each tensor to `views` as soon as it is made. All pass through one buffer, as fresh pages cost more than a read. */
async function uploadEach(
  tensors: TensorToLoad[],
  content: Content,
  context: Context,
  views: Map<string, View>,
): Promise<void> {
  if (tensors.length === 0) return;
  const { stored: largest } = tensors.reduce((a, b) => (b.end - b.start > a.end - a.start ? b : a));
  const staging = newArray(largest);
  try {
    for (const tensor of tensors) {
      const { name, start, stored } = tensor;
      const data = new (arrayTypeOf(stored.dtype))(staging.buffer, 0, stored.size);
      await fill(data, content, start);
      views.set(name, uploadAs(context, tensor, data));
      // A device that works in the background would otherwise fall behind the disk, with a copy of each in its queue.
      await retaining([context.device.uses], () => context.device.tensors.synchronize());
    }
  } finally {
    discard(staging);
  }
}

function uploadAs(
  context: Context,
  { stored: { dtype, shape }, dtype: wanted, axis }: TensorToLoad,
  data: TypedArray,
): View {
  if (!isHalf(dtype) || context.device.tensors.dtypes.includes(dtype)) {
    return fromData(context, { data, dtype, shape }, { dtype: wanted, shard: axis });
  }
  const widened = widenHalves(data as Uint16Array, dtype);
  const view = fromData(context, widened, { shape, dtype: wanted, shard: axis });
  discard(widened);
  return view;
}

function discard(array: TypedArray): void {
  for (const part of bytesInParts(array)) discardArray(part);
}

async function fill(array: TypedArray, content: Content, start: number): Promise<void> {
  for (const part of bytesInParts(array)) await content.copyTo(part, start + part.byteOffset);
}
