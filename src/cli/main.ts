import { toChipmuxError, usageError } from "../common/errors.js";
import { importModule, packageVersion } from "../common/package.js";
import { escapeForTerminal } from "../common/text.js";
import { exitProcess } from "../host/native.js";
import { type Command, parseArguments } from "./command.js";
import { printCommandHelp, printOverview } from "./help.js";
import { print, printJson, STDERR, say, write } from "./output.js";

// biome-ignore lint/suspicious/noExplicitAny: each command has flags of its own
type Loader = () => Promise<{ command: Command<any> }>;

const COMMANDS = new Map<string, [summary: string, load: Loader]>([
  ["ls", ["List the devices, with their state, readings and users", () => import("./commands/ls.js")]],
  ["who", ["Show the processes on each device", () => import("./commands/who.js")]],
  ["free", ["Stop the processes on some devices, and clear a stale lock", () => import("./commands/free.js")]],
  ["run", ["Lease devices, run a command on them and clean up", () => import("./commands/run.js")]],
  ["batch", ["Run a sweep, one command a line, over the free devices", () => import("./commands/batch.js")]],
  ["hold", ["Reserve devices for a time, as for a notebook", () => import("./commands/hold.js")]],
  ["release", ["End your holds", () => import("./commands/release.js")]],
  ["queue", ["Show who has leases and who is waiting", () => import("./commands/queue.js")]],
  ["cancel", ["Stop a running or waiting job", () => import("./commands/cancel.js")]],
  ["logs", ["Print a detached job's output", () => import("./commands/logs.js")]],
  ["slice", ["Give the chips, hosts and topology of a TPU type", () => import("./commands/slice.js")]],
  // These three are built with the library, because every command pays for what this bundle holds.
  ["infer", ["Describe, run or time a model", () => importModule("./infer.js")]],
  ["compile", ["Compile for a TPU without one, and see if it fits", () => importModule("./compile.js")]],
  ["conform", ["Run the conformance suite on a device", () => importModule("./conform.js")]],
  ["sim", ["Try chipmux on a simulated or captured host", () => import("./commands/sim.js")]],
  ["capture", ["Record this host, masked, for a bug report", () => import("./commands/capture.js")]],
]);

async function main(args: string[]): Promise<number> {
  const [first = "", second] = args;
  if (["--version", "-V", "-v", "version"].includes(first)) {
    print(packageVersion());
    return 0;
  }
  if (["--help", "-h", "help"].includes(first)) {
    if (second !== undefined) return main([second, "--help"]);
    printOverview([...COMMANDS].map(([name, [summary]]) => [name, summary]));
    return 0;
  }

  const [name, rest] = args.length === 0 || first.startsWith("-") ? ["ls", args] : [first.toLowerCase(), args.slice(1)];
  let json = rest.includes("--json");
  try {
    const [summary, load] = COMMANDS.get(name) ?? [];
    if (!summary || !load)
      throw usageError(`there is no command "${first}"`, `Use one of: ${[...COMMANDS.keys()].join(", ")}.`);
    const { command } = await load();
    const { values, operands, command: toRun, mistake } = parseArguments(name, command, rest);
    json = values.json === true;
    if (values.help) {
      printCommandHelp(name, summary, command);
      return 0;
    }
    if (mistake) throw mistake;
    return await command.run(values as Parameters<typeof command.run>[0], operands, toRun);
  } catch (thrown) {
    return report(thrown, json);
  }
}

function report(thrown: unknown, json: boolean): number {
  const error = toChipmuxError(thrown);
  if (json) printJson({ schema: 1, error });
  say(error.message, "red");
  write(STDERR, `  ${escapeForTerminal(error.fix)}\n`);
  return error.exitCode;
}

// An explicit exit, because a plugin that was given up on may still have timers running.
main(process.argv.slice(2)).then(exitProcess, (error) => exitProcess(report(error, false)));
