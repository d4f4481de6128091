import type { Device } from "../inventory/types.js";
import type { Style } from "./output.js";
import { formatGib } from "./render.js";
import type { Column } from "./table.js";

const STATE_STYLES: Record<Device["state"], Style> = { free: "green", leased: "cyan", busy: "yellow", unusable: "red" };

export function stateStyle({ state, lease }: Device): Style {
  return state === "leased" && lease?.idleSince ? "yellow" : STATE_STYLES[state];
}

const rounded = (value: number | undefined, unit: string) =>
  value === undefined ? undefined : `${Math.round(value)}${unit}`;

export const READING_COLUMNS: Column<Device>[] = [
  { title: "MEMORY", cell: formatMemory },
  { title: "UTIL", cell: formatUtilization },
  { title: "TEMP", cell: ({ readings }) => rounded(readings.temperatureCelsius, "°C") },
  { title: "POWER", cell: ({ readings }) => rounded(readings.powerWatts, " W") },
];

function formatMemory({ memoryTotalBytes, readings: { memoryUsedBytes } }: Device): string | undefined {
  const amounts = [memoryUsedBytes, memoryTotalBytes].filter((bytes) => bytes !== undefined);
  return memoryTotalBytes === undefined ? undefined : `${amounts.map(formatGib).join("/")} GiB`;
}

/** Beside a device that somebody has, a blank could be read as no load. */
function formatUtilization({ state, nodes, readings: { utilization } }: Device): string | undefined {
  if (utilization !== undefined) return rounded(utilization * 100, "%");
  return nodes.length > 0 && (state === "leased" || state === "busy") ? "unknown" : undefined;
}
