import { product, range } from "../../common/collections.js";
import { formatShape } from "../array/describe.js";
import { isFloat } from "../array/dtype.js";
import type { ScalarValue } from "../array/scalar.js";
import type { Shape } from "../array/shape.js";
import { cat } from "./composites.js";
import { sliced } from "./layout.js";
import { Trace } from "./trace.js";
import { elementsOf } from "./transfer.js";
import type { Nested } from "./types.js";
import type { View } from "./view.js";

const OPENING = "tensor(";
/** A larger tensor shows only the edges of each dimension. */
const MOST_ELEMENTS = 1000;
const EDGE = 3;
/** Many short dimensions make even the edges too much to show. */
const MOST_EDGE_ELEMENTS = 10_000;
const LINE_WIDTH = 80;
const DIGITS = 4;

export function nest<T>(elements: readonly T[], shape: Shape, offset = 0): Nested<T> {
  const [length, ...inner] = shape;
  if (length === undefined) return elements[offset] as T;
  const stride = product(inner);
  return range(length).map((index) => nest(elements, inner, offset + index * stride));
}

/** Much as PyTorch prints it, but always with the shape, the dtype and the device. */
export function formatTensor(view: View): string {
  const { shape, dtype, size } = view.spec;
  const facts = `shape=${formatShape(shape)}, dtype=${dtype}, device=${view.storage.context.device.id})`;
  const isCut = shape.map((length) => size > MOST_ELEMENTS && length > 2 * EDGE);
  const shown = shape.map((length, axis) => (isCut[axis] ? 2 * EDGE : length));
  const missing = view.disposed ? "disposed" : Trace.current ? "traced" : size === 0 ? "[]" : undefined;
  if (missing || product(shown) > MOST_EDGE_ELEMENTS) return `${OPENING}${missing ?? "..."}, ${facts}`;

  const cells = formatElements(readEdges(view, isCut), isFloat(dtype));
  const width = Math.max(...cells.map(({ length }) => length));
  const padded = cells.map((cell) => cell.padStart(width));
  return `${OPENING}${layOut(nest(padded, shown), isCut, OPENING.length)}, ${facts}`;
}

function readEdges(view: View, isCut: readonly boolean[]): ScalarValue[] {
  const axis = isCut.indexOf(true);
  if (axis < 0) return elementsOf(view);
  using head = view.with(sliced(view.layout, axis, 0, EDGE, 1));
  using tail = view.with(sliced(view.layout, axis, -EDGE, undefined, 1));
  using edges = cat([head, tail], axis);
  return readEdges(edges, isCut.with(axis, false));
}

/** Floats share one notation, chosen by their range, so that they line up. */
function formatElements(elements: readonly ScalarValue[], areFloats: boolean): string[] {
  if (!areFloats) return elements.map(String);
  const values = elements as number[];
  const magnitudes = values.filter((value) => Number.isFinite(value) && value !== 0).map(Math.abs);
  const [smallest, largest] = [Math.min(...magnitudes), Math.max(...magnitudes)];
  const areWhole = magnitudes.every(Number.isInteger);
  const isScientific = largest > 1e8 || (!areWhole && (smallest < 1e-4 || largest / smallest > 1e5));
  return values.map((value) => {
    if (!Number.isFinite(value)) return Number.isNaN(value) ? "nan" : value > 0 ? "inf" : "-inf";
    return isScientific ? value.toExponential(DIGITS) : areWhole ? `${value}.` : value.toFixed(DIGITS);
  });
}

function layOut(value: Nested<string>, [isCut, ...inner]: readonly boolean[], indent: number): string {
  if (typeof value === "string") return value;
  const items = value.map((item) => layOut(item, inner, indent + 1));
  const perLine =
    inner.length > 0 ? 1 : Math.max(1, Math.floor((LINE_WIDTH - indent) / ((items[0] as string).length + 2)));
  if (isCut) items.splice(EDGE, 0, "...");
  const lines = range(Math.ceil(items.length / perLine)).map((line) =>
    items.slice(line * perLine, (line + 1) * perLine).join(", "),
  );
  return `[${lines.join(`,${"\n".repeat(Math.max(1, inner.length))}${" ".repeat(indent + 1)}`)}]`;
}
