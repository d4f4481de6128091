import { type Command, flagsOf } from "./command.js";
import { print } from "./output.js";
import { printPairs } from "./table.js";

export function printOverview(summaries: readonly (readonly [string, string])[]): void {
  print("See, share and run jobs on TPUs, Vector Engines, Mobilint NPUs, GPUs and CPU cores.");
  print();
  print("Usage: chipmux [COMMAND] [OPTIONS]", "bold");
  print();
  printPairs(summaries);
  print();
  print("Try:   chipmux run --chips 4 -- python train.py");
  print("More:  chipmux COMMAND --help, chipmux --version");
}

export function printCommandHelp(name: string, summary: string, command: Command): void {
  const { usage, details } = command;
  print(`Usage: chipmux ${name} ${usage}`, "bold");
  print();
  for (const line of [`${summary}.`, ...(details?.split("\n") ?? [])]) print(line);
  print();
  printPairs(
    Object.entries(flagsOf(command)).map(([flag, { short, value, help }]) => [
      `${short ? `-${short},` : "   "} --${flag}${value ? ` ${value}` : ""}`,
      help,
    ]),
  );
}
