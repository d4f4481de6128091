import { dim, misfit, tableOf } from "./axes.js";
import * as g from "./build.js";
import { listOf } from "./fold.js";
import type { Node, Padding } from "./node.js";

/** A negative amount cuts that many off. */
export function padOrCrop(x: Node, padding: readonly Padding[], filler: Node | number = 0): Node {
  const added = padding.map(([before, after, between]) => [Math.max(0, before), Math.max(0, after), between] as const);
  return padding.reduce(
    (rest, [before, after], axis) => {
      const length = dim(rest, axis) + Math.min(0, before) + Math.min(0, after);
      if (length < 0) throw misfit(`enough to cut ${-before} and ${-after} from axis ${axis}`, x);
      return g.slice(rest, axis, Math.max(0, -before), length);
    },
    g.pad(x, added, filler),
  );
}

const modulo = (value: number, divisor: number) => ((value % divisor) + divisor) % divisor;

/** Which element a position beyond the ends repeats. */
const REPEATED = {
  edge: (index: number, length: number) => Math.min(length - 1, Math.max(0, index)),
  wrap: modulo,
  reflect: (index: number, length: number) =>
    length - 1 - Math.abs(modulo(index, Math.max(1, 2 * length - 2)) - (length - 1)),
};

/** Only the negative amounts. */
export function crop(x: Node, padding: readonly Padding[]): Node {
  return padOrCrop(
    x,
    padding.map(([before, after]) => [Math.min(0, before), Math.min(0, after)]),
  );
}

/** Only the positive amounts. */
export function padByRepeating(x: Node, padding: readonly Padding[], mode: keyof typeof REPEATED): Node {
  return padding.reduce((rest, [before, after], axis) => {
    const length = dim(rest, axis);
    const border = (start: number, count: number) => {
      if (length === 0 && count > 0) throw misfit("elements to repeat", x);
      const indices = tableOf(Math.max(0, count), (offset) => REPEATED[mode](start + offset, length));
      return g.gather(rest, listOf(indices, "int32"), axis);
    };
    return g.concat([border(-before, before), rest, border(length, after)], axis);
  }, x);
}
