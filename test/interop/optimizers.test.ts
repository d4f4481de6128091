import { execFileSync } from "node:child_process";
import { beforeAll, expect, test } from "vitest";
import { range } from "../../src/common/collections.js";
import { Accelerator, type DType, jit, scope, type Tensor, valueAndGrad } from "../../src/index.js";
import * as nn from "../../src/nn.js";
import { offline, PROGRAM_CACHE, peer, probe, xlaCpu } from "./peers.js";

const cpu = new Accelerator("cpu:0");
const xla = new Accelerator("pjrt:0", { plugin: xlaCpu(), env: { CHIPMUX_CACHE_DIR: PROGRAM_CACHE } });

const matrix = (rows: number, columns: number, phase: number) =>
  range(rows).map((row) => range(columns).map((column) => Math.sin((row * columns + column) ** 2 + phase)));

const PROBLEM = {
  table: matrix(4, 3, 1),
  bias: matrix(1, 3, 2),
  x: matrix(5, 4, 3),
  maxNorm: 0.2,
  /** What the learning rate is multiplied by before each step. */
  schedule: range(30).map((step) => (step < 10 ? 1 : 0.9)),
};

const KINDS = { SGD: nn.SGD, AdamW: nn.AdamW };
const OPTIMIZERS = [
  { kind: "SGD", options: {} },
  { kind: "SGD", options: { lr: 0.1, momentum: 0.9, dampening: 0.3, weightDecay: 0.05 } },
  { kind: "SGD", options: { lr: 0.1, momentum: 0.8, nesterov: true } },
  { kind: "AdamW", options: {} },
  { kind: "AdamW", options: { lr: 0.05, betas: [0.5, 0.9], eps: 0.01, weightDecay: 0.2 } },
] as const;

const TOLERANCES = { float32: 1e-5, float64: 1e-12 };
const CASES = OPTIMIZERS.flatMap((each) => (["float32", "float64"] as const).map((dtype) => ({ ...each, dtype })));
let expected: number[][];

beforeAll(() => {
  const [file, ...args] = offline(peer("torch"), probe("torch_optimizers"));
  const input = JSON.stringify(CASES.map((each) => ({ ...PROBLEM, ...each })));
  expected = JSON.parse(execFileSync(file, args, { input, encoding: "utf8" }));
});

/** The table is tied: it maps the input in, and back out. */
function trained(device: Accelerator, { kind, options, dtype }: (typeof CASES)[number], isJitted: boolean): number[] {
  const load = (data: number[][]) => device.tensor(data, { dtype });
  const [table, bias, x] = [load(PROBLEM.table), load(PROBLEM.bias), load(PROBLEM.x)];
  const weights = { table, bias, head: [table] as [Tensor] };
  using optimizer = new KINDS[kind](weights, options);
  const lossOf = ({ table, bias, head }: typeof weights) =>
    nn.mseLoss(nn.linear(x.matmul(table).add(bias).tanh(), head[0]), x);
  const step = () => {
    const [loss, gradients] = valueAndGrad(lossOf)(weights);
    const norm = nn.clipGradNorm(gradients.bias, PROBLEM.maxNorm);
    optimizer.step(gradients);
    return [loss, norm];
  };
  using compiled = jit(step);
  const seen = PROBLEM.schedule.flatMap((factor) => {
    optimizer.lr *= factor;
    return (isJitted ? compiled : step)();
  });
  return [...seen, table, bias].flatMap((tensor) => tensor.flatten().tolist<number[]>());
}

test.for(CASES)("$kind with $options in $dtype follows PyTorch's", (settings) => {
  const theirs = expected[CASES.indexOf(settings)] as number[];
  for (const device of [cpu, xla]) {
    const isJitted = (device === xla) === (settings.dtype === "float32");
    const ours = scope(() => trained(device, settings, isJitted));
    const errors = theirs.map((value, index) => Math.abs(value - (ours[index] as number)));
    expect(Math.max(...errors), device.id).toBeLessThan(TOLERANCES[settings.dtype]);
  }
});

test.for<DType>(["float16", "bfloat16"])("XLA does not round away the small steps of a %s weight", (dtype) => {
  const [weight, gradient] = [xla.ones([2], { dtype }), xla.tensor([0, 1e-6], { dtype })];
  using optimizer = new nn.AdamW(weight, { lr: 1e-4, weightDecay: 0 });
  for (const _ of range(200)) optimizer.step(gradient);
  expect(weight.tolist()).toEqual([1, expect.closeTo(0.98, 2)]);
});
