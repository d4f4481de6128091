import fc from "fast-check";
import { expect, test } from "vitest";
import { range } from "../../src/common/collections.js";
import { Schema } from "../../src/common/protobuf.js";
import { guardModel } from "../../src/compute/drivers/ort/guard/index.js";
import { replaceEntries } from "../../src/compute/drivers/ort/guard/splice.js";
import { type Content, contentOf } from "../../src/compute/files/content.js";
import { readOutline } from "../../src/compute/onnx/outline.js";
import { type Message, readMessage } from "../../src/compute/onnx/protobuf.js";
import { attribute, declare, graph, message, model, node, type Part, weight } from "../support/onnx-parts.js";

interface Tree {
  text: string;
  padding?: number;
  children?: Tree[];
}
type ReadTree = Message & { text: string; children?: ReadTree[] };

const TREE = new Schema("message Tree { string text = 2; repeated Tree children = 3; }");
const SETTINGS = { seed: 1, numRuns: 150 };

/** Around the lengths at which a varint grows, and at which the reader's window moves. */
const lengths = fc.tuple(fc.constantFrom(0, 0, 100, 16_350, 65_500), fc.nat(50)).map(([base, more]) => base + more);
const texts = fc.oneof(
  fc.string({ unit: "grapheme" }),
  lengths.map((length) => "x".repeat(length)),
);
const trees = (depth: number): fc.Arbitrary<Tree> =>
  fc.record({
    text: texts,
    padding: lengths,
    children: depth === 0 ? fc.constant([]) : fc.array(trees(depth - 1), { maxLength: 3 }),
  });

const encode = ({ text, padding = 0, children = [] }: Tree): Part =>
  message({ 1: new Uint8Array(padding), 2: text, 3: children.map(encode), 4: -1 });
const textsOf = ({ text, children = [] }: Tree): unknown[] => [text, ...children.map(textsOf)];

test("a message is read as it was written", () =>
  fc.assert(
    fc.asyncProperty(trees(3), async (tree) => {
      expect(textsOf(await readMessage<ReadTree>(contentOf(encode(tree)), TREE, "Tree"))).toEqual(textsOf(tree));
    }),
    SETTINGS,
  ));

test("replacing entries gives the bytes that writing the changed message would", () =>
  fc.assert(
    fc.asyncProperty(trees(3), fc.array(trees(0), { maxLength: 2 }), async (tree, others) => {
      const content = contentOf(encode(tree));
      const replacements = new Map();
      const change = (written: Tree, read: ReadTree): Tree => ({
        ...written,
        children: written.children?.flatMap((child, index) => {
          const readChild = read.children?.[index] as ReadTree;
          if (child.text.length % 3 > 0) return [change(child, readChild)];
          replacements.set(readChild.span, others.map(encode));
          return others;
        }),
      });
      const expected = encode(change(tree, await readMessage<ReadTree>(content, TREE, "Tree")));
      expect(Buffer.compare(await replaceEntries(content, replacements), expected)).toBe(0);
    }),
    SETTINGS,
  ));

test("a damaged model is refused in words, or left alone, or guarded into one that can be read", () => {
  const branch = graph({ nodes: [node("z = Mod a c", attribute.integer("fmod", 0))], outputs: [declare("z")] });
  const whole = model({
    inputs: [declare("a", "int32", [2])],
    weights: [weight("c", "int32", [-1, 2])],
    nodes: [node("x = Div a a"), node("y = If x", attribute.graph("then_branch", branch))],
  });
  const damage = fc.array(fc.tuple(fc.nat(whole.length - 1), fc.nat(255)), { minLength: 1, maxLength: 3 });
  return fc.assert(
    fc.asyncProperty(damage, async (changes) => {
      const bytes = whole.slice();
      for (const [at, value] of changes) bytes[at] = value;
      const examined = await guardModel({ name: "", format: "onnx", size: bytes.length, bytes }).catch((error) => {
        expect(error.message).toMatch(/^it is damaged at byte \d+$/);
      });
      if (examined?.guarded) await readOutline(contentOf(examined.guarded.bytes));
    }),
    { ...SETTINGS, numRuns: 2000 },
  );
});

test("endless nesting is refused", async () => {
  const nested = range(5000).reduce<Part>((inner) => message({ 3: inner }), new Uint8Array());
  await expect(readMessage(contentOf(nested), TREE, "Tree")).rejects.toThrow(/nested too deeply/);
});

test("weights are skipped, and nothing large is read at once", async () => {
  const weights = range(4).map((n) => message({ 2: 1, 8: `w${n}`, 9: new Uint8Array(4_000_000) }));
  const longText = message({ 1: "text", 4: "x".repeat(4_000_000) });
  const nodes = range(20_000).map((n) => node(`x${n + 1} = Relu x${n}`, ...(n === 0 ? [longText] : [])));
  const whole = contentOf(model({ weights, nodes }));
  const reads: number[] = [];
  const copyTo: Content["copyTo"] = (target, position) => {
    reads.push(target.length);
    return whole.copyTo(target, position);
  };
  const { graph } = await readOutline({ ...whole, copyTo });
  expect([graph?.nodes?.length, graph?.weights?.at(-1)?.name]).toEqual([20_000, "w3"]);
  expect(reads.reduce((sum, length) => sum + length)).toBeLessThan(1_000_000);
  expect(Math.max(...reads)).toBeLessThan(100_000);
});
