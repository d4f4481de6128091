import { escapeForTerminal, truncate } from "../common/text.js";
import { terminalColumns } from "../host/terminal.js";
import { paint, STDOUT, type Style, write } from "./output.js";

export interface Column<Row> {
  title: string;
  cell(row: Row): string | undefined;
  style?(row: Row): Style | undefined;
}

const GAP = "  ";
const NARROWEST_LAST_COLUMN = 24;

/** Leaves out columns with nothing in them. On a terminal the last column is cut to fit. */
export function printTable<Row>(rows: readonly Row[], columns: readonly Column<NoInfer<Row>>[]): void {
  const filled = columns
    .map((column) => {
      const cells = [column.title, ...rows.map((row) => escapeForTerminal(column.cell(row) ?? ""))];
      return { ...column, cells, width: Math.max(...cells.map(({ length }) => length)) };
    })
    .filter(({ cells }) => cells.slice(1).some(Boolean));
  const used = filled.slice(0, -1).reduce((total, { width }) => total + width + GAP.length, 0);
  const screen = terminalColumns(STDOUT) ?? Number.POSITIVE_INFINITY;
  const room = Math.max(NARROWEST_LAST_COLUMN, screen - used);

  const lines = [undefined, ...rows].map((row, line) => {
    const cells = filled.map(({ cells, width, style }, index) => {
      const text = index === filled.length - 1 ? truncate(cells[line] ?? "", room) : (cells[line] ?? "");
      const padding = " ".repeat(Math.max(0, width - text.length));
      return (text && paint(STDOUT, row === undefined ? "bold" : style?.(row), text)) + padding;
    });
    return `${cells.join(GAP).trimEnd()}\n`;
  });
  write(STDOUT, lines.join(""));
}
