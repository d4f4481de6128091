import type { DType } from "../../array/dtype.js";
import type { Shape } from "../../array/shape.js";

export interface Typed {
  dtype: DType;
  shape: Shape;
}

/** A value in a StableHLO function. */
export interface Value extends Typed {
  name: string;
}

export function tensorType({ dtype, shape }: Typed): string {
  const element = dtype === "bool" ? "i1" : dtype.replace("float", "f").replace("int", "i");
  return `tensor<${[...shape, element].join("x")}>`;
}

export function integers(values: readonly number[]): string {
  return values.length > 0 ? `array<i64: ${values.join(", ")}>` : "array<i64>";
}

/** Writes one function, in MLIR's generic syntax, which does not change between versions of StableHLO. */
export class FunctionWriter {
  readonly #parameters: Value[] = [];
  readonly #lines: string[] = [];
  #count = 0;

  parameter(type: Typed): Value {
    const value = this.#value(type);
    this.#parameters.push(value);
    return value;
  }

  /** @param combine For a reduction or a scatter: the operation that merges two elements, or `second` to replace. */
  op(name: string, operands: readonly Value[], result: Typed, attributes = "", combine?: string): Value {
    const value = this.#value(result);
    const region = combine ? ` ({${this.#combiner(combine, result.dtype)}})` : "";
    const call = `"${name.includes(".") ? name : `stablehlo.${name}`}"(${operands.map(({ name }) => name).join(", ")})`;
    const types = `(${operands.map(tensorType).join(", ")}) -> ${tensorType(result)}`;
    this.#lines.push(`  ${value.name} = ${call}${region}${attributes && ` {${attributes}}`} : ${types}`);
    return value;
  }

  reshape(value: Value, shape: Shape): Value {
    return this.op("reshape", [value], { dtype: value.dtype, shape });
  }

  finish(results: readonly Value[]): string {
    const parameters = this.#parameters.map((value) => `${value.name}: ${tensorType(value)}`).join(", ");
    const types = results.map(tensorType).join(", ");
    const exit = `  return ${results.map(({ name }) => name).join(", ")} : ${types}`;
    return [
      "module @chipmux {",
      `func.func public @main(${parameters}) -> (${types}) {`,
      ...this.#lines,
      exit,
      "}",
      "}",
      "",
    ].join("\n");
  }

  #value({ dtype, shape }: Typed): Value {
    return { name: `%v${this.#count++}`, dtype, shape };
  }

  #combiner(combine: string, dtype: DType): string {
    const type = tensorType({ dtype, shape: [] });
    const merged = combine === "second" ? "" : `%c = "stablehlo.${combine}"(%a, %b) : (${type}, ${type}) -> ${type} `;
    return `^bb0(%a: ${type}, %b: ${type}): ${merged}"stablehlo.return"(${merged ? "%c" : "%b"}) : (${type}) -> ()`;
  }
}
