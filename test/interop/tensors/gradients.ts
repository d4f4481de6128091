import { range } from "../../../src/common/collections.js";
import { Accelerator, type DType } from "../../../src/index.js";
import { HALVES, Programs } from "./generate.js";
import { IndexingPrograms } from "./indexing.js";
import { LayerPrograms } from "./layers.js";
import type { Literal, Program, Step } from "./program.js";
import { SEED } from "./suites.js";

// The programs of the other suites, turned into ones that take gradients.

const FLOATS: DType[] = ["float32", "float64"];
/** A gradient is made of more rounded terms than a value. */
const SLACK = 4;
/** `arange` reads no tensor, and `maskedSelect` reads values, which grad forbids. PyTorch's `logical_not_` passes a gradient on. */
const LEFT_OUT = /^arange$|^maskedSelect$|^logical.*_$/;
/** PyTorch's rules for these have a float32 constant, even in float64. */
const ROUGH = /hardsigmoid|binaryCrossEntropy$/;

/** The inputs that PyTorch refuses to take a gradient for. */
function constantsOf({ method, args, named }: Step): unknown[] {
  if (/batchNorm|instanceNorm/.test(method)) return args.slice(1, 3);
  if (/nllLoss|crossEntropy/.test(method)) return [named?.weight];
  return /binaryCrossEntropy/.test(method) ? [args[2], named?.posWeight] : [];
}

/**
 * What comes of an overflow depends on the order of a rule's factors, so extremes are replaced. Corners are kept for the
 * first order. On them, PyTorch's second derivatives do not agree with its own first.
 */
function tamed(literal: Literal, order: 1 | 2): Literal {
  if (!literal.dtype.includes("float")) return literal;
  const isExtreme = (text: string) => /e|NaN|^Infinity/.test(text) || (order === 2 && text === "-Infinity");
  const tame = (text: string) => (isExtreme(text) ? "0.75" : order === 1 ? text : String(Number(text) * 0.85 + 0.11));
  return { ...literal, values: literal.values.map(tame) };
}

function differentiated({ inputs, steps, slack = 1 }: Program, order: 1 | 2, random: Programs): Program[] {
  const uses = (pattern: RegExp) => steps.some(({ method }) => pattern.test(method));
  const constants = steps.flatMap(constantsOf).map((each) => (each as { register?: number } | undefined)?.register);
  const variables = range(inputs.length).filter((at) => inputs[at]?.dtype.includes("float") && !constants.includes(at));
  if (variables.length === 0 || uses(LEFT_OUT)) return [];
  const cotangent = range(23).map(() => (random.pick([-1, 1]) * (1 + random.below(8))) / 4);
  const dtypes = [...inputs.map(({ dtype }) => dtype), uses(ROUGH) && "float32"];
  return [
    {
      inputs: inputs.map((input) => tamed(input, order)),
      steps,
      slack: slack * SLACK ** order,
      precision: [...HALVES, ...FLOATS].find((dtype) => dtypes.includes(dtype)),
      derivative: { order, variables, cotangent, from: uses(/_$/) ? 0 : inputs.length },
    },
  ];
}

function operators(dtype: DType, programs: Programs): Iterable<Program>[] {
  return [
    programs.unary(dtype),
    ...[dtype, "float32", "int64"].map((other) => programs.binary(dtype, other as DType)),
    programs.withScalars(dtype),
    programs.inPlace(dtype),
    ...range(4).flatMap(() => [programs.ternary(dtype), programs.reductions(dtype, "small"), programs.products(dtype)]),
  ];
}

function ofEach(dtypes: DType[], rounds: number, programs: IndexingPrograms | LayerPrograms): Iterable<Program>[] {
  return range(rounds).flatMap(() => dtypes.map((dtype) => programs.all(dtype)));
}

function chains(programs: Programs, count: number, dtypes: DType[]): Iterable<Program>[] {
  using cpu = new Accelerator("cpu:0");
  return [range(count).map(() => programs.chain(cpu, dtypes))];
}

/** @param onXla How many programs of each method run there. */
function suite(name: string, order: 1 | 2, onXla: number, groups: (programs: Programs) => Iterable<Program>[]) {
  const generate = () => {
    const programs = new Programs(SEED);
    return groups(programs).flatMap((group) => [...group].flatMap((each) => differentiated(each, order, programs)));
  };
  return { name, generate, onXla };
}

export const GRADIENT_SUITES = [
  suite("gradients of operators", 1, 1, (programs) => FLOATS.flatMap((dtype) => operators(dtype, programs))),
  suite("gradients of indexing and sorting", 1, 3, () => ofEach(FLOATS, 10, new IndexingPrograms(SEED))),
  suite("gradients of layers and losses", 1, 2, () => ofEach(FLOATS, 12, new LayerPrograms(SEED))),
  suite("gradients in 16 bits", 1, 1, () => [
    ...ofEach(HALVES, 2, new LayerPrograms(SEED)),
    ...ofEach(HALVES, 2, new IndexingPrograms(SEED)),
  ]),
  suite("gradients through chains of views and writes", 1, 2, (programs) => chains(programs, 300, FLOATS)),
  suite("second derivatives", 2, 1, (programs) => [
    ...operators("float64", programs),
    ...ofEach(["float64"], 3, new IndexingPrograms(SEED)),
    ...ofEach(["float64"], 5, new LayerPrograms(SEED)),
    ...chains(programs, 50, ["float64"]),
  ]),
];
