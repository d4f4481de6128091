import { usageError } from "../common/errors.js";
import { listChoices } from "../common/text.js";
import { type Command, JSON_FLAG } from "./command.js";

// biome-ignore lint/suspicious/noExplicitAny: each command has flags of its own
type Loader = () => Promise<{ command: Command<any> | CommandGroup }>;

/** A command is evaluated only when it is asked for. */
export type CommandEntry = [summary: string, load: Loader];
export type CommandTable = ReadonlyMap<string, CommandEntry>;

/** A command whose first word names one of its own, as in `slice run`. */
export interface CommandGroup {
  commands: CommandTable;
  example: string;
}

export interface FoundCommand {
  /** All its words, such as `slice run`. */
  name: string;
  summary: string;
  command: Command;
  /** For a group by itself: the commands that could have followed. */
  group?: CommandTable;
  rest: string[];
}

/** With no command named, `chipmux` is `chipmux ls`. */
export function withDefaultCommand(args: string[]): string[] {
  return args[0]?.startsWith("-") === false ? args : ["ls", ...args];
}

/** Follows the leading words of `args` down to a command. */
export async function findCommand(table: CommandTable, args: string[], parent = ""): Promise<FoundCommand> {
  const [word = "", ...rest] = args;
  const [summary, load] = table.get(word.toLowerCase()) ?? [];
  if (!summary || !load)
    throw usageError(`there is no command "${parent}${word}"`, `Use one of: ${[...table.keys()].join(", ")}.`);
  const { command } = await load();
  const name = parent + word.toLowerCase();
  if (!("commands" in command)) return { name, summary, command, rest };
  if (rest[0] !== undefined && !rest[0].startsWith("-")) return findCommand(command.commands, rest, `${name} `);
  return { name, summary, command: groupAsCommand(name, command), group: command.commands, rest };
}

/** A group by itself only explains what should have followed. */
function groupAsCommand(name: string, { commands, example }: CommandGroup): Command {
  const width = Math.max(...[...commands.keys()].map(({ length }) => length));
  const lines = [...commands].map(([word, [summary]]) => `  ${word.padEnd(width)}  ${summary}`);
  return {
    usage: "COMMAND [OPTIONS]",
    details: ["", ...lines, "", `Try:   ${example}`, `More:  chipmux ${name} COMMAND --help`].join("\n"),
    flags: JSON_FLAG,
    run() {
      throw usageError(`${name} needs one of ${listChoices([...commands.keys()])}`, `Try: ${example}`);
    },
  };
}
