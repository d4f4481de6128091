import { listDevices } from "../../inventory/list.js";
import type { Device, DeviceList } from "../../inventory/types.js";
import { defineCommand, JSON_FLAG, KIND_FLAG } from "../command.js";
import { READING_COLUMNS, stateStyle } from "../device-columns.js";
import { print, printJson } from "../output.js";
import {
  describeLock,
  describeSlice,
  formatAge,
  formatCommand,
  formatSince,
  formatUntil,
  noDevices,
  printSimulated,
  sayCaveats,
  withIdleness,
} from "../render.js";
import { type Column, printTable } from "../table.js";

export const command = defineCommand({
  usage: "[OPTIONS]",
  flags: { ...KIND_FLAG, ...JSON_FLAG },
  async run({ kind, json }) {
    const listing = await listDevices({ kind });
    if (json) printJson(listing);
    else render(listing, kind);
    return 0;
  },
});

const COLUMNS: Column<Device>[] = [
  { title: "DEVICE", cell: ({ id }) => id },
  { title: "MODEL", cell: ({ model, details }) => (details?.partitioned ? `${model} (partitioned)` : model) },
  { title: "NODE", cell: ({ nodes }) => nodes.join(",") },
  { title: "NUMA", cell: ({ numaNode }) => numaNode?.toString() },
  ...READING_COLUMNS,
  { title: "STATE", cell: ({ state, lease }) => withIdleness(state, lease), style: stateStyle },
  { title: "DETAIL", cell: formatDetail },
];

function render(listing: DeviceList, kind: string | undefined): void {
  const { slice, devices, runtimeLocks } = listing;
  printSimulated(listing);
  if (slice) print(describeSlice(slice));
  if (devices.length > 0) printTable(devices, COLUMNS);
  else print(noDevices(kind));
  if (devices.length === 0 && kind === undefined) {
    print("`chipmux ls --kind cpu` lists the CPU cores; `chipmux sim v6e-8 -- bash` simulates a TPU host.", "dim");
  }
  // Below the table, where a terminal's width cannot cut it short.
  for (const { id, reason } of devices) if (reason) print(`${id} is unusable: ${reason}`);
  for (const lock of runtimeLocks) if (lock.state === "live" || lock.blocksOthers) print(describeLock(lock));
  sayCaveats(listing);
}

function formatDetail({ lease, holders, outsidePool }: Device): string | undefined {
  const [holder, ...others] = holders;
  const more = others.length > 0 ? ` and ${others.length} more` : "";
  if (lease?.type === "hold" && lease.until) {
    const left = formatUntil(lease.until);
    return `${lease.user}, held for another ${left}${holder ? `: ${holder.command}${more}` : ""}`;
  }
  if (lease) return `${lease.user}, ${formatSince(lease.since)}: ${lease.command}`;
  if (holder)
    return `${[holder.user, formatAge(holder), `pid ${holder.pid}${more}`].filter(Boolean).join(", ")}: ${formatCommand(holder)}`;
  return outsidePool ? "outside the pool" : undefined;
}
