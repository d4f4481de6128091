import { product, range } from "../../src/common/collections.js";
import { encodeAll } from "../../src/compute/array/elements.js";
import type { Accelerator, DType, HostArray } from "../../src/index.js";
import { expectAlike, imported, runNatively } from "./imported.js";
import { type Attributes, attributes, declare, model, node, weight } from "./onnx-parts.js";
import { Dice } from "./primitives.js";

// Random uses of the operators that have rules about shapes, each held against ONNX Runtime.

interface Operand {
  dtype: DType;
  shape: number[];
  values: number[];
}

interface Use {
  op: string;
  inputs: (Operand | undefined)[];
  attributes?: Attributes;
  /** By default one, of the first input's dtype. */
  outputs?: DType[];
  opset?: number;
}

function array(dice: Dice, dtype: DType, shape: number[], low: number, high: number, unit = 1): Operand {
  return { dtype, shape, values: range(product(shape)).map(() => dice.between(low, high) * unit) };
}

const floats = (dice: Dice, shape = dice.shape()) => array(dice, "float32", shape, -16, 16, 1 / 8);
const list = (values: number[], dtype: DType = "int64"): Operand => ({ dtype, shape: [values.length], values });
const scalar = (value: number, dtype: DType = "int64"): Operand => ({ dtype, shape: [], values: [value] });
const anyAxis = (dice: Dice, rank: number) => dice.between(-rank, rank - 1);
const shuffled = <T>(dice: Dice, items: T[]) =>
  items.reduce<T[]>((all, item) => all.toSpliced(dice.between(0, all.length), 0, item), []);

function sliding(dice: Dice) {
  const each = range(dice.between(1, 2));
  const kernel_shape = each.map(() => dice.between(1, 3));
  const auto_pad = dice.oneOf([undefined, undefined, "SAME_UPPER", "SAME_LOWER", "VALID"]);
  const pads = auto_pad ? undefined : [...kernel_shape, ...kernel_shape].map((size) => dice.between(0, size - 1));
  const strides = kernel_shape.map((size) => dice.between(1, auto_pad ? size : 3));
  const dilations = auto_pad ? undefined : each.map(() => dice.between(1, 2));
  return { space: each.map(() => dice.between(5, 8)), settings: { kernel_shape, auto_pad, pads, strides, dilations } };
}

function recurrent(dice: Dice, op: string, gates: number, more: Attributes): Use {
  const direction = dice.oneOf(["forward", "reverse", "bidirectional"]);
  const [steps, batch, width, hidden] = dice.shape(4) as [number, number, number, number];
  const sides = direction === "bidirectional" ? 2 : 1;
  const shapes = [
    [sides, gates * hidden, width],
    [sides, gates * hidden, hidden],
    [sides, 2 * gates * hidden],
  ];
  const states = range(op === "LSTM" ? 2 : 1).map(() => floats(dice, [sides, batch, hidden]));
  return {
    op,
    inputs: [
      floats(dice, [steps, batch, width]),
      ...shapes.map((shape) => floats(dice, shape)),
      array(dice, "int32", [batch], 0, steps),
      ...states,
    ],
    attributes: { direction, hidden_size: hidden, ...more },
    outputs: ["float32", ...states.map(({ dtype }) => dtype)],
  };
}

export const RULES: Record<string, (dice: Dice) => Use> = {
  Reshape(dice) {
    const x = floats(dice);
    const [first, ...rest] = x.shape;
    const shape = dice.oneOf([
      [-1],
      [0, -1],
      [first as number, ...shuffled(dice, [...rest, -1])],
      [1, ...shuffled(dice, x.shape)],
    ]);
    return { op: "Reshape", inputs: [x, list(shape)] };
  },
  Slice(dice) {
    const x = floats(dice);
    const axes = shuffled(dice, range(x.shape.length)).slice(dice.between(0, x.shape.length - 1));
    const bounds = () => list(axes.map(() => dice.oneOf([-(2 ** 40), -5, -2, -1, 0, 1, 2, 5, 2 ** 31 - 1, 2 ** 40])));
    return {
      op: "Slice",
      inputs: [x, bounds(), bounds(), list(axes), list(axes.map(() => dice.oneOf([1, 1, 2, -1, -2, -7])))],
    };
  },
  Pad(dice) {
    const [x, mode] = [floats(dice, dice.shape(undefined, 3)), dice.oneOf(["constant", "reflect", "edge", "wrap"])];
    const pads = [...x.shape, ...x.shape].map(() => dice.between(mode === "constant" ? -1 : 0, 2));
    return { op: "Pad", inputs: [x, list(pads), scalar(7, "float32")], attributes: { mode } };
  },
  Expand(dice) {
    const shape = dice.shape(3, 0);
    const some = (sizes: number[]) => sizes.map((size) => dice.oneOf([size, 1]));
    return { op: "Expand", inputs: [floats(dice, some(shape.slice(dice.between(0, 3)))), list(some(shape))] };
  },
  Tile(dice) {
    const x = floats(dice);
    return { op: "Tile", inputs: [x, list(x.shape.map(() => dice.between(0, 3)))] };
  },
  Transpose(dice) {
    const x = floats(dice, dice.shape(4));
    return { op: "Transpose", inputs: [x], attributes: { perm: shuffled(dice, range(4)) } };
  },
  Concat(dice) {
    const [shape, axis] = [dice.shape(3), anyAxis(dice, 3)];
    return {
      op: "Concat",
      inputs: range(3).map(() => floats(dice, shape.with(axis, dice.between(0, 2)))),
      attributes: { axis },
    };
  },
  Gather(dice) {
    const x = floats(dice);
    const axis = anyAxis(dice, x.shape.length);
    const length = x.shape.at(axis) as number;
    return {
      op: "Gather",
      inputs: [x, array(dice, dice.oneOf(["int32", "int64"]), dice.shape(dice.between(0, 2), 0), -length, length - 1)],
      attributes: { axis },
    };
  },
  ScatterElements(dice) {
    const x = floats(dice);
    const axis = anyAxis(dice, x.shape.length);
    const [length, shape] = [x.shape.at(axis) as number, x.shape.map((size) => dice.between(1, size))];
    const reduction = dice.oneOf(["add", "mul", "min", "max"]);
    return {
      op: "ScatterElements",
      inputs: [x, array(dice, "int64", shape, -length, length - 1), floats(dice, shape)],
      attributes: { axis, reduction },
    };
  },
  GatherND(dice) {
    const batch_dims = dice.between(0, 1);
    return {
      op: "GatherND",
      inputs: [floats(dice, [2, 3, 3, 4]), array(dice, "int64", [2, dice.between(1, 3), dice.between(1, 3)], -2, 1)],
      attributes: { batch_dims },
    };
  },
  NonZero: (dice) => ({
    op: "NonZero",
    inputs: [array(dice, "int32", dice.shape(undefined, 0), 0, 1)],
    outputs: ["int64"],
  }),
  Reduce(dice) {
    const x = floats(dice, [...dice.shape(2), dice.oneOf([3, 64, 77, 1100])]);
    const op = `Reduce${dice.oneOf(["Sum", "Sum", "Max", "Min", "Mean", "L2", "LogSumExp"])}`;
    return {
      op,
      inputs: [x, list(dice.oneOf([[-1], [-1], [0, 2], []]))],
      attributes: { keepdims: dice.between(0, 1) },
    };
  },
  "integer arithmetic"(dice) {
    const dtype = dice.oneOf(["int32", "int64"]);
    const divisors = { ...array(dice, dtype, [3], 0, 0), values: range(3).map(() => dice.oneOf([-3, -1, 2, 5])) };
    return {
      op: dice.oneOf(["Add", "Sub", "Mul", "Div", "Mod", "Min", "Max"]),
      inputs: [array(dice, dtype, [2, 1], -9, 9), divisors],
    };
  },
  "scatter of bool"(dice) {
    const flags = () => array(dice, "bool", [4], 0, 1);
    const reduction = dice.oneOf(["add", "mul"]);
    return {
      op: "ScatterElements",
      inputs: [flags(), array(dice, "int64", [4], 0, 3), flags()],
      attributes: { reduction },
    };
  },
  Clip(dice) {
    const x = list([Number.NEGATIVE_INFINITY, -1, 2, Number.POSITIVE_INFINITY], "float32");
    return { op: "Clip", inputs: [x, dice.oneOf([undefined, scalar(0, "float32")])] };
  },
  Pow: (dice) => ({ op: "Pow", inputs: [list([-1, 1], "float32"), scalar(dice.oneOf([0, 3, -2, 2 ** 24 + 1]))] }),
  "a first prompt with padding"(dice) {
    const features = [64, 32, 32].map((width) => floats(dice, [2, 4, width]));
    const angles = range(2).map(() => array(dice, "float32", [8, 8], -8, 8, 1 / 8));
    const ids = array(dice, "int64", [2, 4], 0, 3);
    return {
      op: "com.microsoft:GroupQueryAttention",
      inputs: [...features, undefined, undefined, array(dice, "int32", [2], 0, 3), scalar(4, "int32"), ...angles, ids],
      attributes: { num_heads: 4, kv_num_heads: 2, do_rotary: 1 },
      outputs: ["float32", "float32", "float32"],
    };
  },
  Softmax: (dice) => ({
    op: "Softmax",
    inputs: [floats(dice, dice.shape(3))],
    attributes: { axis: anyAxis(dice, 3) },
    opset: dice.oneOf([11, 13]),
  }),
  Einsum(dice) {
    const equation = dice.oneOf([
      "ij,jk",
      "bij,bkj->bik",
      "ii->i",
      "...i,...i->...",
      "ijk,k,i->j",
      "ij, kl -> ljik",
      "iij,jk->ki",
      "ji",
    ]);
    const sizes = dice.shape(26);
    const shapeOf = (term: string) =>
      Array.from(term.trim().replace("...", "xy"), (letter) => sizes[letter.charCodeAt(0) - 97] as number);
    return {
      op: "Einsum",
      inputs:
        equation
          .split("->")[0]
          ?.split(",")
          .map((term) => floats(dice, shapeOf(term))) ?? [],
      attributes: { equation },
    };
  },
  Conv(dice) {
    const [{ space, settings }, group] = [sliding(dice), dice.between(1, 2)];
    const inputs = [[2, 2 * group, ...space], [3 * group, 2, ...settings.kernel_shape], [3 * group]];
    return { op: "Conv", inputs: inputs.map((shape) => floats(dice, shape)), attributes: { ...settings, group } };
  },
  ConvTranspose(dice) {
    const [{ space, settings }, group] = [sliding(dice), dice.between(1, 2)];
    const inputs = [[2, 2 * group, ...space], [2 * group, 3, ...settings.kernel_shape], [3 * group]];
    const output_padding = settings.strides.map((stride) => dice.between(0, stride - 1));
    return {
      op: "ConvTranspose",
      inputs: inputs.map((shape) => floats(dice, shape)),
      attributes: { ...settings, group, output_padding },
    };
  },
  MaxPool(dice) {
    const { space, settings } = sliding(dice);
    const ceil_mode = settings.auto_pad ? 0 : dice.between(0, 1);
    return {
      op: "MaxPool",
      inputs: [floats(dice, [2, 2, ...space])],
      attributes: { ...settings, ceil_mode },
      outputs: ["float32", "int64"],
    };
  },
  AveragePool(dice) {
    const { space, settings } = sliding(dice);
    const more = { ceil_mode: settings.auto_pad ? 0 : dice.between(0, 1), count_include_pad: dice.between(0, 1) };
    return { op: "AveragePool", inputs: [floats(dice, [1, 2, ...space])], attributes: { ...settings, ...more } };
  },
  Resize(dice) {
    const scales = list([1, 1, ...range(2).map(() => dice.oneOf([0.4, 0.75, 1.5, 2, 3.3]))], "float32");
    const sizes = dice.oneOf([undefined, list([1, 2, dice.between(1, 12), dice.between(1, 12)])]);
    const settings = {
      mode: dice.oneOf(["nearest", "linear", "cubic"]),
      coordinate_transformation_mode: dice.oneOf(["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]),
      nearest_mode: dice.oneOf(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
    };
    return {
      op: "Resize",
      inputs: [floats(dice, [1, 2, 5, 7]), undefined, ...(sizes ? [undefined, sizes] : [scales])],
      attributes: settings,
    };
  },
  LSTM: (dice) => recurrent(dice, "LSTM", 4, { clip: dice.oneOf([undefined, 1.5]) }),
  GRU: (dice) => recurrent(dice, "GRU", 3, { linear_before_reset: dice.between(0, 1) }),
  DFT(dice) {
    const inverse = dice.between(0, 1);
    return { op: "DFT", inputs: [floats(dice, [2, dice.oneOf([1, 8, 16, 1024]), 2])], attributes: { inverse } };
  },
  /** Long enough that a float32 total would lose its last bits. */
  MatMulInteger(dice) {
    const depth = dice.oneOf([3, 256, 700]);
    const inputs = [
      array(dice, "uint8", [2, depth], 240, 255),
      array(dice, "uint8", [depth, 3], 240, 255),
      scalar(1, "uint8"),
      array(dice, "uint8", [3], 0, 9),
    ];
    return { op: "MatMulInteger", inputs, outputs: ["int32"] };
  },
  ConvInteger(dice) {
    const [channels, group] = [dice.oneOf([2, 100]), dice.between(1, 2)];
    const inputs = [
      array(dice, "uint8", [1, channels * group, 5], 240, 255),
      array(dice, "uint8", [2, channels, 3], 240, 255),
      scalar(3, "uint8"),
    ];
    return { op: "ConvInteger", inputs, attributes: { pads: [1, 0], group }, outputs: ["int32"] };
  },
  MatMulNBits(dice) {
    const [K, N, bits] = [dice.oneOf([16, 40, 48]), dice.between(1, 3), dice.oneOf([4, 8])];
    const blocks = Math.ceil(K / 16);
    const zeros = dice.oneOf([undefined, array(dice, "uint8", [N, Math.ceil((blocks * bits) / 8)], 0, 255)]);
    const inputs = [
      floats(dice, [2, K]),
      array(dice, "uint8", [N, blocks, 2 * bits], 0, 255),
      floats(dice, [N, blocks]),
      zeros,
    ];
    return { op: "com.microsoft:MatMulNBits", inputs, attributes: { K, N, bits, block_size: 16 } };
  },
  GroupQueryAttention(dice) {
    const [batch, count] = dice.oneOf([
      [2, 1],
      [1, 3],
    ]);
    const [past, isPacked] = [dice.between(1, 4), dice.oneOf([true, false])];
    const features = (isPacked ? [128] : [64, 32, 32]).map((width) => floats(dice, [batch, count, width]));
    const lengths = array(dice, "int32", [batch], count, past + count - 1);
    const [query, key, value] = features;
    const caches = range(2).map(() => floats(dice, [batch, 2, past, 16]));
    const angles = range(2).map(() => array(dice, "float32", [8, 8], -8, 8, 1 / 8));
    const settings = { do_rotary: 1, rotary_interleaved: dice.between(0, 1), local_window_size: dice.oneOf([-1, 2]) };
    return {
      op: "com.microsoft:GroupQueryAttention",
      inputs: [query, key, value, ...caches, lengths, scalar(past + count, "int32"), ...angles],
      attributes: { num_heads: 4, kv_num_heads: 2, ...settings },
      outputs: ["float32", "float32", "float32"],
    };
  },
};

/** Each operand is a weight, and so worked on by the host, or an input. */
export async function expectRule(device: Accelerator, name: string, count: number): Promise<void> {
  const dice = new Dice(1);
  for (const _ of range(count)) {
    const use = (RULES[name] as (dice: Dice) => Use)(dice);
    const operands = use.inputs.flatMap((each, index) =>
      each ? { ...each, name: `x${index}`, isFed: dice.oneOf([true, false]) } : [],
    );
    const [fed, outputs] = [operands.filter(({ isFed }) => isFed), use.outputs ?? [operands[0]?.dtype as DType]];
    const names = use.inputs.map((each, index) => (each ? `x${index}` : "_"));
    const bytes = model({
      opset: use.opset,
      inputs: fed.map(({ name, dtype, shape }) => declare(name, dtype, shape)),
      weights: operands
        .filter(({ isFed }) => !isFed)
        .map(({ name, dtype, values, shape }) => weight(name, dtype, values, shape)),
      nodes: [
        node(
          `${outputs.map((_, index) => `y${index}`).join(" ")} = ${use.op} ${names.join(" ")}`,
          ...attributes(use.attributes ?? {}),
        ),
      ],
      outputs: outputs.map((dtype, index) => declare(`y${index}`, dtype)),
    });
    const inputs = fed.map(({ dtype, shape, values }): HostArray => ({ dtype, shape, data: encodeAll(values, dtype) }));
    using ours = await imported(device, bytes);
    const what = JSON.stringify(use, (key, value) => (key === "values" ? value.slice(0, 8) : value));
    // The part of a cache that is not in use may hold anything.
    const compared = use.op.endsWith("Attention") ? 1 : undefined;
    const [actual, expected] = [await ours.run(inputs), await runNatively(bytes, inputs)];
    expectAlike(actual.slice(0, compared), expected.slice(0, compared), what, outputs[0] === "float32" ? 2e-5 : 0);
  }
}
