import { range } from "../../../src/common/collections.js";
import { Accelerator, type DType } from "../../../src/index.js";
import { DTYPES, HALVES, Programs } from "./generate.js";
import { IndexingPrograms } from "./indexing.js";
import { LayerPrograms } from "./layers.js";
import type { Mode, Program } from "./program.js";

export const SEED = Number(process.env.TENSOR_SEED ?? 20261225);
const ALL = [...DTYPES, ...HALVES];
const BOTH_MODES: Mode[] = ["eager", "jit"];

function suite(name: string, groups: (programs: Programs) => Iterable<Program>[], modes: Mode[] = ["eager"]) {
  return { name, modes, generate: () => groups(new Programs(SEED)).flatMap((group) => [...group]) };
}

function reductions(programs: Programs): Iterable<Program>[] {
  const ofKind = (values: "small" | "wild") =>
    range(8).flatMap(() => DTYPES.map((dtype) => programs.reductions(dtype, values)));
  return [
    ...ofKind("small"),
    ...ofKind("wild"),
    ...DTYPES.map((dtype) => programs.longReductions(dtype)),
    ...HALVES.map((dtype) => programs.reductions(dtype, "small")),
  ];
}

function chains(programs: Programs): Iterable<Program>[] {
  using cpu = new Accelerator("cpu:0");
  return [range(1000).map(() => programs.chain(cpu, DTYPES))];
}

function indexing(): Iterable<Program>[] {
  const programs = new IndexingPrograms(SEED);
  return range(6).flatMap(() => ALL.map((dtype) => programs.all(dtype)));
}

function layers(): Iterable<Program>[] {
  const programs = new LayerPrograms(SEED);
  const dtypes: DType[] = ["float32", "float64", "float32", "float64", ...HALVES];
  return range(5).flatMap(() => dtypes.map((dtype) => programs.all(dtype)));
}

/** The seeded programs that a device is held against PyTorch on. */
export const SUITES = [
  suite("functions of one tensor, and casts", (programs) => ALL.map((dtype) => programs.unary(dtype)), BOTH_MODES),
  suite("two tensors, in every pair of dtypes", (programs) =>
    ALL.flatMap((a) => ALL.map((b) => programs.binary(a, b)))),
  suite("a tensor and a scalar", (programs) => ALL.map((dtype) => programs.withScalars(dtype)), BOTH_MODES),
  suite("16-bit floats and a fraction", (programs) => HALVES.map((dtype) => programs.byFractions(dtype)), BOTH_MODES),
  suite("operators in place", (programs) => DTYPES.map((dtype) => programs.inPlace(dtype))),
  suite("masks, bounds, joins and ranges", (programs) =>
    range(15).flatMap(() => DTYPES.map((dtype) => programs.ternary(dtype)))),
  suite("reductions", reductions),
  suite("matrix products", (programs) => range(8).flatMap(() => ALL.map((dtype) => programs.products(dtype)))),
  suite("chains of views, writes and arithmetic", chains, BOTH_MODES),
  suite("indexing, sorting and rearranging", indexing, BOTH_MODES),
  suite("layers and losses", layers, BOTH_MODES),
];
