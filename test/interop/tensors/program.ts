import {
  type Accelerator,
  ChipmuxError,
  cat,
  type DType,
  einsum,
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

/** Anything but a ChipmuxError is thrown. */
export function runProgram(device: Accelerator, { inputs, steps }: Program, mode: Mode): Outcome {
  const body = (...given: Tensor[]) => {
    // A jit function may change only tensors of its own.
    const registers = given.map((tensor) => tensor.clone());
    for (const step of steps) runStep(device, step, registers);
    return registers;
  };
  try {
    using compiled = jit(body);
    return scope(() => {
      const registers = (mode === "jit" ? compiled : body)(...inputs.map((input) => load(device, input)));
      return { registers: registers.map(dump) };
    });
  } catch (error) {
    if (error instanceof ChipmuxError) return { error: `${error.code}: ${error.message}` };
    throw error;
  }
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

export function definesSignOfZero({ steps }: Program): boolean {
  return !steps.some(({ method }) => SIGN_OF_ZERO_IS_OPEN.test(method));
}

/** Undefined if they agree. */
export function differenceOf(ours: Literal, theirs: Literal, signsZeros = false, slack = 1): string | undefined {
  const [kind, wanted] = [ours, theirs].map(({ dtype, shape }) => `${dtype}[${shape}]`);
  if (kind !== wanted) return `${kind} instead of ${wanted}`;
  const [relative, absolute] = TOLERANCES[ours.dtype] ?? [];
  const index = ours.values.findIndex((text, position) => {
    if (relative === undefined || absolute === undefined) return text !== theirs.values[position];
    const [a, b] = [Number(text), Number(theirs.values[position])];
    if (signsZeros && a === 0 && b === 0) return !Object.is(a, b);
    return !(Object.is(a, b) || (Number.isFinite(b) && Math.abs(a - b) <= slack * (absolute + relative * Math.abs(b))));
  });
  return index < 0 ? undefined : `${ours.values[index]} instead of ${theirs.values[index]} at ${index}`;
}
