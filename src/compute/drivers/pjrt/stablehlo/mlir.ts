import type { DType } from "../../../array/dtype.js";
import type { Shape } from "../../../array/shape.js";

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

/** In XLA's notation, for each parameter and for any of the results. */
export interface ShardingTexts {
  inputs: readonly string[];
  outputs: readonly (string | undefined)[];
}

interface Extras {
  attributes?: string;
  /** From `region`. */
  regions?: readonly string[];
}

/** Writes one function, in MLIR's generic syntax, which does not change between versions of StableHLO. */
export class FunctionWriter {
  readonly #parameters: Value[] = [];
  #lines: string[] = [];
  #count = 0;

  parameter(type: Typed): Value {
    const value = this.#value(type);
    this.#parameters.push(value);
    return value;
  }

  op(name: string, operands: readonly Value[], result: Typed, attributes?: string, ...regions: string[]): Value {
    return this.opWithResults(name, operands, [result], { attributes, regions })[0] as Value;
  }

  opWithResults(
    name: string,
    operands: readonly Value[],
    results: readonly Typed[],
    { attributes, regions = [] }: Extras = {},
  ): Value[] {
    const values = results.map((result) => this.#value(result));
    const parts = [
      values.length > 0 && `${namesOf(values)} =`,
      `"${name.includes(".") ? name : `stablehlo.${name}`}"(${namesOf(operands)})`,
      regions.length > 0 && `(${regions.join(", ")})`,
      attributes && `{${attributes}}`,
      `: (${typesOf(operands)}) -> (${typesOf(results)})`,
    ];
    this.#lines.push(parts.filter(Boolean).join(" "));
    return values;
  }

  /** The text of what `body` writes. It may read the values around it. */
  region(types: readonly Typed[], body: (parameters: Value[]) => readonly Value[]): string {
    const outer = this.#lines;
    const parameters = types.map((type) => this.#value(type));
    this.#lines = [];
    this.opWithResults("return", body(parameters), []);
    const text = [parameters.length > 0 ? `{ ^bb0(${declarationsOf(parameters)}):` : "{", ...this.#lines, "}"].join(
      "\n",
    );
    this.#lines = outer;
    return text;
  }

  /** @param heirs For a parameter, the position of the result that may take its memory. */
  finish(results: readonly Value[], heirs: ReadonlyMap<Value, number>, shardings?: ShardingTexts): string {
    const parameters = this.#parameters.map(
      (value, index) => declarationsOf([value]) + portAttributes(shardings?.inputs[index], heirs.get(value)),
    );
    const resultTypes = results.map((value, index) => tensorType(value) + portAttributes(shardings?.outputs[index]));
    return [
      "module @chipmux {",
      `func.func public @main(${parameters.join(", ")}) -> (${resultTypes.join(", ")}) {`,
      ...this.#lines,
      `return ${namesOf(results)} : ${typesOf(results)}`,
      "}",
      "}",
      "",
    ].join("\n");
  }

  #value({ dtype, shape }: Typed): Value {
    return { name: `%v${this.#count++}`, dtype, shape };
  }
}

function portAttributes(sharding: string | undefined, heir?: number): string {
  const attributes = [
    sharding && `mhlo.sharding = "${sharding}"`,
    heir !== undefined && `tf.aliasing_output = ${heir} : i32`,
  ].filter(Boolean);
  return attributes.length > 0 ? ` {${attributes.join(", ")}}` : "";
}

function namesOf(values: readonly Value[]): string {
  return values.map(({ name }) => name).join(", ");
}

function typesOf(values: readonly Typed[]): string {
  return values.map(tensorType).join(", ");
}

function declarationsOf(values: readonly Value[]): string {
  return values.map((value) => `${value.name}: ${tensorType(value)}`).join(", ");
}
