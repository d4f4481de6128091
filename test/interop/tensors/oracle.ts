import { execFileSync } from "node:child_process";
import { expect } from "vitest";
import type { Accelerator } from "../../../src/index.js";
import { offline, probe } from "../peers.js";
import { definesSignOfZero, differenceOf, type Mode, type Outcome, type Program, runProgram } from "./program.js";

/** Of each suite's programs, since each takes a compilation there. */
const PROGRAMS_ON_XLA = Number(process.env.PROGRAMS_ON_XLA ?? 80);

/** Where PyTorch refuses and chipmux gives the obvious answer. */
const LENIENCIES: RegExp[] = [
  /"(clamp_m.._scalar|cumsum_out)_cpu" not implemented for 'Bool'/,
  /"avg_pool3d_out_frame" not implemented/,
];

export function askPyTorch(python: string, programs: Program[]): Outcome[] {
  const [file, ...args] = offline(python, probe("torch_oracle"));
  const input = programs.map((program) => JSON.stringify(program)).join("\n");
  const env = { PATH: process.env.PATH };
  const lines = execFileSync(file, args, { input, env, encoding: "utf8", maxBuffer: 2 ** 30 })
    .trim()
    .split("\n");
  const outcomes: Outcome[] = lines.map((line) => JSON.parse(line));
  expect(outcomes.filter((outcome) => "registers" in outcome).length).toBeGreaterThan(programs.length / 2);
  return outcomes;
}

function disagreement(program: Program, ours: Outcome, theirs: Outcome): string | undefined {
  if ("error" in theirs) {
    return "error" in ours || LENIENCIES.some((pattern) => pattern.test(theirs.error))
      ? undefined
      : `PyTorch refuses: ${theirs.error}`;
  }
  if ("error" in ours) return `we refuse: ${ours.error}`;
  const differences = ours.registers.map((ours, index) =>
    differenceOf(ours, theirs.registers[index] as typeof ours, { ...program, signsZeros: definesSignOfZero(program) }),
  );
  return ours.registers.length === theirs.registers.length
    ? differences.find(Boolean)
    : "the number of results differs";
}

/** With nothing to compute, PyTorch skips its check of the dtype, chipmux that of a scalar's value, and either that of indices. */
function isMootWithoutElements({ inputs }: Program, ours: Outcome, theirs: Outcome): boolean {
  const weRefuseDType = "error" in ours && ours.error.startsWith("UNSUPPORTED");
  const theyRefuseValue = "error" in theirs && theirs.error.includes("without overflow");
  const isAboutIndices = [ours, theirs].some(
    (each) => "error" in each && /no indices into|[Ii]ndex.* out of (bounds|range)|INDICES element/.test(each.error),
  );
  return inputs.some(({ shape }) => shape.includes(0)) && (weRefuseDType || theyRefuseValue || isAboutIndices);
}

/** Empty if the device gives what PyTorch gave. */
export function problemsOn(device: Accelerator, program: Program, theirs: Outcome, mode: Mode): string[] {
  return problemsIn(runProgram(device, program, mode), program, theirs, `${device.id}/${mode}`);
}

export function problemsIn(ours: Outcome, program: Program, theirs: Outcome, where: string): string[] {
  const problem = isMootWithoutElements(program, ours, theirs) ? undefined : disagreement(program, ours, theirs);
  if (!problem) return [];
  const inputs = program.inputs.map(({ dtype, shape }) => `${dtype}[${shape}]`).join(" ");
  const steps = JSON.stringify(program.steps).replaceAll('"', "");
  return [`${problem} <- ${where} ${inputs} ${steps}`];
}

/** It runs an even sample of the programs, and the modes take turns. */
export function problemsOnXla(device: Accelerator, programs: Program[], outcomes: Outcome[], modes: Mode[]): string[] {
  const stride = Math.ceil(programs.length / PROGRAMS_ON_XLA);
  return programs.flatMap((program, index) => {
    if (index % stride !== 0) return [];
    return problemsOn(device, program, outcomes[index] as Outcome, modes[(index / stride) % modes.length] as Mode);
  });
}
