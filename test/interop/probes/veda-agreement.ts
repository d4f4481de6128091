import { range } from "../../../src/common/collections.js";
import { Accelerator } from "../../../src/index.js";
import { DTYPES, Programs } from "../tensors/generate.js";
import { GRADIENT_SUITES } from "../tensors/gradients.js";
import { IndexingPrograms } from "../tensors/indexing.js";
import { LayerPrograms } from "../tensors/layers.js";
import { differenceOf, type Outcome, type Program, register, runProgram } from "../tensors/program.js";
import { SEED } from "../tensors/suites.js";

// Runs seeded tensor programs on a Vector Engine and on the CPU, and prints where they differ.

const [cpu, card] = [new Accelerator("cpu:0"), new Accelerator("ve:0")];
const programs = new Programs(SEED);

/** Permutations and views of every kind, in more dimensions than the other programs have. */
function rearrangement(): Program {
  const shape = range(1 + programs.below(5)).map(() => 1 + programs.below(5));
  const axes = range(shape.length).reduce<number[]>(
    (order, axis) => order.toSpliced(programs.below(axis + 1), 0, axis),
    [],
  );
  const strides = shape.map(() => programs.below(9));
  const steps = [
    { method: "permute", args: [register(0), axes] },
    { method: "asStrided", args: [register(1), shape, strides, programs.below(9)] },
    { method: "slice", args: [register(2), programs.dim(shape.length), programs.below(2), 9, 1 + programs.below(3)] },
    { method: "neg_", args: [register(4)] },
  ];
  return { inputs: [programs.literal("int32", shape), programs.literal("float64", [200])], steps };
}

const all = [
  ...DTYPES.flatMap((dtype) => [
    ...programs.unary(dtype),
    ...programs.withScalars(dtype),
    ...programs.inPlace(dtype),
    ...DTYPES.flatMap((other) => [...programs.binary(dtype, other)]),
    ...range(4).flatMap(() => [
      ...programs.ternary(dtype),
      ...programs.reductions(dtype, "small"),
      ...programs.reductions(dtype, "wild"),
    ]),
    ...programs.longReductions(dtype),
  ]),
  ...range(400).flatMap(() => [programs.chain(cpu, DTYPES), rearrangement()]),
  ...DTYPES.flatMap((dtype) => [...new IndexingPrograms(SEED).all(dtype)]),
  ...range(6).flatMap((round) => [...new LayerPrograms(SEED + round).all("float32")]),
  ...GRADIENT_SUITES.flatMap(({ generate }) => generate()).filter((_, index) => index % 12 === 0),
];

function disagreement(program: Program, ours: Outcome, reference: Outcome): string | undefined {
  if ("error" in reference) return "error" in ours ? undefined : `the CPU refuses: ${reference.error}`;
  if ("error" in ours) return ours.error;
  return ours.registers
    .map((each, index) => differenceOf(each, reference.registers[index] as typeof each, program))
    .find(Boolean);
}

const refusals = new Set<string>();
const problems: string[] = [];
let agreed = 0;
for (const [index, program] of all.entries()) {
  const mode = index % 4 === 0 ? "jit" : "eager";
  const ours = runProgram(card, program, mode);
  const refusal =
    "error" in ours && ours.error.match(/^UNSUPPORTED.*(?:has no kernel for|cannot have the dtype) (.*)/)?.[1];
  const problem = !refusal && disagreement(program, ours, runProgram(cpu, program, mode));
  const inputs = program.inputs.map(({ dtype, shape }) => `${dtype}[${shape}]`);
  if (refusal) refusals.add(refusal);
  else if (problem)
    problems.push(`${problem} <- ${mode} ${inputs} ${JSON.stringify(program.steps).replaceAll('"', "")}`);
  else if ("registers" in ours) agreed++;
}
const { allocatedBytes } = await card.memory();
console.log(
  JSON.stringify({ agreed, refusals: [...refusals].sort(), problems: problems.slice(0, 20), allocatedBytes }),
);
