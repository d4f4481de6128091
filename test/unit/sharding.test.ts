import fc from "fast-check";
import { expect, test } from "vitest";
import { product, range } from "../../src/common/collections.js";
import { SHARDING_TYPES, type XlaSharding } from "../../src/compute/drivers/pjrt/api/xla-schema.js";
import {
  cutTile,
  decodeSharding,
  formatSharding,
  pasteTile,
  shardShapeOf,
  tilesOf,
} from "../../src/compute/drivers/pjrt/mesh/sharding.js";
import { moduleInteger } from "../../src/compute/drivers/pjrt/stablehlo/attributes.js";

const SEEDED = { seed: 4, numRuns: 200 };

const indexAt = (position: number, shape: readonly number[]) =>
  shape.map((size, axis) => Math.floor(position / product(shape.slice(axis + 1))) % size);
const positionOf = (index: readonly number[], shape: readonly number[]) =>
  index.reduce((position, at, axis) => position * (shape[axis] as number) + at, 0);

function tiled(fields: Partial<XlaSharding>): XlaSharding {
  const lists = { dimensions: [], devices: [], tupleShardings: [], subgroups: [], iotaShape: [], iotaAxes: [] };
  return { type: SHARDING_TYPES.tiled, lastIsReplicated: false, ...lists, ...fields };
}

test("each element goes to its place on the devices of its tile, and comes back", () => {
  const axis = fc.tuple(fc.integer({ min: 1, max: 7 }), fc.integer({ min: 1, max: 4 }));
  const property = fc.property(fc.array(axis, { minLength: 1, maxLength: 3 }), fc.nat(2), (axes, spare) => {
    const [shape, parts, copies] = [axes.map(([size]) => size), axes.map(([, count]) => count), spare + 1];
    const sharding = { parts, devices: range(product(parts) * copies).reverse() };
    const shardShape = shardShapeOf(shape, sharding);
    const whole = { data: Int32Array.from(range(product(shape)), (at) => at + 1), shape };
    const gathered = { data: new Int32Array(product(shape)), shape };
    const held: Int32Array[] = [];
    for (const tile of tilesOf(shape, sharding)) {
      const shard = { data: new Int32Array(product(shardShape)), shape: shardShape };
      cutTile(whole, tile, shard);
      pasteTile(gathered, tile, shard);
      for (const device of tile.devices) held[device] = shard.data;
    }
    const found = range(product(shape)).map((position) => {
      const index = indexAt(position, shape);
      const tile = index.map((at, each) => Math.floor(at / (shardShape[each] as number)));
      const within = index.map((at, each) => at % (shardShape[each] as number));
      const lastHolder = sharding.devices[(positionOf(tile, parts) + 1) * copies - 1] as number;
      return held[lastHolder]?.[positionOf(within, shardShape)];
    });
    expect([found.join(), gathered.data.join()]).toEqual([whole.data.join(), whole.data.join()]);
  });
  fc.assert(property, SEEDED);
});

test("an abbreviated list of devices is the numbers from 0, reshaped and transposed", () => {
  const shapes = fc.array(fc.integer({ min: 2, max: 3 }), { minLength: 1, maxLength: 4 });
  const cases = shapes.chain((shape) =>
    fc.tuple(fc.constant(shape), fc.shuffledSubarray(range(shape.length), { minLength: shape.length })),
  );
  const property = fc.property(cases, ([iotaShape, iotaAxes]) => {
    const transposed = iotaAxes.map((axis) => iotaShape[axis] as number);
    const expected = range(product(iotaShape)).map((position) => {
      const index = indexAt(position, transposed);
      const original = iotaShape.map((_, axis) => index[iotaAxes.indexOf(axis)] as number);
      return positionOf(original, iotaShape);
    });
    expect(decodeSharding(tiled({ dimensions: transposed, iotaShape, iotaAxes }))?.devices).toEqual(expected);
  });
  fc.assert(property, SEEDED);
});

test("copies are kept apart from the array's axes, and any other kind of sharding is refused", () => {
  const devices = [0, 2, 1, 3];
  const texts = [
    tiled({ dimensions: [1, 2, 2], devices, lastIsReplicated: true }),
    tiled({ dimensions: [2, 2], devices, subgroups: [SHARDING_TYPES.replicated] }),
    tiled({ dimensions: [1, 4], devices, lastIsReplicated: true }),
  ].map((message) => formatSharding(decodeSharding(message)));
  expect(texts).toEqual([
    "{devices=[1,2,2]0,2,1,3 last_tile_dim_replicate}",
    "{devices=[2,2]0,2,1,3 last_tile_dim_replicate}",
    "{replicated}",
  ]);
  const MANUAL = 4;
  for (const other of [undefined, tiled({ type: MANUAL }), tiled({ subgroups: [MANUAL] }), tiled({ named: {} })])
    expect(() => decodeSharding(other)).toThrow(/replicated or tiled/);
});

test("a module's attribute is found in text, but not in a comment or in random bytecode", () => {
  const read = (text: string) => moduleInteger(Buffer.from(text, "latin1"), "mhlo.num_partitions");
  expect(read('// mhlo.num_partitions = 2\nmodule attributes {"mhlo.num_partitions" = 16 : i32} {}')).toBe(16);
  expect(read("module {}")).toBeUndefined();
  const property = fc.property(fc.uint8Array({ maxLength: 60 }), (bytes) => {
    expect(read(`ML\xefR\x0d\0${Buffer.from(bytes).toString("latin1")}`)).toBeUndefined();
  });
  fc.assert(property, SEEDED);
});
