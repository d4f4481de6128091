import { range } from "../../../../common/collections.js";
import { bytesOf, type DType, isFloat, type TypedArray } from "../../../array/dtype.js";
import { highestOf, lowestOf, type ScalarValue, scalarArray, widened } from "../../../array/scalar.js";
import { onlyAlong, type Shape, sameShape } from "../../../array/shape.js";
import { reducedShape } from "../../../graph/build.js";
import type { Comparison, NodeOf, Padding, Reduction } from "../../../graph/node.js";
import { FunctionWriter, integers, type Typed, tensorType, type Value } from "./mlir.js";

const COMBINERS = { sum: "add", prod: "multiply", min: "minimum", max: "maximum" };

/** The operations of StableHLO that have attributes, each as it is. */
export class Operations extends FunctionWriter {
  /** As its bytes, which is exact and serves for NaN and infinity too. */
  literal(data: TypedArray, type: Typed): Value {
    const dense = (text: string, as: Typed) =>
      this.op("constant", [], as, `value = dense<${text}> : ${tensorType(as)}`);
    if (type.dtype !== "bool") return dense(`"0x${Buffer.from(bytesOf(data)).toString("hex")}"`, type);
    const elements = Array.from(data as Uint8Array, Boolean).join(", ");
    if (type.shape.length === 0) return dense(elements, type);
    return this.reshape(dense(`[${elements}]`, { dtype: "bool", shape: [data.length] }), type.shape);
  }

  constant(value: ScalarValue, dtype: DType): Value {
    const type = { dtype: widened(dtype), shape: [] };
    return this.convert(this.literal(scalarArray(value, type.dtype), type), dtype);
  }

  iota(type: Typed, axis: number): Value {
    return this.op("iota", [], type, `iota_dimension = ${axis} : i64`);
  }

  convert(value: Value, dtype: DType): Value {
    return value.dtype === dtype ? value : this.op("convert", [value], { dtype, shape: value.shape });
  }

  reshape(value: Value, shape: Shape): Value {
    return sameShape(value.shape, shape) ? value : this.op("reshape", [value], { dtype: value.dtype, shape });
  }

  broadcast(value: Value, shape: Shape): Value {
    if (sameShape(value.shape, shape)) return value;
    const axes = range(shape.length).slice(shape.length - value.shape.length);
    return this.op("broadcast_in_dim", [value], { dtype: value.dtype, shape }, lists({ broadcast_dimensions: axes }));
  }

  /** Without the type, constants would be compared as unsigned. */
  compare(direction: Comparison, a: Value, b: Value): Value {
    const type = isFloat(a.dtype) ? "FLOAT" : a.dtype.startsWith("int") ? "SIGNED" : "UNSIGNED";
    const attributes = `comparison_direction = #stablehlo<comparison_direction ${direction.toUpperCase()}>, compare_type = #stablehlo<comparison_type ${type}>`;
    return this.op("compare", [a, b], { dtype: "bool", shape: a.shape }, attributes);
  }

  slice(x: Value, axis: number, start: number, count: number, step = 1): Value {
    const shape = x.shape.with(axis, count);
    const starts = shape.map((_, each) => (each === axis ? start : 0));
    const limits = shape.with(axis, start + (count - 1) * step + 1);
    const strides = shape.map((_, each) => (each === axis ? step : 1));
    return this.op(
      "slice",
      [x],
      { dtype: x.dtype, shape },
      lists({ start_indices: starts, limit_indices: limits, strides }),
    );
  }

  sliceAt(node: NodeOf<"sliceAt">, x: Value, start: Value): Value {
    return this.op("dynamic_slice", [x, ...this.#corner(node, start)], node, lists({ slice_sizes: node.shape }));
  }

  updateAt(node: NodeOf<"updateAt">, target: Value, values: Value, start: Value): Value {
    return this.op("dynamic_update_slice", [target, values, ...this.#corner(node, start)], node);
  }

  pad(node: NodeOf<"pad">, x: Value, filler: Value): Value {
    const side = (index: number) => node.padding.map((padding) => padding[index] ?? 0);
    return this.op(
      "pad",
      [x, filler],
      node,
      lists({ edge_padding_low: side(0), edge_padding_high: side(1), interior_padding: side(2) }),
    );
  }

  gather(node: NodeOf<"gather">, source: Value, indices: Value): Value {
    const { axis, shape } = node;
    const indexRank = indices.shape.length;
    const kept = range(shape.length).filter((each) => each < axis || each >= axis + indexRank);
    const numbers = `offset_dims = [${kept}], collapsed_slice_dims = [${axis}], start_index_map = [${axis}], index_vector_dim = ${indexRank}`;
    const attributes = `dimension_numbers = #stablehlo.gather<${numbers}>, ${lists({ slice_sizes: source.shape.with(axis, 1) })}`;
    return this.op("gather", [source, indices], node, attributes);
  }

  scatter(node: NodeOf<"scatter">, operands: Value[]): Value {
    const { axis, shape, combine, dtype } = node;
    const kept = range(shape.length).filter((each) => each !== axis);
    const numbers = `update_window_dims = [${kept}], inserted_window_dims = [${axis}], scatter_dims_to_operand_dims = [${axis}], index_vector_dim = 1`;
    return this.op(
      "scatter",
      operands,
      node,
      `scatter_dimension_numbers = #stablehlo.scatter<${numbers}>`,
      this.#combiner(combine, dtype),
    );
  }

  reduce({ fn, axes, dtype, shape }: NodeOf<"reduce">, x: Value): Value {
    const operands = [x, this.constant(neutralElementOf(fn, dtype), dtype)];
    const result = { dtype, shape: reducedShape(x.shape, axes, false) };
    return this.reshape(
      this.op("reduce", operands, result, lists({ dimensions: axes }), this.#combiner(fn, dtype)),
      shape,
    );
  }

  window(node: NodeOf<"window">, x: Value): Value {
    const { fn, sizes, strides, dilations, dtype } = node;
    const attributes = lists({ window_dimensions: sizes, window_strides: strides, window_dilations: dilations });
    return this.op(
      "reduce_window",
      [x, this.constant(neutralElementOf(fn, dtype), dtype)],
      node,
      attributes,
      this.#combiner(fn, dtype),
    );
  }

  /** XLA turns a window of this form into a scan. */
  cumsum(x: Value, axis: number): Value {
    const sizes = onlyAlong(x.shape, axis);
    const attributes = `${lists({ window_dimensions: sizes })}, ${edges(sizes.map((size) => [size - 1, 0]))}`;
    return this.op("reduce_window", [x, this.constant(0, x.dtype)], x, attributes, this.#combiner("sum", x.dtype));
  }

  matmul(node: Typed, a: Value, b: Value): Value {
    const batch = node.shape.slice(0, -2);
    // One matrix on the right serves the whole batch as it is.
    const batchAxes = b.shape.length === 2 ? [] : range(batch.length);
    const operands =
      batchAxes.length === 0 ? [a, b] : [a, b].map((side) => this.broadcast(side, [...batch, ...side.shape.slice(-2)]));
    const batching = `lhs_batching_dimensions = [${batchAxes}], rhs_batching_dimensions = [${batchAxes}]`;
    const contracting = `lhs_contracting_dimensions = [${batch.length + 1}], rhs_contracting_dimensions = [${batchAxes.length}]`;
    const attributes = `dot_dimension_numbers = #stablehlo.dot<${batching}, ${contracting}>, ${precisionOf(node)}`;
    return this.op("dot_general", operands, node, attributes);
  }

  convolve(node: NodeOf<"convolve">, x: Value, filters: Value): Value {
    const { strides, dilations, padding, groups } = node;
    const space = range(strides.length);
    const attributes = [
      `dimension_numbers = #stablehlo.conv<[b,f,${space}]x[o,i,${space}]->[b,f,${space}]>`,
      lists({
        window_strides: strides,
        lhs_dilation: padding.map(([, , between = 0]) => between + 1),
        rhs_dilation: dilations,
      }),
      edges(padding),
      `feature_group_count = ${groups} : i64, batch_group_count = 1 : i64`,
      precisionOf(node),
    ];
    return this.op("convolution", [x, filters], node, attributes.join(", "));
  }

  /** The start on every axis. */
  #corner({ axis, shape }: NodeOf<"sliceAt" | "updateAt">, start: Value): Value[] {
    return shape.map((_, each) => (each === axis ? this.reshape(start, []) : this.constant(0, start.dtype)));
  }

  /** Without a function, the second element replaces the first. */
  #combiner(fn: Reduction | undefined, dtype: DType): string {
    const type = { dtype, shape: [] };
    if (!fn) return this.region([type, type], (pair) => pair.slice(1));
    const name = dtype === "bool" ? (fn === "min" || fn === "prod" ? "and" : "or") : COMBINERS[fn];
    return this.region([type, type], (pair) => [this.op(name, pair, type)]);
  }
}

export function lists(attributes: Record<string, readonly number[]>): string {
  return Object.entries(attributes)
    .map(([name, values]) => `${name} = ${integers(values)}`)
    .join(", ");
}

function edges(padding: readonly Padding[]): string {
  return `padding = dense<[${padding.map(([before, after]) => `[${before}, ${after}]`)}]> : tensor<${padding.length}x2xi64>`;
}

/** A TPU or a GPU would otherwise round float32 operands to 16 bits or so. */
function precisionOf({ dtype }: Typed): string {
  const precision = `#stablehlo<precision ${dtype === widened(dtype) ? "HIGHEST" : "DEFAULT"}>`;
  return `precision_config = [${precision}, ${precision}]`;
}

/** The value that changes nothing in a reduction. */
function neutralElementOf(fn: Reduction, dtype: DType): ScalarValue {
  if (fn === "sum" || fn === "prod") return fn === "sum" ? 0 : 1;
  return fn === "min" ? highestOf(dtype) : lowestOf(dtype);
}
