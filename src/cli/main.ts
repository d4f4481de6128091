import { packageVersion } from "../common/package.js";
import { exitProcess } from "../host/native.js";
import { withDefaultCommand } from "./command-table.js";
import { COMMANDS, dispatch, report } from "./dispatch.js";
import { printOverview } from "./help.js";
import { print } from "./output.js";

async function main(args: string[]): Promise<number> {
  const [first = "", second] = args;
  if (["--version", "-V", "-v", "version"].includes(first)) {
    print(packageVersion());
    return 0;
  }
  if (["--help", "-h", "help"].includes(first)) {
    if (second !== undefined) return main([...args.slice(1), "--help"]);
    printOverview([...COMMANDS].map(([name, [summary]]) => [name, summary]));
    return 0;
  }
  return dispatch(withDefaultCommand(args));
}

// An explicit exit, because a plugin that was given up on may still have timers running.
main(process.argv.slice(2)).then(exitProcess, (error) => exitProcess(report(error, false)));
