import { execFileSync } from "node:child_process";
import { expect, test } from "vitest";
import { range } from "../../src/common/collections.js";
import { Accelerator } from "../../src/index.js";
import { offline, PROGRAM_CACHE, peer, probe, xlaCpu } from "./peers.js";
import { DTYPES, HALVES, Programs } from "./tensors/generate.js";
import { differenceOf, type Outcome, type Program, runProgram } from "./tensors/program.js";

const device = new Accelerator("cpu:0");
const xla = new Accelerator("pjrt:0", { plugin: xlaCpu(), env: { CHIPMUX_CACHE_DIR: PROGRAM_CACHE } });

/** Of each test's programs, since each takes a compilation there. */
const PROGRAMS_ON_XLA = Number(process.env.PROGRAMS_ON_XLA ?? 80);

const SEED = Number(process.env.TENSOR_SEED ?? 20261225);
const ALL = [...DTYPES, ...HALVES];

/** Where PyTorch refuses and chipmux gives the obvious answer. */
const LENIENCIES: RegExp[] = [/"clamp_m.._scalar_cpu" not implemented for 'Bool'/];

function askPyTorch(programs: Program[]): Outcome[] {
  const [file, ...args] = offline(peer("torch-tpu"), probe("torch_oracle"));
  const input = programs.map((program) => JSON.stringify(program)).join("\n");
  const env = { TORCH_DEVICE_BACKEND_AUTOLOAD: "0", PATH: process.env.PATH };
  const lines = execFileSync(file, args, { input, env, encoding: "utf8", maxBuffer: 2 ** 30 })
    .trim()
    .split("\n");
  return lines.map((line) => JSON.parse(line));
}

function disagreement(ours: Outcome, theirs: Outcome): string | undefined {
  if ("error" in theirs) {
    return "error" in ours || LENIENCIES.some((pattern) => pattern.test(theirs.error))
      ? undefined
      : `PyTorch refuses: ${theirs.error}`;
  }
  if ("error" in ours) return `we refuse: ${ours.error}`;
  const differences = ours.registers.map((ours, index) => differenceOf(ours, theirs.registers[index] as typeof ours));
  return ours.registers.length === theirs.registers.length
    ? differences.find(Boolean)
    : "the number of results differs";
}

/** With nothing to compute, PyTorch skips its check of the dtype, and chipmux its check of a scalar's value. */
function isMootWithoutElements({ inputs }: Program, ours: Outcome, theirs: Outcome): boolean {
  const weRefuseDType = "error" in ours && ours.error.startsWith("UNSUPPORTED");
  const theyRefuseValue = "error" in theirs && theirs.error.includes("without overflow");
  return inputs.some(({ shape }) => shape.includes(0)) && (weRefuseDType || theyRefuseValue);
}

/** It defines an integer division by zero, and takes false times anything to be 0. */
function xlaHasItsOwnRule({ inputs, steps }: Program, theirs: Outcome): boolean {
  const masksNonFinite = inputs[0]?.dtype === "bool" && /"mul".*(Infinity|NaN)/.test(JSON.stringify(steps));
  return masksNonFinite || ("error" in theirs && theirs.error === "ZeroDivisionError");
}

function expectAgreement(groups: Iterable<Program>[], modes: ("eager" | "jit")[] = ["eager"]): void {
  const programs = groups.flatMap((group) => [...group]);
  const outcomes = askPyTorch(programs);
  expect(outcomes.filter((outcome) => "registers" in outcome).length).toBeGreaterThan(programs.length / 2);
  const check = (on: Accelerator, program: Program, theirs: Outcome, mode: "eager" | "jit") => {
    const ours = runProgram(on, program, mode);
    const problem = isMootWithoutElements(program, ours, theirs) ? undefined : disagreement(ours, theirs);
    const inputs = program.inputs.map(({ dtype, shape }) => `${dtype}[${shape}]`).join(" ");
    return problem
      ? `${problem} <- ${on.id}/${mode} ${inputs} ${JSON.stringify(program.steps).replaceAll('"', "")}`
      : [];
  };
  const stride = Math.ceil(programs.length / PROGRAMS_ON_XLA);
  const problems = programs.flatMap((program, index) => {
    const theirs = outcomes[index] as Outcome;
    const here = modes.flatMap((mode) => check(device, program, theirs, mode));
    const isForXla = index % stride === 0 && !xlaHasItsOwnRule(program, theirs);
    return isForXla ? here.concat(check(xla, program, theirs, modes.at(index % modes.length) ?? "eager")) : here;
  });
  expect(problems.slice(0, 20)).toEqual([]);
}

test("functions of one tensor, and casts", () => {
  const programs = new Programs(SEED);
  expectAgreement(
    ALL.map((dtype) => programs.unary(dtype)),
    ["eager", "jit"],
  );
});

test("two tensors, in every pair of dtypes", () => {
  const programs = new Programs(SEED);
  expectAgreement(ALL.flatMap((a) => ALL.map((b) => programs.binary(a, b))));
});

test("a tensor and a scalar", () => {
  const programs = new Programs(SEED);
  expectAgreement(
    ALL.map((dtype) => programs.withScalars(dtype)),
    ["eager", "jit"],
  );
});

test("masks, bounds, joins and ranges", () => {
  const programs = new Programs(SEED);
  expectAgreement(range(15).flatMap(() => DTYPES.map((dtype) => programs.ternary(dtype))));
});

test("reductions", () => {
  const programs = new Programs(SEED);
  const ofKind = (values: "small" | "wild") =>
    range(8).flatMap(() => DTYPES.map((dtype) => programs.reductions(dtype, values)));
  expectAgreement([
    ...ofKind("small"),
    ...ofKind("wild"),
    ...DTYPES.map((dtype) => programs.longReductions(dtype)),
    ...HALVES.map((dtype) => programs.reductions(dtype, "small")),
  ]);
});

test("matrix products", () => {
  const programs = new Programs(SEED);
  expectAgreement(range(8).flatMap(() => ALL.map((dtype) => programs.products(dtype))));
});

test("chains of views, writes and arithmetic", () => {
  const programs = new Programs(SEED);
  expectAgreement([range(1000).map(() => programs.chain(device, DTYPES))], ["eager", "jit"]);
});
