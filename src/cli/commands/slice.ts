import { usageError } from "../../common/errors.js";
import { plural } from "../../common/text.js";
import { sliceInfo } from "../../slice/info.js";
import { defineCommand, JSON_FLAG } from "../command.js";
import { print, printJson } from "../output.js";

export const command = defineCommand({
  usage: "info TYPE [OPTIONS]",
  flags: JSON_FLAG,
  mostOperands: 2,
  async run({ json }, [verb, name]) {
    if (verb?.toLowerCase() !== "info" || name === undefined)
      throw usageError("slice needs `info` and a TPU type", "Try: chipmux slice info v6e-16");
    const info = sliceInfo(name);
    const { type, chips, topology, hosts, chipsPerHost } = info;
    if (json) printJson(info);
    else print(`${type}: ${plural(chips, "chip")} as ${topology}, on ${plural(hosts, "host")} of ${chipsPerHost}`);
    return 0;
  },
});
