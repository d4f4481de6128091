import fc from "fast-check";
import { expect, test } from "vitest";
import { checkVariant, describeValues, variantsIn } from "../../src/compute/drivers/qb/signature.js";
import { checkSpec } from "../../src/compute/model/arguments.js";

const declaredShapes = fc.array(fc.constantFrom(-3, -2, 1, 2, 5), { minLength: 3, maxLength: 3 });

test("what a variant allows passes both checks, in either layout and in a batch, and no other size does", () => {
  fc.assert(
    fc.property(
      fc.array(declaredShapes, { minLength: 1, maxLength: 3 }),
      fc.constantFrom("hwc", "chw"),
      fc.record({ variant: fc.nat(), multiple: fc.integer({ min: 1, max: 4 }), axis: fc.nat(2) }),
      fc.constantFrom<number[]>([], [1], [4]),
      (declared, layout, { variant, multiple, axis }, batch) => {
        const variants = variantsIn(
          layout,
          declared.map((shape) => [shape]),
        );
        const [info] = describeValues("input", "uint8", layout, variants, []);
        const [h, w, c] = declared[variant % declared.length].map((size) => (size < 0 ? -size * multiple : size));
        const shape = layout === "hwc" ? [h, w, c] : [c, h, w];
        checkSpec(info, "input", "uint8", [...batch, ...shape]);
        checkVariant(variants, [[...batch, ...shape]]);
        for (const size of [0, 7])
          expect(() => checkVariant(variants, [[...batch, ...shape.with(axis, size)]])).toThrow(/expected inputs of/);
      },
    ),
  );
});
