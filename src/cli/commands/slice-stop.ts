import { RayClient } from "../../slice/ray/client.js";
import { findRun, stopRun } from "../../slice/runs.js";
import { defineCommand, JSON_FLAG } from "../command.js";
import { print, printJson } from "../output.js";
import { ADDRESS_FLAG } from "../slice/flags.js";

export const command = defineCommand({
  usage: "[ID] [OPTIONS]",
  details:
    "The id may be left out if you have one active run. It returns once the ranks have gone and the slices are free.",
  flags: { ...ADDRESS_FLAG, ...JSON_FLAG },
  mostOperands: 1,
  offers: "live slice runs",
  async run({ address, json }, [typedId]) {
    const client = await RayClient.connect({ address });
    const { id, active } = await findRun(client, typedId, true);
    if (active) await stopRun(client, id);
    if (json) printJson({ schema: 1, id, stopped: active });
    else print(active ? `Stopped ${id}.` : `${id} has ended already.`);
    return 0;
  },
});
