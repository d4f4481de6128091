import { createHash } from "node:crypto";
import { expect, test } from "vitest";
import { TENSOR_DTYPES } from "../../src/compute/array/dtype.js";
import { emitStableHlo } from "../../src/compute/drivers/pjrt/stablehlo/emit.js";
import { graphOf } from "../../src/compute/graph/node.js";
import { everyComputation } from "../support/stablehlo.js";

// Only a real plugin can judge StableHLO, and a TPU's compiler is not at hand in CI. So this makes every change to it a
// deliberate one: run `test:interop`, and `test:libtpu` if you can, and then `npx vitest run stablehlo --update`.

test("the StableHLO of every operator and primitive is as it was", async () => {
  const texts = new Map<string, string>();
  for (const dtype of TENSOR_DTYPES) {
    for (const [name, results] of Object.entries(everyComputation(dtype))) {
      texts.set(name, (texts.get(name) ?? "") + emitStableHlo(graphOf(results)));
    }
  }
  // The names of the operations say roughly what has changed, and the hash notices all else.
  const lines = [...texts].map(([name, text]) => {
    const operations = new Set(
      Array.from(text.matchAll(/"(?:stablehlo\.|chlo\.)(\w+)"/g), ([, operation]) => operation),
    );
    return `${name} ${createHash("sha256").update(text).digest("hex").slice(0, 12)}: ${[...operations].sort().join(" ")}\n`;
  });
  await expect(lines.sort().join("")).toMatchFileSnapshot("stablehlo.txt");
});
