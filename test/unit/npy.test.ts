import { constants } from "node:buffer";
import { appendFileSync, statSync, truncateSync } from "node:fs";
import fc from "fast-check";
import { expect, test } from "vitest";
import { readArray } from "../../src/cli/infer/files.js";
import { formatNpy, readNpy } from "../../src/cli/infer/npy.js";
import { product, range } from "../../src/common/collections.js";
import { testWith } from "../support/abilities.js";
import { expectError } from "../support/errors.js";
import { simulate } from "../support/host.js";
import { parseNpy } from "../support/npy.js";

function header(descr: string, shape: number[], fortran = "False"): Buffer {
  const dict = `{'descr': '${descr}', 'fortran_order': ${fortran}, 'shape': (${shape.join(", ")},), }\n`;
  return Buffer.from(`\x93NUMPY\x01\0${String.fromCharCode(dict.length)}\0${dict}`, "latin1");
}

/** Its zeros take no room on the disk. */
function sparseFile(start: Buffer, zeros: number): string {
  const path = simulate("cpu").write("x.npy", start);
  truncateSync(path, statSync(path).size + zeros);
  return path;
}

test("a file of more than 2 GiB is read to its end", () => {
  const length = 2 ** 29 + 1;
  const path = sparseFile(header("<i4", [length]), 2 ** 31);
  appendFileSync(path, Buffer.of(7, 1, 0, 0));
  const { data } = readArray(path);
  expect([data.length, data.at(-2), data.at(-1)]).toEqual([length, 0, 263]);
});

test("an array of more than 4 GiB is read and written in pieces that cover it once", () => {
  const byteLength = 2 ** 32 + 8;
  const start = header("<u8", [byteLength / 8]);
  const size = start.length + byteLength;
  let position = 0;
  // It leaves the zeros between the header and the last byte unwritten, so their pages take no memory.
  const read = (target: Uint8Array) => {
    const count = Math.min(target.length, size - position);
    if (position < start.length) start.copy(target, 0, position);
    position += count;
    if (count > 0 && position === size) target[count - 1] = 1;
    return count;
  };
  const array = readNpy({ size, read });
  expect(array.data.at(-1)).toBe(2n ** 56n);

  let written = 0;
  for (const piece of formatNpy(array).slice(1)) {
    expect(piece.byteOffset).toBe(written);
    written += piece.length;
  }
  expect(written).toBe(byteLength);
});

test("a header that claims too much is refused for the file's length, not for want of memory", async () => {
  const path = sparseFile(header("<f8", [2 ** 20, 2 ** 20]), 16);
  await expectError(() => readArray(path), "BAD_FILE", /has 16 bytes of data, where .* has 8796093022208/);
});

const shortArrays = {
  met: constants.MAX_LENGTH === 2 ** 32,
  reason: "They test a limit that only Node 20 has. Run them there.",
};

testWith(shortArrays)("more elements than a typed array holds are refused", async () => {
  const path = sparseFile(header("|u1", [2 ** 32 + 1]), 2 ** 32 + 1);
  await expectError(() => readArray(path), "INVALID_SIZE", /x.npy is too large: .* at most 4294967296/);
});

test("Fortran's order and big-endian bytes are undone, at every width", () => {
  const shapes = fc.array(fc.integer({ min: 1, max: 23 }), { minLength: 1, maxLength: 4 });
  const property = fc.property(shapes, fc.constantFrom(1, 2, 4, 8), fc.boolean(), (shape, width, isBigEndian) => {
    const count = product(shape);
    const valueAt = (rowMajorIndex: number) => rowMajorIndex % (width === 1 ? 251 : 65_521);
    const body = Buffer.alloc(count * width);
    for (const stored of range(count)) {
      const indices = shape.map((size, axis) => Math.floor(stored / product(shape.slice(0, axis))) % size);
      const value = valueAt(indices.reduce((flat, index, axis) => flat * (shape[axis] as number) + index));
      const element = body.subarray(stored * width, (stored + 1) * width);
      element.writeUIntLE(value, 0, Math.min(width, 2));
      if (isBigEndian) element.reverse();
    }
    const { data } = parseNpy(Buffer.concat([header(`${isBigEndian ? ">" : "<"}u${width}`, shape, "True"), body]));
    expect(data.join()).toBe(range(count).map(valueAt).join());
  });
  fc.assert(property, { numRuns: 40, examples: [[[70, 1, 3, 51], 8, true]] });
});
