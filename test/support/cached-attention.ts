import { expect } from "vitest";
import { range } from "../../src/common/collections.js";
import { type Accelerator, Model, type Tensor } from "../../src/index.js";
import { attributes, declare, model, node } from "./onnx-parts.js";

/** One layer of a language model's attention. It takes a token's features, the cache, its position and the total length. */
const CACHED_ATTENTION = model({
  inputs: [
    declare("x", "float32", [1, 1, 24]),
    ...["keys", "values"].map((name) => declare(name, "float32", [1, 1, "past", 8])),
    declare("position", "int32", [1]),
    declare("total", "int32", []),
  ],
  nodes: [
    node(
      "y newKeys newValues = com.microsoft:GroupQueryAttention x _ _ keys values position total",
      ...attributes({ num_heads: 1, kv_num_heads: 1 }),
    ),
  ],
  outputs: ["y", "newKeys", "newValues"].map((name) => declare(name, "float32")),
});

const TOKENS = 4;

/** @param addressOf Where a tensor's elements lie on the device. */
export async function expectCacheInPlace(device: Accelerator, addressOf: (tensor: Tensor) => bigint): Promise<void> {
  using attention = await Model.load(CACHED_ATTENTION);
  await attention.launch(device);
  const generate = async (length: number, donated: (cache: Tensor[]) => Tensor[]) => {
    let cache = range(2).map(() => device.zeros([1, 1, length, 8]));
    const [results, stays] = [[] as unknown[], [] as boolean[]];
    for (const position of range(TOKENS)) {
      const x = Float32Array.from(range(24), (index) => Math.sin(index + 24 * position));
      const before = cache.map(addressOf);
      const inputs = [x, ...cache, Int32Array.of(position), Int32Array.of(Math.max(length, position + 1))];
      const [y, ...next] = await attention.forward(inputs, { donate: donated(cache) });
      cache = next;
      results.push(...((y as Tensor).flatten().tolist() as number[]));
      stays.push(cache.every((tensor, index) => addressOf(tensor) === before[index]));
    }
    return { results, stays };
  };
  const { results, stays } = await generate(TOKENS, () => []);
  const same = results.map((value) => expect.closeTo(value as number, 5));
  expect(stays).not.toContain(true);
  expect(await generate(TOKENS, (cache) => cache)).toEqual({ results: same, stays: [true, true, true, true] });
  // One that has to grow, and one of which only half is given up.
  expect((await generate(2, (cache) => cache)).results).toEqual(same);
  expect((await generate(TOKENS, (cache) => cache.slice(1))).results).toEqual(same);

  // Another view of a donated tensor keeps its elements.
  const cache = range(2).map(() => device.zeros([1, 1, TOKENS, 8]));
  const views = cache.map((tensor) => tensor.flatten());
  await attention.forward([new Float32Array(24).fill(1), ...cache, Int32Array.of(0), Int32Array.of(TOKENS)], {
    donate: true,
  });
  expect(views.map((view) => view.sum().item())).toEqual([0, 0]);
}
