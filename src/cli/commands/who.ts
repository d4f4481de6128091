import { listDevices } from "../../inventory/list.js";
import { defineCommand, JSON_FLAG, KIND_FLAG } from "../command.js";
import { print, printJson } from "../output.js";
import {
  describeLock,
  formatAge,
  formatCommand,
  formatGib,
  formatPid,
  noDevices,
  printSimulated,
  sayCaveats,
} from "../render.js";
import { printTable } from "../table.js";

export const command = defineCommand({
  usage: "[DEVICE...] [OPTIONS]",
  flags: { ...KIND_FLAG, ...JSON_FLAG },
  mostOperands: Number.POSITIVE_INFINITY,
  async run({ kind, json }, ids) {
    const listing = await listDevices({ kind, devices: ids.length > 0 ? ids : undefined });
    if (json) {
      printJson(listing);
      return 0;
    }
    printSimulated(listing);
    const rows = listing.devices.flatMap((device) => device.holders.map((holder) => ({ device, holder })));
    if (listing.devices.length === 0) print(noDevices(kind));
    else if (rows.length === 0)
      print(`No ${listing.holdersComplete ? "" : "visible "}process is using ${ids.join(", ") || "a device"}.`);
    else {
      printTable(rows, [
        { title: "DEVICE", cell: ({ device }) => device.id },
        { title: "PID", cell: ({ holder }) => formatPid(holder) },
        { title: "USER", cell: ({ holder }) => holder.user },
        { title: "AGE", cell: ({ holder }) => formatAge(holder) },
        {
          title: "MEMORY",
          cell: ({ holder: { memoryUsedBytes: bytes } }) =>
            bytes === undefined ? undefined : `${formatGib(bytes)} GiB`,
        },
        { title: "LEASE", cell: ({ device }) => device.lease?.id ?? (device.state === "leased" ? "?" : "none") },
        { title: "COMMAND", cell: ({ holder }) => formatCommand(holder) },
      ]);
    }
    for (const { id, lease, holders } of listing.devices) {
      if (lease && holders.length === 0) print(`${id} is leased by ${lease.user} (${lease.id}): ${lease.command}`);
    }
    for (const lock of listing.runtimeLocks) print(describeLock(lock));
    sayCaveats(listing);
    return 0;
  },
});
