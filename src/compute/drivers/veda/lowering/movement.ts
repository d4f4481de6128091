import { product, range, sum } from "../../../../common/collections.js";
import type { Shape } from "../../../array/shape.js";
import type { Axis } from "../../../array/strides.js";
import { codeOf, type ProgramWriter, part, type Value } from "./writer.js";

// The library moves elements in three ways: it picks rows at a stride, transposes a matrix, and joins matrices side by
// side. Every view, broadcast and permutation is made of those.

type Stride = Pick<Axis, "size" | "stride">;

/** A join's operands travel on the card's stack. */
const MOST_JOINED = 1024;

/** How many elements lie from the first that the axes visit to the last. */
export function spanOf(axes: readonly Stride[]): number {
  return 1 + sum(axes.map(({ size, stride }) => (size - 1) * stride));
}

/** `count` rows of `length` elements, which start `stride` apart. They may overlap, or all be the same one. */
function pickRows(w: ProgramWriter, x: Value, count: number, stride: number, length: number): Value {
  if (count === 1 || stride === length) return part(x, 0, count * length);
  return w.compute("select", x.dtype, count * length, [x, count, stride, length, 0, codeOf(x)]);
}

function transposeMatrix(w: ProgramWriter, x: Value, rows: number): Value {
  const columns = x.size / rows;
  return rows === 1 || columns === 1 ? x : w.compute("transpose", x.dtype, x.size, [x, columns, rows, codeOf(x)]);
}

/** Puts matrices of `rows` rows side by side. The kernel misplaces elements when it is given a third dimension. */
export function join(w: ProgramWriter, parts: readonly Value[], rows: number): Value {
  const [first] = parts as [Value];
  if (parts.length === 1) return first;
  if (rows > 1 && parts.length > MOST_JOINED) {
    const groups = range(Math.ceil(parts.length / MOST_JOINED)).map((n) =>
      parts.slice(n * MOST_JOINED, (n + 1) * MOST_JOINED),
    );
    return join(
      w,
      groups.map((group) => join(w, group, rows)),
      rows,
    );
  }
  const result = w.value(first.dtype, sum(parts.map(({ size }) => size)));
  if (rows > 1) {
    w.step("cat", [result], [rows, codeOf(first), ...parts, ...parts.map(({ size }) => size / rows)]);
    return result;
  }
  let start = 0;
  for (const each of parts) {
    w.copy(each, part(result, start, each.size));
    start += each.size;
  }
  return result;
}

/**
 * The elements that the axes visit from `offset`, in row-major order. Each round picks the rows of the outermost axis,
 * and turns that axis to the end.
 */
export function readStrides(w: ProgramWriter, x: Value, offset: number, axes: readonly Stride[]): Value {
  const remaining = merged(axes);
  let rest = part(x, offset, spanOf(remaining));
  let done = 1;
  for (let axis = remaining.shift(); axis; axis = remaining.shift()) {
    const span = spanOf(remaining);
    rest = pickRows(w, rest, axis.size, axis.stride * done, span * done);
    if (remaining.length <= 1 && (remaining[0]?.stride ?? 1) === 1) return transposeMatrix(w, rest, axis.size * span);
    rest = transposeMatrix(w, rest, axis.size);
    done *= axis.size;
  }
  return rest;
}

/** Without the axes of size 1, and with one for any two that continue each other. */
function merged(axes: readonly Stride[]): Stride[] {
  const result: Stride[] = [];
  for (const { size, stride } of axes.filter(({ size }) => size > 1)) {
    const outer = result.at(-1)?.stride === size * stride ? result.pop() : undefined;
    result.push({ size: size * (outer?.size ?? 1), stride });
  }
  return result;
}

/** Brings each axis to the front in turn, except those at the end that are in order already. */
export function permute(w: ProgramWriter, x: Value, shape: Shape, axes: readonly number[]): Value {
  const wanted = axes.filter((axis) => shape[axis] !== 1);
  const lastMisplaced = wanted.findLastIndex((axis, position) => axis > (wanted[position + 1] ?? axis));
  const order = range(shape.length);
  let result = x;
  for (const axis of wanted.slice(0, lastMisplaced + 1).reverse()) {
    const position = order.indexOf(axis);
    const before = product(order.slice(0, position).map((each) => shape[each] as number));
    result = swapOuter(w, result, before, shape[axis] as number);
    order.unshift(...order.splice(position, 1));
  }
  return result;
}

/** From [a, b, c] to [b, a, c]. It takes steps in proportion to the shortest of the three. */
function swapOuter(w: ProgramWriter, x: Value, a: number, b: number): Value {
  const c = x.size / (a * b);
  const shortest = Math.min(a, b, c);
  const pieces = (count: number, piece: (index: number) => Value) => range(count).map(piece);
  const from = (start: number) => part(x, start, x.size - start);
  if (shortest === b)
    return join(
      w,
      pieces(b, (j) => pickRows(w, from(j * c), a, b * c, c)),
      1,
    );
  if (shortest === a)
    return join(
      w,
      pieces(a, (i) => part(x, i * b * c, b * c)),
      b,
    );
  return join(
    w,
    pieces(c, (k) => transposeMatrix(w, pickRows(w, from(k), a * b, c, 1), a)),
    a * b,
  );
}
