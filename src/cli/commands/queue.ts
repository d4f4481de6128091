import { formatDuration } from "../../common/duration.js";
import { listQueue } from "../../inventory/list.js";
import type { ClaimInfo, LeaseInfo, WaiterInfo } from "../../inventory/types.js";
import { defineCommand, JSON_FLAG } from "../command.js";
import { print, printJson, warn } from "../output.js";
import { printSimulated } from "../render.js";
import { printTable } from "../table.js";

export const command = defineCommand({
  usage: "[OPTIONS]",
  flags: JSON_FLAG,
  async run({ json }) {
    const queue = await listQueue();
    if (json) {
      printJson(queue);
      return 0;
    }
    printSimulated(queue);
    const rows: (LeaseInfo | WaiterInfo)[] = [...queue.leases, ...queue.waiting];
    if (rows.length === 0) print("No lease or waiting request is recorded.");
    else {
      printTable(rows, [
        { title: "ID", cell: ({ id }) => id },
        { title: "USER", cell: ({ user }) => user },
        { title: "STATE", cell: formatState, style: (row) => ("position" in row ? "yellow" : "cyan") },
        { title: "DEVICES", cell: (row) => ("position" in row ? `${row.chips} × ${row.kind}` : formatDevices(row)) },
        { title: "AGE", cell: ({ since }) => formatDuration(Date.now() - Date.parse(since)) },
        {
          title: "LEFT",
          cell: (row) => ("until" in row && row.until ? formatDuration(Date.parse(row.until) - Date.now()) : undefined),
        },
        { title: "WITHIN", cell: ({ within }) => within?.join(",") },
        { title: "COMMAND", cell: formatPurpose },
      ]);
    }
    for (const warning of queue.warnings) warn(warning);
    return 0;
  },
});

function formatState(row: LeaseInfo | WaiterInfo): string {
  if ("position" in row) return `waiting #${row.position}`;
  return row.type === "hold" ? "held" : "running";
}

/** `tpu:0,1,2,3` */
function formatDevices({ kind, devices }: LeaseInfo): string {
  return `${kind}:${devices.map((id) => id.split(":")[1]).join(",")}`;
}

function formatPurpose({ command, note }: ClaimInfo): string {
  return note ? `[${note}] ${command}` : command;
}
