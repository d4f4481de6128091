import { usageError } from "../../common/errors.js";
import { plural } from "../../common/text.js";
import { terminalColumns } from "../../host/terminal.js";
import { drawSlice, sliceInfo } from "../../slice/info.js";
import { defineCommand, JSON_FLAG } from "../command.js";
import { print, printJson, STDOUT } from "../output.js";

export const command = defineCommand({
  usage: "TYPE [OPTIONS]",
  details: "TYPE is a name such as v6e-16 or v5e-8, or a generation and a shape, such as v5p-4x4x8.",
  flags: JSON_FLAG,
  mostOperands: 1,
  async run({ json }, [name]) {
    if (name === undefined) throw usageError("slice info needs a TPU type", "Try: chipmux slice info v6e-16");
    const info = sliceInfo(name);
    if (json) {
      printJson(info);
      return 0;
    }
    const { type, chips, topology, hosts, chipsPerHost } = info;
    print(`${type}: ${plural(chips, "chip")} as ${topology}, on ${plural(hosts, "host")} of ${chipsPerHost}`);
    for (const line of drawSlice(name, terminalColumns(STDOUT) ?? 80)) print(line);
    print("Each box is a host, and each square a chip.", "dim");
    return 0;
  },
});
