import { formatDuration } from "../../common/duration.js";
import { truncate } from "../../common/text.js";
import { listSlices } from "../../slice/list.js";
import { defineCommand, JSON_FLAG } from "../command.js";
import { print, printJson } from "../output.js";
import { ADDRESS_FLAG } from "../slice/flags.js";
import { printTable } from "../table.js";

const STYLES = { complete: "green", broken: "red", "in use": "cyan" } as const;

export const command = defineCommand({
  usage: "[OPTIONS]",
  flags: { ...ADDRESS_FLAG, ...JSON_FLAG },
  async run({ address, json }) {
    const listing = await listSlices({ address });
    const { slices, runs } = listing;
    if (json) {
      printJson(listing);
      return 0;
    }
    if (slices.length === 0) print("The cluster has no TPU slice.");
    else
      printTable(slices, [
        { title: "SLICE", cell: ({ name }) => name },
        { title: "TYPE", cell: ({ type }) => type },
        { title: "TOPOLOGY", cell: ({ topology }) => topology },
        { title: "HOSTS", cell: ({ hosts, expectedHosts }) => `${hosts.length}/${expectedHosts ?? "?"}` },
        { title: "STATE", cell: ({ state }) => state, style: ({ state }) => STYLES[state] },
        { title: "USED BY", cell: ({ usedBy }) => usedBy },
        { title: "MISSING", cell: ({ missingWorkers }) => describeMissing(missingWorkers) },
      ]);
    if (runs.length === 0) return 0;
    print();
    printTable(runs, [
      { title: "RUN", cell: ({ id }) => id },
      { title: "USER", cell: ({ user }) => user },
      { title: "STATE", cell: ({ id }) => (slices.some(({ usedBy }) => usedBy === id) ? "running" : "waiting") },
      { title: "AGE", cell: ({ startedMs }) => formatDuration(Date.now() - startedMs) },
      { title: "COMMAND", cell: ({ command }) => command },
    ]);
    return 0;
  },
});

function describeMissing(workers: number[]): string | undefined {
  return workers.length === 0
    ? undefined
    : truncate(`${workers.length === 1 ? "worker" : "workers"} ${workers.join(", ")}`, 60);
}
