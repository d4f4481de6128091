import { sum } from "../common/collections.js";
import { escapeForTerminal, truncate } from "../common/text.js";
import { terminalColumns } from "../host/terminal.js";
import { paint, print, STDOUT, type Style, write } from "./output.js";

export interface Column<Row> {
  title: string;
  cell(row: Row): string | undefined;
  style?(row: Row): Style | undefined;
}

const GAP = "  ";
const NARROWEST_LAST_COLUMN = 12;

/** Leaves out columns with nothing in them. On a terminal the last column is cut to fit. */
export function printTable<Row>(rows: readonly Row[], columns: readonly Column<NoInfer<Row>>[]): void {
  const filled = fill(rows, columns);
  const leastWidth = widthOf(filled.slice(0, -1)) + GAP.length + NARROWEST_LAST_COLUMN;
  const lines = layOut(rows, filled, Math.max(leastWidth, terminalColumns(STDOUT) ?? Number.POSITIVE_INFINITY));
  write(STDOUT, `${lines.join("\n")}\n`);
}

/** The lines of a table, each cut at `width`. */
export function formatTable<Row>(rows: readonly Row[], columns: readonly Column<NoInfer<Row>>[], width: number) {
  return layOut(rows, fill(rows, columns), width);
}

export function tableWidth<Row>(rows: readonly Row[], columns: readonly Column<NoInfer<Row>>[]): number {
  return widthOf(fill(rows, columns));
}

export function printPairs(pairs: readonly (readonly [string, string])[]): void {
  const width = Math.max(...pairs.map(([term]) => term.length));
  for (const [term, meaning] of pairs) print(`  ${term.padEnd(width)}  ${meaning}`);
}

type Filled<Row> = Column<Row> & { cells: string[]; width: number };

function fill<Row>(rows: readonly Row[], columns: readonly Column<Row>[]): Filled<Row>[] {
  return columns
    .map((column) => {
      const cells = [column.title, ...rows.map((row) => escapeForTerminal(column.cell(row) ?? ""))];
      return { ...column, cells, width: cells.reduce((widest, { length }) => Math.max(widest, length), 0) };
    })
    .filter(({ cells }) => cells.slice(1).some(Boolean));
}

function widthOf(columns: readonly { width: number }[]): number {
  return sum(columns.map(({ width }) => width + GAP.length)) - GAP.length;
}

function layOut<Row>(rows: readonly Row[], columns: Filled<Row>[], limit: number): string[] {
  const rooms = columns.map((_, index) => limit - widthOf(columns.slice(0, index)) - GAP.length);
  return [undefined, ...rows].map((row, line) => {
    const cells = columns.map(({ cells, width, style }, index) => {
      const room = rooms[index] ?? 0;
      const text = room > 0 ? truncate(cells[line] ?? "", room) : "";
      const padding = " ".repeat(Math.max(0, width - text.length));
      return (text && paint(STDOUT, row === undefined ? "bold" : style?.(row), text)) + padding;
    });
    return cells.join(GAP).trimEnd();
  });
}
