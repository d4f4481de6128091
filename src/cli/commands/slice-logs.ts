import { Channel } from "../../slice/ray/channel.js";
import { RayClient } from "../../slice/ray/client.js";
import { findRun } from "../../slice/runs.js";
import { defineCommand } from "../command.js";
import { say } from "../output.js";
import { ADDRESS_FLAG, parseRanks, RANKS_FLAG } from "../slice/flags.js";
import { RunView } from "../slice/run-view.js";

export const command = defineCommand({
  usage: "[ID] [OPTIONS]",
  details: "With no id it takes your latest run. Ctrl-C ends only the printing, not the run.",
  flags: {
    follow: { short: "f", help: "keep printing until the run ends, and exit with its code" },
    ...RANKS_FLAG,
    ...ADDRESS_FLAG,
    json: { help: "print errors as JSON" },
  },
  mostOperands: 1,
  offers: "slice runs",
  async run({ follow = false, ranks, address, json }, [typedId]) {
    const view = new RunView(parseRanks(ranks));
    const client = await RayClient.connect({ address });
    const { id } = await findRun(client, typedId);
    for await (const record of new Channel(client, id, say).records(follow)) {
      view.show(record);
      if (record.type !== "ended") continue;
      if (follow) return view.conclude(record.error, json);
      say(record.error?.message ?? `run ${id} has succeeded`);
      return 0;
    }
    say(`run ${id} has not ended`, "dim");
    return 0;
  },
});
