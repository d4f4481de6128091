import { writeFileSync } from "node:fs";
import { ChipmuxError, errnoOf } from "../../common/errors.js";
import { shellQuote } from "../../common/text.js";
import { captureHost } from "../../sim/capture.js";
import { defineCommand } from "../command.js";
import { print, printJson, say, warn } from "../output.js";

export const command = defineCommand({
  usage: "[FILE] [OPTIONS]",
  details:
    "It writes what chipmux reads of /sys, /dev and /proc, and what the drivers answer, to FILE (default\n" +
    "chipmux-capture.json; - is stdout). User names, command arguments, serial numbers, UUIDs, host names and\n" +
    "project names are masked or left out.",
  flags: { json: { help: "print the file's path as JSON" } },
  mostOperands: 1,
  async run({ json }, [file = "chipmux-capture.json"]) {
    const capture = await captureHost(process.env, warn);
    if (file === "-") {
      printJson(capture);
      return 0;
    }
    try {
      writeFileSync(file, `${JSON.stringify(capture, null, 1)}\n`, { flag: "wx" });
    } catch (error) {
      const reason = errnoOf(error) === "EEXIST" ? "it exists already" : errnoOf(error);
      throw new ChipmuxError("BAD_FILE", `cannot write ${file}: ${reason}`, "Name another file.", { cause: error });
    }
    if (json) printJson({ schema: 1, file });
    else print(file);
    say(`it is plain JSON, to read before you share it. Replay it with: chipmux sim ${shellQuote(file)}`);
    return 0;
  },
});
