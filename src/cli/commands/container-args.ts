import { usageError } from "../../common/errors.js";
import { shellJoin } from "../../common/text.js";
import { containerArguments, engineTraits } from "../../export/container/arguments.js";
import { handOverDevices, handOverLease } from "../../export/container/handover.js";
import { Machine } from "../../host/machine.js";
import { isTerminal } from "../../host/terminal.js";
import { defineCommand, JSON_FLAG } from "../command.js";
import { LEASE_FLAGS } from "../lease-flags.js";
import { printJson, STDOUT, say, warn, write } from "../output.js";

const ENGINES = ["docker", "podman"];

export const command = defineCommand({
  usage: "[--devices ID,...] [OPTIONS]",
  details:
    "Without --devices it describes the current lease. The arguments are quoted for a shell, so they need eval:\n" +
    '  args=$(chipmux container-args --devices tpu:0) && eval "docker run $args IMAGE"\n' +
    "It takes no lease itself; `chipmux container` does.",
  flags: {
    devices: LEASE_FLAGS.devices,
    engine: { value: ENGINES.join("|"), help: "the engine that the arguments are for (default docker)" },
    "join-slice": { help: "the container is one of the hosts of this TPU slice" },
    ...JSON_FLAG,
  },
  async run(values) {
    const engine = values.engine?.trim().toLowerCase() ?? "docker";
    if (!ENGINES.includes(engine)) throw usageError(`--engine is "${values.engine}"`, "Use docker or podman.");
    const machine = new Machine(process.env, warn);
    const options = { joinSlice: values["join-slice"] };
    const needs = await (values.devices === undefined
      ? handOverLease(machine, options)
      : handOverDevices(machine, [values.devices], options));
    const words = containerArguments(needs, engineTraits(engine));
    if (values.json) printJson({ schema: 1, ...needs, arguments: words });
    else {
      write(STDOUT, `${shellJoin(words)}\n`);
      if (needs.hostNetwork && isTerminal(STDOUT)) say(`--network=host is there because ${needs.hostNetwork}`, "dim");
    }
    return 0;
  },
});
