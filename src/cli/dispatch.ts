import { type ErrorCode, toChipmuxError } from "../common/errors.js";
import { importModule } from "../common/package.js";
import { parseArguments } from "./arguments.js";
import { type CommandEntry, findCommand } from "./command-table.js";
import { printCommandHelp } from "./help.js";
import { printJson, sayError } from "./output.js";

/** A larger command is built with the library, because every command pays for what this bundle holds. */
const apart = (name: string) => () => importModule(`./${name}.js`);

export const COMMANDS = new Map<string, CommandEntry>([
  ["ls", ["List the devices, with their state, readings and users", () => import("./commands/ls.js")]],
  ["who", ["Show the processes on each device", () => import("./commands/who.js")]],
  ["free", ["Stop the processes that have some devices open", () => import("./commands/free.js")]],
  ["run", ["Lease devices, run a command on them and clean up", () => import("./commands/run.js")]],
  ["batch", ["Run each line of a file as a job, as devices come free", () => import("./commands/batch.js")]],
  ["hold", ["Reserve devices for your own jobs, for a time", () => import("./commands/hold.js")]],
  ["release", ["End your holds", () => import("./commands/release.js")]],
  ["queue", ["Show who has leases and who is waiting", () => import("./commands/queue.js")]],
  ["jobs", ["List past and present jobs, or show one in full", () => import("./commands/jobs.js")]],
  ["logs", ["Print the output of a detached job, or of a sweep's line", () => import("./commands/logs.js")]],
  ["wait", ["Wait for jobs or sweeps to end", () => import("./commands/wait.js")]],
  ["cancel", ["Stop running or waiting jobs and sweeps", () => import("./commands/cancel.js")]],
  ["rerun", ["Run a job again", () => import("./commands/rerun.js")]],
  ["extend", ["Give a hold or a running job more time", () => import("./commands/extend.js")]],
  ["usage", ["Show who has used how many device-hours", () => import("./commands/usage.js")]],
  ["policy", ["Show or check this host's limits on time and devices", () => import("./commands/policy.js")]],
  ["doctor", ["Tell whether a program will really use the device, and if not, why", apart("doctor")]],
  ["top", ["Watch the devices, their users and the queue", apart("top")]],
  ["serve", ["Serve Prometheus metrics", apart("serve")]],
  ["slice", ["Use a whole TPU slice as one machine, through Ray", () => import("./commands/slice.js")]],
  ["container", ["Run a Docker or Podman container under a lease", apart("container")]],
  ["container-args", ["Print the arguments that give a container devices", apart("container-args")]],
  ["cdi", ["Write CDI specs for container engines", apart("cdi")]],
  ["infer", ["Describe, run or time a model", apart("infer")]],
  ["compile", ["Compile for a TPU without one, and see if it fits", apart("compile")]],
  ["conform", ["Check that a device computes what the CPU does", apart("conform")]],
  ["sim", ["Try chipmux on a simulated or captured host", () => import("./commands/sim.js")]],
  ["capture", ["Record this host for a bug report, without private details", () => import("./commands/capture.js")]],
  [
    "completion",
    ["Print the script that makes Tab complete chipmux in your shell", () => import("./commands/completion.js")],
  ],
]);

/** A command throws these itself, for words that the parser has let through. */
const MISTYPED: ErrorCode[] = ["NO_SUCH_KIND", "COMMAND_NOT_FOUND", "NOT_EXECUTABLE"];

/** Runs the command that these words name, and reports its error. @returns The exit code. */
export async function dispatch(words: string[]): Promise<number> {
  let json = words.includes("--json");
  let hasParsed = false;
  try {
    const { name, summary, command, rest } = await findCommand(COMMANDS, words);
    const { values, operands, command: toRun, mistake } = parseArguments(name, command, rest);
    json = values.json === true;
    if (values.help) {
      printCommandHelp(name, summary, command);
      return 0;
    }
    if (mistake) throw mistake;
    hasParsed = true;
    return await command.run(values as Parameters<typeof command.run>[0], operands, toRun);
  } catch (thrown) {
    const error = toChipmuxError(thrown);
    if (hasParsed && !MISTYPED.includes(error.code)) return report(error, json);
    const { withHint }: typeof import("./hints/hint.js") = await apart("hint")();
    return report(await withHint(error, COMMANDS, words).catch(() => error), json);
  }
}

export function report(thrown: unknown, json: boolean): number {
  const error = toChipmuxError(thrown);
  if (json) printJson({ schema: 1, error });
  sayError(error);
  return error.exitCode;
}
