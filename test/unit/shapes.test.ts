import fc from "fast-check";
import { expect, test } from "vitest";
import { formatNpy } from "../../src/cli/infer/npy.js";
import { product, range } from "../../src/common/collections.js";
import { broadcastShapes } from "../../src/compute/array/shape.js";
import { contiguousLayout, extentOf, type Layout } from "../../src/compute/array/strides.js";
import { reshaped } from "../../src/compute/tensor/layout.js";
import { Accelerator, scope } from "../../src/index.js";
import { parseNpy } from "../support/npy.js";

const shapes = fc.array(fc.integer({ min: 0, max: 4 }), { maxLength: 4 });
const layouts: fc.Arbitrary<Layout> = shapes.chain((shape) =>
  fc.record({
    shape: fc.constant(shape),
    strides: fc.array(fc.constantFrom(0, 1, 2, 3, 4, 6, 8, 12, 24), {
      minLength: shape.length,
      maxLength: shape.length,
    }),
    offset: fc.nat(7),
  }),
);

/** Where each element lies, in row-major order: the definition of a layout. */
function positions({ shape, strides, offset }: Layout): number[] {
  const stepAlong = (found: number[], size: number, axis: number) =>
    found.flatMap((at) => range(size).map((index) => at + index * (strides[axis] as number)));
  return shape.reduce(stepAlong, [offset]);
}

test("broadcasting is symmetric, and gives a shape that both reach by expanding", () => {
  const attempt = (a: number[], b: number[]) => {
    try {
      return broadcastShapes(a, b);
    } catch {
      return undefined;
    }
  };
  fc.assert(
    fc.property(shapes, shapes, (a, b) => {
      const pairs = range(Math.max(a.length, b.length)).map(
        (back) => [a.at(-1 - back) ?? 1, b.at(-1 - back) ?? 1] as const,
      );
      const fits = pairs.every(([x, y]) => x === y || x === 1 || y === 1);
      expect(attempt(a, b)).toEqual(fits ? pairs.map(([x, y]) => (x === 1 ? y : x)).reverse() : undefined);
      expect(attempt(b, a)).toEqual(attempt(a, b));
    }),
  );
});

test("a reshaped layout has the same elements in the same order, and a contiguous one can always be reshaped", () => {
  fc.assert(
    fc.property(layouts, (layout) => {
      const size = product(layout.shape);
      for (const shape of [
        [size],
        layout.shape.toReversed(),
        [1, ...layout.shape, 1],
        size % 2 ? [size, 1] : [2, size / 2],
      ]) {
        const result = reshaped(layout, shape);
        if (result) expect(positions(result)).toEqual(positions(layout));
        expect(reshaped(contiguousLayout(layout.shape), shape)).toBeDefined();
      }
    }),
  );
});

test("reading and writing through any layout touch exactly its elements", () => {
  using device = new Accelerator("cpu:0");
  fc.assert(
    fc.property(layouts, fc.constantFrom(0, 1, 24), (layout, rounding) =>
      scope(() => {
        const extent = extentOf(layout);
        const size = rounding ? extent + rounding - (extent % rounding) : extent;
        const storage = device.arange(size);
        const view = storage.asStrided(layout.shape, layout.strides, layout.offset);
        const expected = positions(layout);
        expect(Array.from(view.dataSync() as BigInt64Array, Number)).toEqual(expected);
        view.fill_(-1);
        expect(storage.tolist()).toEqual(range(size).map((at) => (expected.includes(at) ? -1 : at)));
      }),
    ),
  );
});

test("an .npy file reads back as written, and any cut or junk is refused", () => {
  fc.assert(
    fc.property(shapes, fc.nat(), fc.uint8Array(), (shape, cut, junk) => {
      const array = {
        dtype: "int16",
        shape,
        data: Int16Array.from(range(product(shape)), (n) => 7 - 300 * n),
      } as const;
      const file = Buffer.concat(formatNpy(array));
      expect(parseNpy(file)).toEqual(array);
      expect((file.length - array.data.byteLength) % 64).toBe(0);
      if (array.data.length > 0) expect(() => parseNpy(file.subarray(0, cut % file.length))).toThrow(/^(is|has) /);
      expect(() => parseNpy(Buffer.concat([file.subarray(0, 8), junk]))).toThrow(/^(is|has) /);
    }),
  );
});
