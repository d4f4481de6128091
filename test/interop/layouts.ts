import { product, range } from "../../src/common/collections.js";

const ELEMENTS = { i8: Int8Array, i16: Int16Array, f32: Float32Array, f64: Float64Array };

type Case = [shape: number[], minorToMajor: number[], element?: keyof typeof ELEMENTS];

/** Every order of three axes, every width of element, an empty array, and one that is too large for the quick copy. */
export const LAYOUT_CASES: Required<Case>[] = [
  [[2, 3], [0, 1], "f32"],
  [[2, 3, 4], [0, 1, 2], "i8"],
  [[2, 3, 4], [0, 2, 1], "i16"],
  [[2, 3, 4], [1, 0, 2], "f32"],
  [[2, 3, 4], [1, 2, 0], "f64"],
  [[2, 3, 4], [2, 0, 1], "f32"],
  [[3, 1, 2, 4, 2], [1, 4, 0, 3, 2], "f32"],
  [[0, 3], [0, 1], "f32"],
  [[300, 250], [0, 1], "f32"],
];

/**
 * A program whose input has this layout. It gives the input back in the same layout, and then transposed so that the same
 * bytes are row-major. Both are plain copies, and neither is right unless both directions are.
 */
export function copyInLayout(...[shape, minorToMajor, element = "f32"]: Case) {
  const order = minorToMajor.toReversed();
  const typeOf = (lengths: unknown[]) => `tensor<${[...lengths, element].join("x")}>`;
  const [given, transposed] = [typeOf(shape), typeOf(order.map((axis) => shape[axis]))];
  const laidOut = `${given} {mhlo.layout_mode = "{${minorToMajor}}"}`;
  const text = `func.func @main(%x: ${laidOut}) -> (${laidOut}, ${transposed}) {
    %y = stablehlo.transpose %x, dims = [${order}] : (${given}) -> ${transposed}
    return %x, %y : ${given}, ${transposed} }`;
  const positions = order.reduce(
    (starts, axis) =>
      starts.flatMap((start) => range(shape[axis] as number).map((n) => start + n * product(shape.slice(axis + 1)))),
    [0],
  );
  const input = new ELEMENTS[element](range(product(shape)));
  return { text, input, outputs: [input.join(), positions.join()] };
}
