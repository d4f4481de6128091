import { sleep } from "../../common/async.js";
import { formatDuration, parseDuration } from "../../common/duration.js";
import { usageError } from "../../common/errors.js";
import { keepHeapSmall } from "../../host/heap.js";
import { signalExitCode } from "../../host/signals.js";
import { isTerminal, terminalColumns } from "../../host/terminal.js";
import { Monitor } from "../../inventory/monitor.js";
import { defineCommand, KIND_FLAG } from "../command.js";
import { printJson, STDOUT, write } from "../output.js";
import { drawFrame, type View } from "../top/frame.js";
import { History } from "../top/history.js";
import { Screen } from "../top/screen.js";

const SHORTEST_INTERVAL_MS = 100;
/** For a file or a pipe. */
const PLAIN_COLUMNS = 120;

export const command = defineCommand({
  usage: "[OPTIONS]",
  details: "q quits, and the arrow keys scroll. Without a terminal it prints one frame.",
  flags: {
    ...KIND_FLAG,
    interval: { value: "TIME", short: "i", help: "the time between readings (default 2s)" },
    once: { help: "print one frame and exit" },
    json: { help: "print the devices and the queue once, as JSON" },
  },
  async run({ kind, interval = "2s", once, json }) {
    const intervalMs = parseDuration(interval, "--interval");
    if (intervalMs < SHORTEST_INTERVAL_MS) {
      throw usageError(`--interval is "${interval}", which is too short`, `Give ${SHORTEST_INTERVAL_MS}ms or more.`);
    }
    const monitor = new Monitor({ kind });
    const observation = await monitor.observe();
    if (json) {
      printJson(observation);
      return 0;
    }
    const view: View = { observation, history: new History(), grids: await monitor.grids(), kind };
    view.history.add(observation.devices);
    if (!once && isTerminal(STDOUT) && process.env.TERM !== "dumb") return watch(monitor, view, intervalMs);
    write(STDOUT, `${drawFrame(view, terminalColumns(STDOUT) ?? PLAIN_COLUMNS).join("\n")}\n`);
    return 0;
  },
});

async function watch(monitor: Monitor, view: View, intervalMs: number): Promise<number> {
  keepHeapSmall();
  using screen = new Screen((columns) => drawFrame(view, columns), `a reading every ${formatDuration(intervalMs)}`);
  const refreshForEver = async (): Promise<never> => {
    for (;;) {
      await sleep(intervalMs);
      view.observation = await monitor.observe();
      view.history.add(view.observation.devices);
      screen.update();
    }
  };
  const signal = await Promise.race([screen.closed, refreshForEver()]);
  return signal ? signalExitCode(signal) : 0;
}
