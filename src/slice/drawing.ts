import { range } from "../common/collections.js";
import type { AcceleratorType } from "../vendors/tpu/accelerator-type.js";
import { blockBounds, parseSides } from "../vendors/tpu/shapes.js";

const CHIP = "■";
const GAP = "   ";

/**
 * The slice's chips, boxed by host, with the longer axis across. The layers of a three-dimensional slice are all
 * alike, so only as many are drawn as fit side by side in `columns`.
 */
export function drawTopology({ generation, chipsPerHost, topology }: AcceleratorType, columns: number): string[] {
  const [x = 1, y = 1, layers = 1] = topology;
  const [hostX = 1, hostY = 1] = parseSides(blockBounds(generation, chipsPerHost)) ?? [];
  const cell = ` ${range(hostY)
    .map(() => CHIP)
    .join(" ")} `;
  const across = (left: string, fill: string, between: string, right: string) =>
    left +
    range(y / hostY)
      .map(() => fill)
      .join(between) +
    right;
  const rule = "─".repeat(cell.length);
  const layer = [
    ...range(x / hostX).flatMap((row) => [
      row === 0 ? across("┌", rule, "┬", "┐") : across("├", rule, "┼", "┤"),
      ...range(hostX).map(() => across("│", cell, "│", "│")),
    ]),
    across("└", rule, "┴", "┘"),
  ];
  if (layers === 1) return layer;

  const width = (layer[0] as string).length;
  const drawn = range(Math.min(layers, Math.max(1, Math.floor((columns + GAP.length) / (width + GAP.length)))));
  return [
    drawn
      .map((z) => `z=${z}`.padEnd(width))
      .join(GAP)
      .trimEnd(),
    ...layer.map((line) => drawn.map(() => line).join(GAP)),
    ...(drawn.length < layers ? [`and so on, to z=${layers - 1}`] : []),
  ];
}
