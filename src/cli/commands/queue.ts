import { listQueue } from "../../inventory/list.js";
import { defineCommand, JSON_FLAG } from "../command.js";
import { print, printJson, warn } from "../output.js";
import { QUEUE_COLUMNS } from "../queue-columns.js";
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
    const rows = [...queue.leases, ...queue.waiting];
    if (rows.length === 0) print("No lease or waiting request is recorded.");
    else printTable(rows, QUEUE_COLUMNS);
    for (const warning of queue.warnings) warn(warning);
    return 0;
  },
});
