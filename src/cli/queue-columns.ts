import type { LeaseInfo, WaiterInfo } from "../inventory/types.js";
import { formatIds, formatSince, formatUntil, withIdleness } from "./render.js";
import type { Column } from "./table.js";

type Row = LeaseInfo | WaiterInfo;

export const QUEUE_COLUMNS: Column<Row>[] = [
  { title: "ID", cell: ({ id, job }) => job ?? id },
  { title: "NAME", cell: ({ name }) => name },
  { title: "USER", cell: ({ user }) => user },
  { title: "STATE", cell: formatState, style: (row) => ("position" in row || row.idleSince ? "yellow" : "cyan") },
  { title: "DEVICES", cell: (row) => ("position" in row ? `${row.chips} × ${row.kind}` : formatIds(row.devices)) },
  { title: "AGE", cell: ({ since }) => formatSince(since) },
  { title: "LEFT", cell: (row) => ("until" in row && row.until ? formatUntil(row.until) : undefined) },
  { title: "SWEEP", cell: ({ sweep }) => sweep },
  { title: "WITHIN", cell: ({ within }) => within?.join(",") },
  { title: "COMMAND", cell: ({ command, note }) => (note ? `[${note}] ${command}` : command) },
];

function formatState(row: Row): string {
  if ("position" in row && row.atLimit && !row.stopped) return "at its limit";
  if ("position" in row) return `${row.stopped ? "stopped" : "waiting"} #${row.position}`;
  return withIdleness(row.type === "hold" ? "held" : "running", row);
}
