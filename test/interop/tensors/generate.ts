import { createHash } from "node:crypto";
import { product, range } from "../../../src/common/collections.js";
import { type Accelerator, ChipmuxError, type DType, scope, type Tensor } from "../../../src/index.js";
import { type Literal, load, type Program, register, runStep, type Step } from "./program.js";

export const DTYPES: DType[] = ["bool", "uint8", "int8", "int16", "int32", "int64", "float32", "float64"];
export const HALVES: DType[] = ["float16", "bfloat16"];

const words = (text: string) => text.trim().split(/\s+/);

const UNARY =
  words(`abs neg sign ceil floor round trunc exp expm1 log log1p log2 log10 sqrt rsqrt reciprocal sin cos tan
  erf isnan isinf isfinite logicalNot bitwiseNot square relu relu6 sigmoid tanh silu mish hardsigmoid hardswish gelu
  leakyRelu elu softplus clone`);
const WITH_SCALAR = words(`add sub mul div floorDivide remainder fmod pow clampMin clampMax eq ne lt le gt ge bitwiseAnd
  bitwiseOr bitwiseXor`);
const BINARY = [...WITH_SCALAR, ...words("minimum maximum min max logicalAnd logicalOr logicalXor")];
const OVER_DIMS = words("sum mean amin amax all any");
const ALONG_DIM = words("prod min max argmin argmax");
const SPECIAL_FLOATS = words("NaN Infinity -Infinity 0 -0 1 -1 0.5 1.5 2.5 -2.5 1e-10 -1e-7 0.49 30 -30 100 -100 3e38");

type Values = "small" | "wild";

function without(literal: Literal, unwanted: string[]): Literal {
  return { ...literal, values: literal.values.map((value) => (unwanted.includes(value) ? "3" : value)) };
}

/** Seeded tensor programs. */
export class Programs {
  readonly #seed: number;
  #count = 0;

  constructor(seed: number) {
    this.#seed = seed;
  }

  below(count: number): number {
    return (
      createHash("md5")
        .update(`${this.#seed} ${this.#count++}`)
        .digest()
        .readUInt32LE() % count
    );
  }

  pick<T>(choices: readonly T[]): T {
    return choices[this.below(choices.length)] as T;
  }

  shape(): number[] {
    return range(this.pick([0, 1, 1, 2, 2, 3, 3, 4])).map(() =>
      this.pick([1, 2, 2, 3, 3, 4, 5, this.below(3) ? 9 : 0]),
    );
  }

  /** One that broadcasts to `shape`. */
  narrower(shape: readonly number[]): number[] {
    return shape.slice(this.below(2) ? 0 : this.below(shape.length + 1)).map((size) => (this.below(4) ? size : 1));
  }

  dim(rank: number): number {
    return this.below(2 * Math.max(1, rank)) - Math.max(1, rank);
  }

  /** Small values are exact in every float dtype. Wild ones reach the limits of theirs. */
  literal(dtype: DType, shape: readonly number[], values: Values = "small"): Literal {
    const bits = Number(dtype.match(/\d+/)?.[0]);
    const next = (): unknown => {
      if (dtype === "bool") return this.below(2);
      const small = dtype === "uint8" ? this.below(12) : this.below(17) - 8;
      const isFloat = dtype.includes("float");
      if (values === "small" || this.below(3) === 0) return isFloat ? small / 4 : small;
      if (isFloat) return this.below(3) ? (this.below(2 ** 16) - 2 ** 15) / 4096 : this.pick(SPECIAL_FLOATS);
      const limit = 2n ** BigInt(bits - 1);
      const any = this.pick([
        limit,
        limit - 1n,
        BigInt(this.below(2 ** 30)) * 0x9e3779b97f4a7c15n,
        2n ** 31n,
        2n ** 32n,
      ]);
      return dtype === "uint8" ? BigInt.asUintN(bits, any) : BigInt.asIntN(bits, any);
    };
    return { dtype, shape, values: range(product(shape)).map(() => String(next())) };
  }

  scalar(): unknown {
    return this.pick([0, 1, 2, 3, -1, -2, 7, 11, 100, 0.5, -0.5, 2.5, -1.25, 0.3, -0.07, true, { bigint: "5" }]);
  }

  *unary(dtype: DType): Iterable<Program> {
    const steps: Step[] = [
      ...UNARY.map((method) => ({ method, args: [register(0)] })),
      { method: "gelu", args: [register(0)], named: { approximate: "tanh" } },
      { method: "leakyRelu", args: [register(0), 0.25] },
      ...[1, -1].map((decimals) => ({ method: "round", args: [register(0)], named: { decimals } })),
      { method: "elu", args: [register(0), 2] },
      { method: "softplus", args: [register(0), 2, 3] },
    ];
    for (const step of steps) {
      yield { inputs: [this.literal(dtype, [7, 11], "wild")], steps: [step] };
      yield { inputs: [this.literal(dtype, this.shape())], steps: [step] };
    }
    for (const target of [...DTYPES, ...HALVES]) {
      // What a float becomes in an integer dtype that cannot hold it is undefined.
      const values = dtype.includes("float") && target.includes("int") ? "small" : "wild";
      yield { inputs: [this.literal(dtype, [40], values)], steps: [{ method: "to", args: [register(0), target] }] };
    }
  }

  *binary(a: DType, b: DType): Iterable<Program> {
    const steps: Step[] = [
      ...BINARY.map((method) => ({ method, args: [register(0), register(1)] })),
      { method: "div", args: [register(0), register(1)], named: { roundingMode: "trunc" } },
      { method: "add", args: [register(0), register(1)], named: { alpha: 1 + Number(a !== "bool") } },
      { method: "copy_", args: [register(0), register(1)] },
      { method: this.pick(["add_", "sub_", "mul_", "div_"]), args: [register(0), register(1)] },
    ];
    for (const step of steps) {
      const shape = this.shape();
      const inputs = [this.literal(a, this.narrower(shape)), this.literal(b, this.narrower(shape))];
      yield { inputs, steps: [step] };
      if (a !== b || step.method.endsWith("_")) continue;
      const [x, y] = [this.literal(a, [150], "wild"), this.literal(b, [150], "wild")];
      const divides = /^(div|floorDivide|fmod|remainder)$/.test(step.method);
      // PyTorch dies of dividing the most negative integer by -1, and its fmod gives NaN where the quotient overflows.
      const avoid = divides ? (a.includes("int") ? ["0", "-1"] : ["3e38"]) : [];
      yield { inputs: [without(x, avoid), without(y, avoid)], steps: [step] };
    }
  }

  *withScalars(dtype: DType): Iterable<Program> {
    for (const method of [...WITH_SCALAR, "fill_"]) {
      for (const scalar of [...range(7).map(() => this.scalar()), 300, { float: "Infinity" }, { float: "NaN" }]) {
        const values = method.startsWith("clamp") ? "wild" : "small";
        yield { inputs: [this.literal(dtype, this.shape(), values)], steps: [{ method, args: [register(0), scalar] }] };
      }
    }
  }

  /** Large values and a fraction that 16 bits cannot hold, so that it shows at which step each is rounded. */
  *byFractions(dtype: DType): Iterable<Program> {
    const x = { dtype, shape: [300], values: range(300).map((index) => String(index * 0.37 - 40)) };
    const lone = { dtype: "float32" as const, shape: [], values: ["0.3"] };
    const many = { ...x, values: x.values.map((_, index) => String(0.11 + index / 77)) };
    const trunc = { method: "div", named: { roundingMode: "trunc" } };
    for (const step of [...words("add sub mul div floorDivide remainder fmod").map((method) => ({ method })), trunc]) {
      yield { inputs: [x], steps: [{ ...step, args: [register(0), 0.3] }] };
      yield { inputs: [x, lone], steps: [{ ...step, args: [register(0), register(1)] }] };
    }
    yield { inputs: [x, many], steps: [{ ...trunc, args: [register(0), register(1)] }] };
  }

  /** Each writes through a view, so that the result shows in both. */
  *inPlace(dtype: DType): Iterable<Program> {
    const [other, view] = [register(1), register(2)];
    const steps: Step[] = [
      ...words("neg_ abs_ ceil_ floor_ reciprocal_ exp_ log_ log1p_ sqrt_ logicalNot_").map((method) => ({
        method,
        args: [view],
      })),
      ...words("clampMin_ clampMax_ bitwiseAnd_ bitwiseOr_ bitwiseXor_ logicalAnd_ logicalOr_ logicalXor_").map(
        (method) => ({ method, args: [view, other] }),
      ),
      { method: "cumsum_", args: [view, this.dim(2)] },
    ];
    for (const step of steps) {
      const inputs = [this.literal(dtype, [3, 4]), this.literal(dtype, [3])];
      yield { inputs, steps: [{ method: "t", args: [register(0)] }, step] };
    }
  }

  *ternary(dtype: DType): Iterable<Program> {
    const shape = this.shape();
    const other = () => this.literal(this.below(2) ? dtype : this.pick(DTYPES), this.narrower(shape));
    const inputs = [this.literal(dtype, shape), other(), other(), this.literal("bool", this.narrower(shape))];
    inputs.push(this.literal(dtype, [product(shape) + 1]));
    const [x, y, z, mask, source] = range(5).map(register);
    const steps: Step[] = [
      { method: "addcmul", args: [x, y, z], named: { value: this.pick([1, 2, 0.5]) } },
      { method: "addcdiv", args: [x, y, z], named: { value: this.pick([1, 2, 0.5]) } },
      { method: "clamp", args: [x, y, z] },
      { method: "clamp", args: [x, this.scalar(), this.scalar()] },
      { method: "clamp", args: [x], named: { max: this.scalar() } },
      { method: "where", args: [x, mask, y] },
      { method: "where", args: [x, mask, this.scalar()] },
      { method: this.pick(["maskedFill", "maskedFill_"]), args: [x, mask, this.scalar()] },
      { method: this.pick(["maskedScatter", "maskedScatter_"]), args: [x, mask, source] },
      { method: "maskedSelect", args: [x, mask] },
      { method: this.pick(["cat", "stack"]), args: [[x, y, x], this.dim(shape.length)] },
      { method: "arange", args: [this.below(5) - 2, this.below(20) - 5, this.pick([1, 3, -2])], named: { dtype } },
      { method: "arange", args: [this.pick([0, 0.5]), this.below(9), this.pick([1, 0.1])] },
    ];
    for (const step of steps) yield { inputs, steps: [step] };
  }

  *reductions(dtype: DType, values: Values): Iterable<Program> {
    const shape = this.shape();
    const x = register(0);
    const dims = () => [...new Set(range(1 + this.below(2)).map(() => this.below(Math.max(1, shape.length))))];
    const keepdim = () => this.below(2) === 0;
    const dim = () => this.dim(shape.length);
    const steps: Step[] = [
      ...[...OVER_DIMS, ...ALONG_DIM, "norm", "var", "std"].map((method) => ({ method, args: [x] })),
      ...OVER_DIMS.map((method) => ({ method, args: [x, dims(), keepdim()] })),
      ...ALONG_DIM.map((method) => ({ method, args: [x, dim(), keepdim()] })),
      ...["cumsum", "softmax", "logSoftmax"].map((method) => ({ method, args: [x, dim()] })),
      { method: "sum", args: [x], named: { dtype: dtype === "int64" ? "int16" : "float64" } },
      { method: "mean", args: [x, dim()], named: { dtype: dtype === "int64" ? dtype : "float64" } },
      { method: "var", args: [x, dims()], named: { correction: this.below(2), keepdim: keepdim() } },
      {
        method: "norm",
        args: [x, this.pick([0, 1, 2, 3, 0.5, { float: "Infinity" }, { float: "-Infinity" }]), dims()],
      },
    ];
    // In what order a sum overflows is not defined.
    const input = without(this.literal(dtype, shape, values), ["3e38"]);
    for (const step of steps) yield { inputs: [input], steps: [step] };
  }

  /** Long enough to be split over threads and into stages. */
  *longReductions(dtype: DType): Iterable<Program> {
    for (const shape of [[4099], [3, 6000], [4099, 2], [70, 2, 64]]) {
      const inputs = [this.literal(dtype, shape)];
      for (const method of ["sum", "amax", "amin"]) {
        for (const dims of [[], [0], [0, -1].slice(-shape.length)])
          yield { inputs, steps: [{ method, args: [register(0), dims] }] };
      }
    }
  }

  *products(dtype: DType): Iterable<Program> {
    const [n, k, m] = range(3).map(() => this.pick([0, 1, 2, 3, 5, 8, 17])) as [number, number, number];
    const values = dtype.includes("int") ? "wild" : "small";
    const cases: [string, number[], number[]][] = [
      ["dot", [k], [k]],
      ["mm", [n, k], [k, m]],
      ["bmm", [2, n, k], [2, k, m]],
      ["matmul", [k], [2, k, m]],
      ["matmul", [2, n, k], [k]],
      ["matmul", [2, 1, n, k], [3, k, m]],
      ["matmul", this.shape(), this.shape()],
    ];
    for (const [method, a, b] of cases) {
      const inputs = [this.literal(dtype, a, values), this.literal(dtype, b, values)];
      yield { inputs, steps: [{ method, args: [register(0), register(1)] }] };
    }
    const flips = [0, 1].map((index) => ({ method: "transpose", args: [register(index), -1, -2] }));
    const inputs = [this.literal(dtype, [2, k, n]), this.literal(dtype, [m, k])];
    yield { inputs, steps: [...flips, { method: "matmul", args: [register(2), register(3)] }] };
  }

  /** Views, writes through them and exact arithmetic. It runs each step to learn the shapes, and ends at a refusal. */
  chain(device: Accelerator, dtypes: readonly DType[]): Program {
    const shape = range(1 + this.below(3)).map(() => this.pick([2, 3, 4, 6]));
    const inputs = [shape, this.narrower(shape)].map((each) => this.literal(this.pick(dtypes), each));
    const steps: Step[] = [];
    scope(() => {
      const registers = inputs.map((input) => load(device, input));
      try {
        while (steps.length < 9) {
          const index = this.below(3) ? registers.length - 1 : this.below(registers.length);
          steps.push(this.#link(index, registers[index] as Tensor));
          runStep(device, steps.at(-1) as Step, registers);
        }
      } catch (error) {
        if (!(error instanceof ChipmuxError)) throw error;
      }
    });
    return { inputs, steps };
  }

  #link(index: number, tensor: Tensor): Step {
    const x = register(index);
    const { shape, ndim } = tensor;
    const dim = this.dim(ndim);
    const size = shape.at(dim) ?? 1;
    const step = (method: string, ...args: unknown[]): Step => ({ method, args: [x, ...args] });
    const shuffled = range(ndim).map((axis) => [this.below(100), axis] as const);
    const anywhere = [
      step("unsqueeze", this.dim(ndim + 1)),
      step("squeeze", dim),
      step("squeeze"),
      step("transpose", dim, this.dim(ndim)),
      step(
        "permute",
        shuffled.sort(([a], [b]) => a - b).map(([, axis]) => axis),
      ),
      step("reshape", this.pick([[-1], shape.toReversed(), tensor.numel() % 2 ? [1, -1] : [2, -1]])),
      step("contiguous"),
      step("fill_", this.below(9)),
      step("mul_", 2),
      step("add_", 1),
      step("mul", x),
      step("add", this.below(5)),
      step("sum", dim),
    ];
    const withDimensions = [
      step("slice", dim, this.below(2), this.pick([null, -1, 100]), 1 + this.below(3)),
      step("slice", dim, this.below(2), null, 2),
      step("narrow", dim, this.below(2), Math.max(0, size - 1 - this.below(2))),
      step("select", dim, this.below(Math.max(1, size))),
      step("flatten", this.below(ndim)),
      step("expand", [2, ...shape.map((each) => (each === 1 ? 3 : -1))]),
      step("cumsum", dim),
      { method: "cat", args: [[x, x], dim] },
    ];
    return this.pick(ndim > 0 ? [...anywhere, ...withDimensions] : anywhere);
  }
}
