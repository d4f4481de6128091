import { range } from "../common/collections.js";
import type { AcceleratorType } from "../vendors/tpu/accelerator-type.js";
import { blockBounds, parseSides } from "../vendors/tpu/shapes.js";

const CHIP = "■";
const GAP = "   ";

/** The slice's chips, boxed by host, with the longer axis across. */
export function drawTopology(type: AcceleratorType, columns: number): string[] {
  const [, , layers = 1] = type.topology;
  return layers === 1 ? drawLayer(type) : sideBySide(drawLayer(type), layers, columns);
}

function drawLayer({ generation, chipsPerHost, topology }: AcceleratorType): string[] {
  const [x = 1, y = 1] = topology;
  const [hostX = 1, hostY = 1] = parseSides(blockBounds(generation, chipsPerHost)) ?? [];
  const cell = ` ${repeat(CHIP, hostY, " ")} `;
  const rule = "─".repeat(cell.length);
  const across = (left: string, fill: string, between: string, right: string) =>
    left + repeat(fill, y / hostY, between) + right;
  return [
    ...range(x / hostX).flatMap((row) => [
      row === 0 ? across("┌", rule, "┬", "┐") : across("├", rule, "┼", "┤"),
      ...range(hostX).map(() => across("│", cell, "│", "│")),
    ]),
    across("└", rule, "┴", "┘"),
  ];
}

/** The layers of a three-dimensional slice are all alike, so only as many are drawn as fit in `columns`. */
function sideBySide(layer: string[], layers: number, columns: number): string[] {
  const width = (layer[0] as string).length;
  const fitting = Math.floor((columns + GAP.length) / (width + GAP.length));
  const drawn = Math.min(layers, Math.max(1, fitting));
  const titles = range(drawn).map((z) => `z=${z}`.padEnd(width));
  return [
    titles.join(GAP).trimEnd(),
    ...layer.map((line) => repeat(line, drawn, GAP)),
    ...(drawn < layers ? [`and so on, to z=${layers - 1}`] : []),
  ];
}

function repeat(text: string, count: number, between: string): string {
  return Array(count).fill(text).join(between);
}
