import { importModule } from "../../common/package.js";
import type { CommandEntry, CommandGroup } from "../command-table.js";

const SUMMARIES = {
  info: "Give the chips, hosts and topology of a TPU type, and draw it",
  ls: "Show a cluster's slices as complete, broken or in use",
  run: "Run a command on all the hosts of a slice at once",
  logs: "Print a run's output",
  stop: "Stop a run",
  doctor: "Run the doctor on every host, and show what differs",
  up: "Start Ray on a slice, or on simulated hosts",
  down: "Stop what `slice up` started",
};

export const command: CommandGroup = {
  // Each is built with the library, because every command pays for what this bundle holds.
  commands: new Map(
    Object.entries(SUMMARIES).map(([name, summary]): [string, CommandEntry] => [
      name,
      [summary, () => importModule(`./slice-${name}.js`)],
    ]),
  ),
  example: "chipmux slice info v6e-16",
};
