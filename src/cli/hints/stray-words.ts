import { sumTerms } from "../../common/duration.js";
import { nameMeantBy } from "../../common/spelling.js";
import { findExecutable } from "../../host/executables.js";
import { flagsOf } from "../command.js";
import type { CommandTable, FoundCommand } from "../command-table.js";
import type { Correction } from "./correction.js";
import { COMMAND_HABITS, FLAG_HABITS, findHabit } from "./habits.js";
import { kindReader } from "./kinds.js";

/** For words whose first is not in the table. @param group The name of the table, such as `slice`. */
export function correctCommand(table: CommandTable, group: string, words: string[]): Correction | undefined {
  const [typed = "", ...rest] = words;
  const name = typed.toLowerCase();
  const habit = findHabit(COMMAND_HABITS, group, name, rest[0]);
  if (!habit && group === "chipmux" && findExecutable(typed, process.env)) return { words: ["run", "--", ...words] };
  const ours = habit?.ours ?? nameMeantBy(name, [...table.keys()]);
  return typeof ours === "string" ? { words: [...ours.split(" "), ...rest] } : undefined;
}

/** For an argument that the command does not know. */
export async function correctStray(found: FoundCommand, at: number): Promise<Correction | undefined> {
  return found.rest[at]?.startsWith("-") ? correctFlag(found, at) : correctOperand(found, at);
}

function correctFlag({ name, command, rest }: FoundCommand, at: number): Correction | undefined {
  const word = rest[at] as string;
  const [typed = "", inline] = word.split(/=(.*)/s);
  const plain = typed.replace(/^-+/, "").replaceAll("_", "-").toLowerCase();
  const habitual = (flag: string, value: string | undefined) => followHabit(name, rest, at, flag, value);
  const misspelt = () => {
    const meant = nameMeantBy(plain, Object.keys(flagsOf(command)));
    return meant === undefined ? undefined : { words: rest.with(at, `--${meant}${word.slice(typed.length)}`) };
  };
  const withValueAttached = () => (/^-\w./.test(word) ? habitual(word.slice(0, 2), word.slice(2)) : undefined);
  return habitual(typed, inline) ?? habitual(`--${plain}`, inline) ?? misspelt() ?? withValueAttached();
}

function followHabit(on: string, args: string[], at: number, flag: string, attached?: string): Correction | undefined {
  const next = args[at + 1]?.startsWith("-") ? undefined : args[at + 1];
  const value = attached ?? next ?? "";
  const habit = findHabit(FLAG_HABITS, on, flag, value);
  if (!habit) return undefined;
  const { value: pattern, ours, isVariable, note } = habit;
  if (ours === undefined) return { note };
  // A switch with a value is something else, and so is a flag that lacks its own.
  if (pattern ? value === "" : attached !== undefined) return undefined;
  const [, captured = ""] = pattern?.exec(value) ?? [];
  const template = typeof ours === "string" ? ours : ours(value);
  const replacement = template === "" ? [] : template.split(" ").map((word) => word.split("$1").join(captured));
  const others = args.toSpliced(at, pattern && attached === undefined ? 2 : 1);
  // A command goes last, or the options after it would become its arguments.
  const words = others.toSpliced(replacement[0] === "--" ? others.length : at, 0, ...replacement);
  return { words, note, variable: isVariable ? captured : undefined };
}

/** A value that lacks its flag, as in `hold 2h` and `ls tpu`, or a program where none can be run. */
async function correctOperand(
  { name, command: { flags }, rest }: FoundCommand,
  at: number,
): Promise<Correction | undefined> {
  const word = (rest[at] as string).toLowerCase();
  const withFlag = (flag: string) => ({ words: rest.toSpliced(at, 0, flag) });
  if (flags.for?.value === "TIME" && sumTerms(word) > 0) return withFlag("--for");
  if (flags.devices && /^\w+:\d/.test(word)) return withFlag("--devices");
  if (flags.kind && (await kindReader())(word)) return withFlag("--kind");
  if (name === "hold" && findExecutable(word, process.env))
    return { note: "A hold runs nothing. Start the program with `chipmux run`, which uses your held devices first." };
  if (name === "batch")
    return { note: "`batch` reads its commands from one file, or from stdin. For one command, use `chipmux run`." };
  return undefined;
}
