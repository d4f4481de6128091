import { beforeAll, expect, test } from "vitest";
import { groupBy } from "../../src/common/collections.js";
import { Accelerator } from "../../src/index.js";
import { PROGRAM_CACHE, peer, xlaCpu } from "./peers.js";
import { GRADIENT_SUITES } from "./tensors/gradients.js";
import { askPyTorch, problemsIn } from "./tensors/oracle.js";
import { type Literal, type Outcome, type Program, runProgram, runTogether } from "./tensors/program.js";

const cpu = new Accelerator("cpu:0");
const xla = new Accelerator("pjrt:0", { plugin: xlaCpu(), env: { CHIPMUX_CACHE_DIR: PROGRAM_CACHE } });

/** How many programs XLA compiles as one. */
const BATCH_SIZE = 12;
/** At a pole of one of these, PyTorch's gradient is NaN or infinite, and ours may be another such, or finite. */
const HAS_POLES = /fmod|remainder|addcdiv|binaryCrossEntropy$|klDiv/;

const suites = GRADIENT_SUITES.map((suite) => ({ ...suite, programs: suite.generate() }));
const answers = new Map<Program, Outcome>();

beforeAll(() => {
  const all = suites.flatMap(({ programs }) => programs);
  for (const [index, outcome] of askPyTorch(peer("torch"), all).entries()) answers.set(all[index] as Program, outcome);
}, 300_000);

function gradientsIn(outcome: Outcome | undefined): Literal[] | undefined {
  return outcome && "registers" in outcome ? outcome.registers : undefined;
}

function problemsOf(program: Program, ours: Outcome, where: string): string[] {
  const theirs = gradientsIn(answers.get(program)) as Literal[];
  const hasPoles = program.steps.some(({ method }) => HAS_POLES.test(method));
  const registers = theirs.map((gradient, index) => {
    const own = gradientsIn(ours)?.[index]?.values;
    const values = gradient.values.map((value, at) => (hasPoles && /NaN|Inf/.test(value) && own?.[at]) || value);
    return { ...gradient, values };
  });
  return problemsIn(ours, program, { registers }, where);
}

/** Each takes a compilation, so it gets the first few programs of each method that have more than one element. */
function problemsOnXla(programs: Program[], each: number): string[] {
  const telling = programs.filter((program) => gradientsIn(answers.get(program))?.some(({ values }) => values[1]));
  const byMethod = groupBy(telling, ({ steps }) => steps.at(-1)?.method);
  const sample = [...byMethod.values()].flatMap((alike) => alike.slice(0, each));
  const batches = groupBy(sample, (program) => Math.floor(sample.indexOf(program) / BATCH_SIZE));
  return [...batches.values()].flatMap((batch) =>
    runTogether(xla, batch, "jit").flatMap((ours, index) => problemsOf(batch[index] as Program, ours, xla.id)),
  );
}

for (const { name, programs, onXla } of suites) {
  test(name, () => {
    const accepted = programs.filter((program) => gradientsIn(answers.get(program)));
    expect(accepted.length).toBeGreaterThan(programs.length / 2);
    const onCpu = accepted.flatMap((program, index) =>
      problemsOf(program, runProgram(cpu, program, index % 2 ? "jit" : "eager"), cpu.id),
    );
    expect([...onCpu, ...problemsOnXla(accepted, onXla)].slice(0, 20)).toEqual([]);
  });
}

test("where PyTorch has no gradient to give, the error is NOT_DIFFERENTIABLE", () => {
  const without = [...answers].flatMap(([program, theirs]) => {
    // The index of the only element does not depend on its value.
    const canVary = program.inputs.every(({ values }) => values.length > 1);
    const isRefused = "error" in theirs && theirs.error.includes("does not require grad");
    return isRefused && canVary && program.derivative?.order === 1 ? [program] : [];
  });
  expect(without.length).toBeGreaterThan(50);
  const codeOf = (outcome: Outcome) => "error" in outcome && outcome.error.split(":")[0];
  const others = without.filter((program) => codeOf(runProgram(cpu, program, "eager")) !== "NOT_DIFFERENTIABLE");
  expect(others.map(({ steps }) => JSON.stringify(steps))).toEqual([]);
});
