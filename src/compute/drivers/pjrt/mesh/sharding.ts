import { product, range } from "../../../../common/collections.js";
import { ChipmuxError } from "../../../../common/errors.js";
import { bitsOf, type TypedArray } from "../../../array/dtype.js";
import { reorder, rowMajorOrder } from "../../../array/reorder.js";
import type { Shape } from "../../../array/shape.js";
import { SHARDING_TYPES, type XlaSharding } from "../api/xla-schema.js";

/** How an array is cut into tiles over the devices of a mesh. An array that has none is whole on every device. */
export interface Sharding {
  /** How many tiles there are along each axis. */
  parts: readonly number[];
  /** The positions in the mesh of the devices, tile after tile in row-major order. Each tile has equally many. */
  devices: readonly number[];
}

/** An entry for each input or output of a program. */
export type Shardings = readonly (Sharding | undefined)[];

/** The elements of an array that some devices hold. At the array's end there may be fewer than a shard has room for. */
export interface Tile {
  start: number[];
  shape: number[];
  devices: number[];
}

/** Over all the devices, in their order. */
export function splitAlong(axis: number | undefined, rank: number, deviceCount: number): Sharding | undefined {
  if (axis === undefined || deviceCount === 1) return undefined;
  return { parts: range(rank).map((each) => (each === axis ? deviceCount : 1)), devices: range(deviceCount) };
}

/** In XLA's notation, which is equal for equal shardings. */
export function formatSharding(sharding: Sharding | undefined): string {
  if (!sharding) return "{replicated}";
  const { parts, devices } = sharding;
  const copies = devices.length / product(parts);
  return copies === 1
    ? `{devices=[${parts}]${devices}}`
    : `{devices=[${parts},${copies}]${devices} last_tile_dim_replicate}`;
}

export function sameSharding(a: Sharding | undefined, b: Sharding | undefined): boolean {
  return a === b || formatSharding(a) === formatSharding(b);
}

export function decodeSharding(message: XlaSharding | undefined): Sharding | undefined {
  const isPlain = message && !message.named && message.subgroups.every((type) => type === SHARDING_TYPES.replicated);
  if (isPlain && message.type === SHARDING_TYPES.replicated) return undefined;
  if (!isPlain || message.type !== SHARDING_TYPES.tiled) {
    const fix = "Give every input and output a NamedSharding, with no manual or unreduced axis.";
    throw new ChipmuxError("UNSUPPORTED", "the plugin does not say of each array that it is replicated or tiled", fix);
  }
  const { dimensions, lastIsReplicated, subgroups } = message;
  const parts = dimensions.slice(0, dimensions.length - (lastIsReplicated ? 1 : subgroups.length));
  return product(parts) === 1 ? undefined : { parts, devices: devicesOf(message) };
}

/** XLA abbreviates a list as the numbers from 0, in an array of some shape that is then transposed. */
function devicesOf({ devices, iotaShape, iotaAxes }: XlaSharding): number[] {
  if (devices.length > 0) return devices;
  const counted = Int32Array.from(range(product(iotaShape)));
  const transposed = new Int32Array(counted.length);
  reorder(iotaShape, counted, rowMajorOrder(iotaShape.length), transposed, iotaAxes.toReversed());
  return [...transposed];
}

/** Of the buffer on each device. */
export function shardShapeOf(shape: Shape, sharding: Sharding | undefined): number[] {
  return shape.map((size, axis) => Math.ceil(size / (sharding?.parts[axis] ?? 1)));
}

export function tilesOf(shape: Shape, sharding: Sharding): Tile[] {
  const { parts, devices } = sharding;
  const shard = shardShapeOf(shape, sharding);
  const copies = devices.length / product(parts);
  return range(product(parts)).map((tile) => {
    const indexAlong = (axis: number) => Math.floor(tile / product(parts.slice(axis + 1))) % (parts[axis] as number);
    const start = shard.map((size, axis) => size * indexAlong(axis));
    const left = shape.map((size, axis) => Math.max(0, size - (start[axis] as number)));
    return {
      start,
      shape: shard.map((size, axis) => Math.min(size, left[axis] as number)),
      devices: devices.slice(tile * copies, (tile + 1) * copies),
    };
  });
}

interface Elements {
  data: TypedArray;
  shape: Shape;
}

/** Copies a tile into the first corner of a shard. */
export function cutTile(whole: Elements, tile: Tile, shard: Elements): void {
  const [from, to] = [bitsOf(whole.data), bitsOf(shard.data)] as [Uint8Array, Uint8Array];
  forEachRun(whole.shape, tile, shard.shape, (at, inShard, length) => to.set(from.subarray(at, at + length), inShard));
}

export function pasteTile(whole: Elements, tile: Tile, shard: Elements): void {
  const [to, from] = [bitsOf(whole.data), bitsOf(shard.data)] as [Uint8Array, Uint8Array];
  forEachRun(whole.shape, tile, shard.shape, (at, inShard, length) =>
    to.set(from.subarray(inShard, inShard + length), at),
  );
}

type RunVisitor = (inWhole: number, inShard: number, length: number) => void;

/** A run is a row of elements that lie side by side in both the whole and the shard. */
function forEachRun(whole: Shape, { start, shape }: Tile, shard: Shape, visit: RunVisitor): void {
  if (shape.includes(0)) return;
  const lastSplit = whole.findLastIndex((size, axis) => size !== shard[axis]);
  const runAxis = Math.max(0, lastSplit);
  const [runLength, unit] = [product(shape.slice(runAxis)), product(shape.slice(runAxis + 1))];
  const descend = (axis: number, outerInWhole: number, outerInShard: number): void => {
    const inWhole = outerInWhole * (whole[axis] as number) + (start[axis] as number);
    const inShard = outerInShard * (shard[axis] as number);
    if (axis === runAxis) visit(inWhole * unit, inShard * unit, runLength);
    else for (let step = 0; step < (shape[axis] as number); step++) descend(axis + 1, inWhole + step, inShard + step);
  };
  descend(0, 0, 0);
}
