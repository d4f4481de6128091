import { formatDuration } from "../../common/duration.js";
import { listDevices } from "../../inventory/list.js";
import type { Device, DeviceList } from "../../inventory/types.js";
import { defineCommand, JSON_FLAG } from "../command.js";
import { print, printJson, type Style } from "../output.js";
import {
  describeLock,
  formatAge,
  formatCommand,
  formatGib,
  printNoDevices,
  printSimulated,
  sayCaveats,
} from "../render.js";
import { type Column, printTable } from "../table.js";

export const command = defineCommand({
  usage: "[OPTIONS]",
  flags: { kind: { value: "KIND", short: "k", help: "only this kind: tpu, ve, mblt, cuda or cpu" }, ...JSON_FLAG },
  async run({ kind, json }) {
    const listing = await listDevices({ kind });
    if (json) printJson(listing);
    else render(listing, kind);
    return 0;
  },
});

const STATE_STYLES: Record<Device["state"], Style> = { free: "green", leased: "cyan", busy: "yellow", unusable: "red" };

const rounded = (value: number | undefined, unit: string) =>
  value === undefined ? undefined : `${Math.round(value)}${unit}`;

const COLUMNS: Column<Device>[] = [
  { title: "DEVICE", cell: ({ id }) => id },
  { title: "MODEL", cell: ({ model, details }) => (details?.partitioned ? `${model} (partitioned)` : model) },
  { title: "NODE", cell: ({ nodes }) => nodes.join(",") },
  { title: "NUMA", cell: ({ numaNode }) => numaNode?.toString() },
  { title: "MEMORY", cell: formatMemory },
  { title: "UTIL", cell: ({ readings: { utilization } }) => rounded(utilization && utilization * 100, "%") },
  { title: "TEMP", cell: ({ readings }) => rounded(readings.temperatureCelsius, "°C") },
  { title: "POWER", cell: ({ readings }) => rounded(readings.powerWatts, " W") },
  { title: "STATE", cell: ({ state }) => state, style: ({ state }) => STATE_STYLES[state] },
  { title: "DETAIL", cell: formatDetail },
];

function render(listing: DeviceList, kind: string | undefined): void {
  const { slice, devices, runtimeLocks } = listing;
  printSimulated(listing);
  if (slice) {
    const place =
      slice.hosts && slice.hosts > 1 ? `worker ${slice.workerId ?? "?"} of ${slice.hosts} hosts` : undefined;
    print([`Slice ${slice.type}`, slice.topology, place].filter(Boolean).join(", "));
  }
  if (devices.length > 0) printTable(devices, COLUMNS);
  else printNoDevices(kind);
  if (devices.length === 0 && kind === undefined) {
    print("`chipmux ls --kind cpu` lists the CPU cores; `chipmux sim v6e-8 -- bash` simulates a TPU host.", "dim");
  }
  // Below the table, where a terminal's width cannot cut it short.
  for (const { id, reason } of devices) if (reason) print(`${id} is unusable: ${reason}`);
  for (const lock of runtimeLocks) if (lock.state === "live" || lock.blocksOthers) print(describeLock(lock));
  sayCaveats(listing);
}

function formatMemory({ memoryTotalBytes, readings: { memoryUsedBytes } }: Device): string | undefined {
  const amounts = [memoryUsedBytes, memoryTotalBytes].filter((bytes) => bytes !== undefined);
  return memoryTotalBytes === undefined ? undefined : `${amounts.map(formatGib).join("/")} GiB`;
}

function formatDetail({ lease, holders, outsidePool }: Device): string | undefined {
  const [holder, ...others] = holders;
  const more = others.length > 0 ? ` and ${others.length} more` : "";
  if (lease?.type === "hold" && lease.until) {
    const left = formatDuration(Date.parse(lease.until) - Date.now());
    return `${lease.user}, held for another ${left}${holder ? `: ${holder.command}${more}` : ""}`;
  }
  if (lease) return `${lease.user}, ${formatDuration(Date.now() - Date.parse(lease.since))}: ${lease.command}`;
  if (holder)
    return `${[holder.user, formatAge(holder), `pid ${holder.pid}${more}`].filter(Boolean).join(", ")}: ${formatCommand(holder)}`;
  return outsidePool ? "outside the pool" : undefined;
}
