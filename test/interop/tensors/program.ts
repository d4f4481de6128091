import {
  type Accelerator,
  ChipmuxError,
  cat,
  type DType,
  einsum,
  grad,
  jit,
  scope,
  stack,
  Tensor,
} from "../../../src/index.js";
import * as nn from "../../../src/nn.js";

// A few tensor operations as plain data, so that chipmux and PyTorch can both run them. Each result is a new register.

export interface Literal {
  dtype: DType;
  shape: readonly number[];
  /** As text, which keeps int64, NaN and infinity. */
  values: string[];
}

export interface Step {
  /** One of `chipmux/nn` starts with `nn.`. */
  method: string;
  /** The first is the tensor whose method it is. `{ register }`, `{ bigint }` and `{ float }` stand for what JSON lacks. */
  args: unknown[];
  named?: Record<string, unknown>;
}

export interface Program {
  inputs: Literal[];
  steps: Step[];
  /** Widens the tolerance by this factor, for results that are made of many rounded terms. */
  slack?: number;
  /** Floats are held to the tolerance of this dtype, in place of their own. */
  precision?: DType;
  /** With it, the outcome is the gradients in place of the registers. */
  derivative?: Derivative;
}

/** That of a weighted sum of the results. For the second order, of a weighted sum of the gradients of their squares. */
interface Derivative {
  order: 1 | 2;
  /** The inputs that it is taken for. */
  variables: number[];
  /** The weights, which repeat. Those of each tensor start one further along. */
  cotangent: number[];
  /** The first register that counts as a result. */
  from: number;
}

export type Outcome = { registers: Literal[] } | { error: string };

export type Mode = "eager" | "jit";

export const register = (index: number) => ({ register: index });

function argument(value: unknown, registers: Tensor[]): unknown {
  if (Array.isArray(value)) return value.map((item) => argument(item, registers));
  if (typeof value !== "object" || value === null) return value;
  if ("register" in value) return registers[value.register as number];
  return "bigint" in value ? BigInt(value.bigint as string) : Number((value as { float: string }).float);
}

export function load(device: Accelerator, { dtype, shape, values }: Literal): Tensor {
  return device.tensor(values.map(dtype.includes("float") ? Number : BigInt), { dtype, shape });
}

function dump(tensor: Tensor): Literal {
  const values = tensor.flatten().tolist<number[]>();
  const show = (value: number) =>
    Object.is(value, -0) ? "-0" : String(tensor.dtype === "bool" ? Number(value) : value);
  return { dtype: tensor.dtype, shape: tensor.shape, values: values.map(show) };
}

export function runStep(device: Accelerator, { method, args, named }: Step, registers: Tensor[]): void {
  const entries = Object.entries(named ?? {}).map(([name, value]) => [name, argument(value, registers)]);
  const all = [...(argument(args, registers) as unknown[]), ...(named ? [Object.fromEntries(entries)] : [])];
  const functions = { cat, stack, einsum, arange: device.arange.bind(device) };
  const name = method.replace(/^nn\./, "");
  const [owner, ...rest] = name !== method ? [nn, ...all] : method in functions ? [functions, ...all] : all;
  const result = Reflect.apply(Reflect.get(owner as object, name), owner, rest) as Tensor | Iterable<Tensor>;
  if (!method.endsWith("_")) registers.push(...(result instanceof Tensor ? [result] : result));
}

function registersAfter(device: Accelerator, steps: Step[], inputs: Tensor[]): Tensor[] {
  // A tensor that a gradient is taken for cannot be changed.
  const registers = inputs.map((tensor) => tensor.clone());
  for (const step of steps) runStep(device, step, registers);
  return registers;
}

function gradientsOf(device: Accelerator, steps: Step[], inputs: Tensor[], derivative: Derivative): Tensor[] {
  const { order, variables, cotangent, from } = derivative;
  const weighted = (tensor: Tensor, index: number) => {
    const weights = Float64Array.from(
      { length: tensor.numel() },
      (_, at) => cotangent[(index + at) % cotangent.length],
    );
    return tensor
      .to("float64")
      .mul(device.tensor(weights, { shape: tensor.shape }))
      .sum();
  };
  const total = (tensors: Tensor[]) => stack(tensors.map(weighted)).sum();
  const first = grad((varied: Tensor[]) => {
    const given = inputs.map((input, index) => varied[variables.indexOf(index)] ?? input);
    const results = registersAfter(device, steps, given).slice(from);
    return total(order === 1 ? results : results.map((result) => result.square()));
  });
  const last = order === 1 ? first : grad((varied: Tensor[]) => total(first(varied)));
  return last(variables.map((index) => inputs[index] as Tensor));
}

/** Under jit they become one program. Anything but a ChipmuxError is thrown. */
export function runTogether(device: Accelerator, programs: Program[], mode: Mode): Outcome[] {
  const body = (given: Tensor[][]) =>
    programs.map(({ steps, derivative }, index) => {
      const inputs = given[index] as Tensor[];
      return derivative ? gradientsOf(device, steps, inputs, derivative) : registersAfter(device, steps, inputs);
    });
  try {
    using compiled = jit(body);
    return scope(() => {
      const loaded = programs.map(({ inputs }) => inputs.map((input) => load(device, input)));
      return (mode === "jit" ? compiled : body)(loaded).map((results) => ({ registers: results.map(dump) }));
    });
  } catch (error) {
    if (error instanceof ChipmuxError) return programs.map(() => ({ error: `${error.code}: ${error.message}` }));
    throw error;
  }
}

export function runProgram(device: Accelerator, program: Program, mode: Mode): Outcome {
  return runTogether(device, [program], mode)[0] as Outcome;
}

/** Relative, and absolute for results near 0 that come from cancellation. */
const TOLERANCES: Partial<Record<DType, [number, number]>> = {
  float64: [1e-12, 1e-13],
  float32: [2e-5, 2e-6],
  float16: [2e-3, 1e-3],
  bfloat16: [2e-2, 1e-2],
};

/** Which zero these give depends on the order of their terms, or on the instruction that picks between two. */
const SIGN_OF_ZERO_IS_OPEN = /sum|mean|min|max|clamp|relu|hard|mm$|matmul|dot|addc|indexAdd|scatterAdd|^nn\./i;

export function definesSignOfZero({ steps, derivative }: Program): boolean {
  return !derivative && !steps.some(({ method }) => SIGN_OF_ZERO_IS_OPEN.test(method));
}

type Standard = Pick<Program, "slack" | "precision"> & { signsZeros?: boolean };

/** Undefined if they agree. */
export function differenceOf(ours: Literal, theirs: Literal, standard: Standard = {}): string | undefined {
  const { slack = 1, precision = ours.dtype, signsZeros } = standard;
  const [kind, wanted] = [ours, theirs].map(({ dtype, shape }) => `${dtype}[${shape}]`);
  if (kind !== wanted) return `${kind} instead of ${wanted}`;
  const [relative, absolute] = TOLERANCES[precision] ?? [];
  const index = ours.values.findIndex((text, position) => {
    if (relative === undefined || absolute === undefined) return text !== theirs.values[position];
    const [a, b] = [Number(text), Number(theirs.values[position])];
    if (signsZeros && a === 0 && b === 0) return !Object.is(a, b);
    return !(Object.is(a, b) || (Number.isFinite(b) && Math.abs(a - b) <= slack * (absolute + relative * Math.abs(b))));
  });
  return index < 0 ? undefined : `${ours.values[index]} instead of ${theirs.values[index]} at ${index}`;
}
