import { escapeForTerminal, truncate } from "../../common/text.js";
import type { Device } from "../../inventory/types.js";
import { stateStyle } from "../device-columns.js";
import { paint, STDOUT } from "../output.js";

const LINK = "──";
const WIDEST_CELL = 18;
const NARROWEST_CELL = 10;

/**
 * Draws devices as they are wired. A link within one lease is doubled, so that each job's block stands out.
 *
 *     [0 ada 97% ]══[2 ada 96% ]──[4 free    ]
 *          ║             ║             │
 */
export function drawGrid(rows: readonly (readonly Device[])[], columns: number): string[] {
  const across = Math.max(...rows.map(({ length }) => length));
  const width = Math.min(WIDEST_CELL, Math.floor((columns + LINK.length) / across) - LINK.length);
  if (width < NARROWEST_CELL) return [];
  const link = (a: Device, b: Device | undefined, [apart, together]: readonly [string, string]) =>
    a.lease && a.lease.id === b?.lease?.id ? paint(STDOUT, stateStyle(a), together) : paint(STDOUT, "dim", apart);

  return rows.flatMap((row, y) => {
    const cells = row.map(
      (device, x) => (x > 0 ? link(device, row[x - 1], [LINK, "══"]) : "") + drawCell(device, width),
    );
    const below = rows[y + 1];
    if (!below) return cells.join("");
    const links = row.map((device, x) => link(device, below[x], ["│", "║"]));
    return [cells.join(""), " ".repeat(width >> 1) + links.join(" ".repeat(width + LINK.length - 1))];
  });
}

function drawCell(device: Device, width: number): string {
  const { id, state, lease, holders, readings } = device;
  const load = readings.utilization === undefined ? "" : ` ${Math.round(readings.utilization * 100)}%`;
  const room = width - "[]".length - load.length;
  const label = escapeForTerminal(`${id.split(":")[1]} ${lease?.user ?? holders[0]?.user ?? state}`);
  return paint(STDOUT, stateStyle(device), `[${truncate(label, room).padEnd(room)}${load}]`);
}
