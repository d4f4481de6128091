import { readFileSync } from "node:fs";
import fc from "fast-check";
import { expect, test } from "vitest";
import { product } from "../../src/common/collections.js";
import { orUndefined } from "../../src/common/errors.js";
import { parseAcceleratorType } from "../../src/vendors/tpu/accelerator-type.js";
import { outsideFile, testWith } from "../support/abilities.js";

const PUBLISHED_TYPES = "../shared/facts/tpu-types.csv";

function summarize(name: string): string {
  const { type, chips, hosts, topology } = parseAcceleratorType(name);
  return `${type} ${chips} ${hosts} ${topology.join("x")}`;
}

test.each([
  ["v2-8", "v2-8 4 1 2x2"],
  ["v3-64", "v3-64 32 8 4x8"],
  ["v4-2048", "v4-2048 1024 256 8x8x16"],
  [" V5E-8 ", "v5litepod-8 8 1 2x4"],
  ["v5p-4x4x16", "v5p-512 256 64 4x4x16"],
  ["v4-4x4x8_twisted", "v4-256 128 32 4x4x8"],
  ["trillium-1", "v6e-1 1 1 1x1"],
  ["v6e-32", "v6e-32 32 8 4x8"],
  ["v7x-32", "tpu7x-32 16 4 2x2x4"],
])("%s", (name, summary) => expect(summarize(name)).toBe(summary));

test.each([
  ["v6e-2", "Try v6e-1 or v6e-4."],
  ["v4-100", "Try v4-64 or v4-128."],
  ["v3-16", "Try v3-8 or v3-32."],
  ["v6e-512", "Try v6e-256."],
  ["v5p-2x8x16", "Try v5p-512."],
  ["h100-8", expect.stringContaining("v5litepod")],
])("%s is refused with the nearest types", (name, fix) => {
  expect(() => parseAcceleratorType(name)).toThrow(expect.objectContaining({ code: "INVALID_TYPE", fix }));
});

test("every valid type's shape and hosts add up to its chips", () => {
  const prefix = fc.constantFrom("v2", "v3", "v4", "v5e", "v5p", "v6e", "tpu7x");
  const size = fc.oneof(
    fc.nat(14).map((n) => 2 ** n),
    fc.nat(150).map((n) => n * 128),
  );
  fc.assert(
    fc.property(prefix, size, (name, count) => {
      const type = orUndefined(() => parseAcceleratorType(`${name}-${count}`));
      fc.pre(type !== undefined);
      expect(product(type.topology)).toBe(type.chips);
      expect(type.hosts * type.chipsPerHost).toBe(type.chips);
      expect(parseAcceleratorType(`${name}-${type.topology.join("x")}`)).toEqual(type);
    }),
  );
});

testWith(outsideFile(PUBLISHED_TYPES))("the rules give every published type", () => {
  const rows = readFileSync(PUBLISHED_TYPES, "utf8").trim().split("\n").slice(1);
  const published = rows.map((row) => row.split(",").slice(0, 6));
  const derived = published.map(([name = ""]) => {
    const { generation, chips, hosts, chipsPerHost, topology } = parseAcceleratorType(name);
    return [name, generation.name, chips, hosts, chipsPerHost, topology.join("x")].map(String);
  });
  expect(derived).toEqual(published);
});
