import { product, range } from "../../../src/common/collections.js";
import type { DType } from "../../../src/index.js";
import { Programs } from "./generate.js";
import { type Literal, type Program, register } from "./program.js";

const isLiteral = (value: unknown): value is Literal => typeof value === "object" && value !== null && "dtype" in value;

/** A program of one step, whose inputs are the literals among its arguments. An undefined option is left out. */
export function call(method: string, args: unknown[], named: Record<string, unknown> = {}, slack = 1): Program {
  const inputs: Literal[] = [];
  const placed = (value: unknown) => (isLiteral(value) ? register(inputs.push(value) - 1) : (value ?? null));
  const positional = args.map(placed);
  const options = Object.entries(named).flatMap(([name, value]) =>
    value === undefined ? [] : [[name, placed(value)]],
  );
  const step = { method, args: positional, ...(options.length > 0 && { named: Object.fromEntries(options) }) };
  return { inputs, steps: [step], slack };
}

/** Seeded arguments for `call`. */
export class Calls extends Programs {
  between(least: number, most: number): number {
    return least + this.below(most - least + 1);
  }

  flag(): boolean {
    return this.below(2) === 0;
  }

  maybe<T>(value: T): T | undefined {
    return this.flag() ? value : undefined;
  }

  /** Now and then the second, which is a mistake. */
  mostly<T>(right: T, wrong: T): T {
    return this.below(16) ? right : wrong;
  }

  sizes(rank: number, least = 1, most = 4): number[] {
    return range(rank).map(() => this.between(least, most));
  }

  /** Now and then with one size too large. */
  about(shape: readonly number[]): readonly number[] {
    const axis = this.below(Math.max(1, shape.length));
    return this.mostly(
      shape,
      shape.map((size, each) => size + Number(each === axis)),
    );
  }

  of(dtype: DType, shape: readonly number[], next: (position: number) => unknown): Literal {
    return { dtype, shape, values: range(product(shape)).map((position) => String(next(position))) };
  }

  shuffled(count: number): number[] {
    return range(count).reduce<number[]>((order, each) => order.toSpliced(this.below(each + 1), 0, each), []);
  }

  /** Now and then one is out of range. */
  indices(shape: readonly number[], length: number, next = (_: number) => this.below(Math.max(1, length))): Literal {
    const stray = this.mostly(-1, this.below(Math.max(1, product(shape))));
    return this.of("int64", shape, (at) => (at === stray ? this.pick([-1, length, 2 ** 32]) : next(at)));
  }
}
