import { groupBy } from "../../common/collections.js";
import { escapeForTerminal, truncate } from "../../common/text.js";
import type { Observation } from "../../inventory/monitor.js";
import type { Device } from "../../inventory/types.js";
import { READING_COLUMNS, stateStyle } from "../device-columns.js";
import { paint, STDOUT, type Style } from "../output.js";
import { QUEUE_COLUMNS } from "../queue-columns.js";
import { describeSlice, formatAge, formatCommand, formatIds, formatPid, noDevices } from "../render.js";
import { type Column, formatTable, tableWidth } from "../table.js";
import { drawGrid } from "./chip-grid.js";
import type { History, Series } from "./history.js";

const GRAPHS: [Series, title: string, Style][] = [
  ["utilization", "UTIL HISTORY", "green"],
  ["memory", "MEMORY HISTORY", "cyan"],
];
const NARROWEST_GRAPH = 14;
const WIDEST_GRAPH = 120;
const GAP = 2;

export interface View {
  observation: Observation;
  history: History;
  /** Rows of device ids. */
  grids: string[][][];
  kind?: string;
}

/** All that `top` has to show, in lines of at most `columns`. */
export function drawFrame({ observation, history, grids, kind }: View, columns: number): string[] {
  const { devices, leases, waiting, warnings, holdersIncompleteReason } = observation;
  const line = (text: string, style?: Style) => paint(STDOUT, style, truncate(escapeForTerminal(text), columns));
  const inRow = (ids: string[]) => ids.flatMap((id) => devices.find((device) => device.id === id) ?? []);
  const claims = [...leases, ...waiting];
  const sections = [
    [
      line(summarize(observation), "bold"),
      ...(devices.length > 0 ? drawDevices(devices, history, columns) : [line(noDevices(kind))]),
    ],
    ...grids.map((rows) => drawGrid(rows.map(inRow), columns)),
    drawHolders(devices, columns),
    claims.length > 0 ? formatTable(claims, QUEUE_COLUMNS, columns) : [line("No lease or waiting request.", "dim")],
    [
      ...devices.flatMap(({ id, reason }) => (reason ? line(`${id} is unusable: ${reason}`, "red") : [])),
      ...warnings.map((warning) => line(warning, "yellow")),
      ...(holdersIncompleteReason ? [line(`Partial view: ${holdersIncompleteReason}`, "dim")] : []),
    ],
  ];
  return sections.filter(({ length }) => length > 0).flatMap((lines, index) => (index > 0 ? ["", ...lines] : lines));
}

function summarize({ devices, slice, simulated, waiting }: Observation): string {
  const counts = (keyOf: (device: Device) => string, between: string) =>
    [...groupBy(devices, keyOf)].map(([key, { length }]) => `${length}${between}${key}`).join(", ");
  return [
    simulated && "Simulated",
    counts(({ model }) => model, " × "),
    slice && describeSlice(slice),
    `${devices.filter(({ state }) => state === "free").length} free, ${waiting.length} waiting`,
  ]
    .filter(Boolean)
    .join(" · ");
}

/** The graphs take what room the figures leave. In a narrow terminal the one of memory goes first. */
function drawDevices(devices: Device[], history: History, columns: number): string[] {
  const figures: Column<Device>[] = [
    { title: "DEVICE", cell: ({ id }) => id },
    { title: "STATE", cell: ({ state, lease }) => (lease?.idleSince ? "idle" : state), style: stateStyle },
    ...READING_COLUMNS,
  ];
  const room = columns - tableWidth(devices, figures);
  const shown = GRAPHS.slice(0, Math.max(0, Math.floor(room / (NARROWEST_GRAPH + GAP))));
  const width = Math.min(WIDEST_GRAPH, Math.floor(room / shown.length) - GAP);
  const graphs = shown.map(
    ([series, title, style]): Column<Device> => ({
      title,
      cell: ({ id }) => history.graph(id, series, width),
      style: () => style,
    }),
  );
  return formatTable(devices, [...figures, ...graphs], columns);
}

/** One row for each process, however many devices it has. */
function drawHolders(devices: Device[], columns: number): string[] {
  const pairs = devices.flatMap(({ id, kind, holders }) => holders.map((holder) => ({ id, kind, holder })));
  const rows = [...groupBy(pairs, ({ kind, holder }) => `${kind} ${holder.pid}`).values()].flatMap((group) =>
    group.slice(0, 1).map(({ holder }) => ({ ...holder, ids: group.map(({ id }) => id) })),
  );
  const table: Column<(typeof rows)[number]>[] = [
    { title: "PID", cell: formatPid },
    { title: "USER", cell: ({ user }) => user },
    { title: "HOLDS", cell: ({ ids }) => formatIds(ids) },
    { title: "AGE", cell: formatAge },
    { title: "COMMAND", cell: formatCommand },
  ];
  return rows.length > 0 ? formatTable(rows, table, columns) : [];
}
